"""Hiding secrets and personal data, by field name and by value."""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

from triage.diagnosis.labels import HOLDERS, secret_holders
from triage.diagnosis.secret_echoes import mask_echoes
from triage.diagnosis.secret_fields import MAX_NAME, mask_fields, mask_pairs, mask_queries, mask_scala_maps
from triage.diagnosis.secret_values import MASK, is_card, mask_values

__all__ = ["DEFAULT_MASKER", "MASK", "Masker"]

_WORDS = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\dA-Z_]+|\d+")
_SEGMENTS = re.compile(r"[^.\[\]]+")
# A name is secret if it ends in one of these, so token_count and password_changed_at stay readable.
_SECRET = re.compile(
    r"(?:pass(?:word|wd|phrase|code)s?|secrets?|token|(?:access|refresh|auth|api)tokens|credentials?|authorization"
    r"|cookies?|(?:api|private|secret|access|signing|encryption|account|subscription|license|master|auth|session|app)keys?"
    r"|sessionid|sessid|connectionstring|(?:credit|debit)card|(?:card|cc)(?:number|num|no)|securitycode|cvv|cvc"
    r"|(?:socialsecurity|account|routing|passport|phone|mobile|license)(?:number|no)|(?:tax|national)id|dateofbirth"
    r"|birthdate|emails?|emailaddress(?:es)?|phone|signature|secretkeybase|clientassertion"
    r"|(?:otp|mfa|verification|recovery)codes?"
    r")(?:hash|digest|confirm|confirmation|repeat|value|header|plain|raw|old|new|b64|base64|pem|string)?\d*$"
)
# Too short to look for inside other words.
_SECRET_WORDS = frozenset(
    {
        "pwd",
        "pw",
        "pass",
        "creds",
        "pin",
        "otp",
        "totp",
        "ssn",
        "pan",
        "iban",
        "jwt",
        "auth",
        "dob",
        "sig",
        "dsn",
    }
)
_SECRET_PATHS = ("card.number", "card.num")
_LONGEST_LABEL = 100
_NAME_HINT = re.compile(r"[=:<%](?<!\d\d:)|:\D|--")

_Path = tuple[str, ...]


class Masker:
    """Masks the built-in names and `extra`, except `exempt`. Each is a field name or a dotted path.

    A path matches wherever it ends a field's full path, and positions in lists are left out of both.
    """

    def __init__(self, extra: Iterable[str] = (), exempt: Iterable[str] = ()) -> None:
        added = {_path(name) for name in extra} - {()}
        self._extra = added | {_path(name) for name in _SECRET_PATHS}
        self._exempt = {_path(name) for name in exempt} - {()}
        self._depth = max(map(len, self._extra | self._exempt))
        # Text does not show a field's parents, so there the last name of an added path is enough.
        self._leaves = {path[-1] for path in added}
        self._enter = lru_cache(maxsize=8192)(self._enter_field)
        self._secret_in_text = lru_cache(maxsize=8192)(self._is_secret_in_text)

    def is_secret(self, name_or_path: str) -> bool:
        return self._enter((), name_or_path[-MAX_NAME:])[1] is True

    def names_secret(self, label: object) -> bool:
        """Whether a value names a secret field: as a name, a dotted path, a JSON pointer or a list of steps."""
        if isinstance(label, list | tuple):
            label = ".".join(step for step in label[-10:] if isinstance(step, str))
        if not isinstance(label, str) or len(label) > _LONGEST_LABEL or " " in label:
            return False
        return self.is_secret(label) or ("/" in label and self.is_secret(label.replace("/", ".")))

    def text(self, text: str) -> str:
        if text.isalpha() and len(text) < 16:
            return text
        if " " in text or "=" in text or ";" in text:
            text = mask_echoes(text, self._is_secret_path)
            if ">" in text and " -> " in text:
                text = mask_scala_maps(text, self._secret_in_text)
            if "?" in text and ("key=" in text or "code=" in text):
                text = mask_queries(text, lambda name: (name,) in self._exempt)
        if _NAME_HINT.search(text):
            text = mask_fields(text, self._secret_in_text, self.names_secret)
        if "[" in text and ("[(" in text or "[[" in text or "[\n" in text):
            text = mask_pairs(text, self.names_secret)
        return mask_values(text)

    def field(self, name: str, value: str) -> str:
        secret = self._enter((), name[-MAX_NAME:])[1]
        return self.text(value) if secret is None else MASK if secret else value

    def data(self, value: Any) -> Any:
        """A masked copy of decoded JSON. A work list stands in for recursion, which would limit depth."""
        top = [value]
        pending: list[tuple[Any, Any, _Path]] = [(top, 0, ())]
        while pending:
            parent, place, path = pending.pop()
            item = parent[place]
            if isinstance(item, dict):
                parent[place] = self._object(item, path, pending)
            elif isinstance(item, list | tuple):
                copy = parent[place] = self._list(item, isinstance(parent, list) and parent is not top)
                pending += [(copy, index, path) for index in range(len(copy))]
            elif isinstance(item, str):
                parent[place] = self.text(item)
            elif isinstance(item, int) and 10**12 < item < 10**16 and is_card(str(item)):
                parent[place] = MASK
        return top[0]

    def _object(
        self, item: dict[Any, Any], path: _Path, pending: list[tuple[Any, Any, _Path]]
    ) -> dict[Any, Any]:
        copy: dict[Any, Any] = {}
        labelled = () if HOLDERS.isdisjoint(item) else secret_holders(item, self.names_secret)
        for key, value in item.items():
            name = key if isinstance(key, str) else str(key)
            inner, secret, plain = self._enter(path, name[-MAX_NAME:])
            if (not plain or len(name) > MAX_NAME) and (shown := self.text(name)) != name:
                key = f"{shown} {len(copy) + 1}" if shown in copy else shown
            if secret or name in labelled:
                # That a secret is null is often the cause of the failure, and gives nothing away.
                copy[key] = value if value is None or isinstance(value, bool) else MASK
            elif isinstance(value, str):
                copy[key] = self.text(value) if secret is None else value
            else:
                copy[key] = value
                if secret is None or isinstance(value, dict) or not _is_flat(value):
                    pending.append((copy, key, inner))
        return copy

    def _list(self, items: list[Any] | tuple[Any, ...], in_a_list: bool) -> list[Any]:
        """Headers are often a list of [name, value] pairs, and a command's arguments a list of words."""
        copy, is_pair = list(items), in_a_list and len(items) == 2
        for index, name in enumerate(items[:-1]):
            if isinstance(name, str) and (is_pair or name.startswith("--")) and self.names_secret(name):
                copy[index + 1] = MASK
        return copy

    def _enter_field(self, path: _Path, name: str) -> tuple[_Path, bool | None, bool]:
        """Its path; True if secret, False if exempt, else None; and whether its name can be shown."""
        secret = None
        for segment in _SEGMENTS.findall(name):
            if not (key := _key(segment)):
                continue
            path = (*path, key)[-self._depth :]
            endings = {path[start:] for start in range(len(path))}
            if endings & self._exempt:
                secret = secret or False
            elif endings & self._extra or _is_built_in(segment):
                secret = True
            else:
                secret = secret or None
        # A name such as api.key or x.api.key is one name, not a path.
        if secret is None and "." in name:
            whole = name.replace(".", "_")
            secret = True if (_key(whole),) in self._extra or _is_built_in(whole) else None
        return path, secret, self.text(name) == name if not name.isidentifier() else mask_values(name) == name

    def _is_secret_path(self, path: str) -> bool:
        """A validator names a field by its path, so a secret parent counts too."""
        return self.is_secret(path) or self._secret_in_text(path[-MAX_NAME:])

    def _is_secret_in_text(self, name: str) -> bool:
        path = _path(name)
        if not path or any(path[start:] in self._exempt for start in range(len(path))):
            return False
        # Only the end of a dotted name counts: in text, the rest is usually a package or a host.
        known = path[-1] in self._leaves or any(path[start:] in self._extra for start in range(len(path)))
        return known or _is_built_in(name.replace(".", "_"))


def _key(segment: str) -> str:
    """One spelling for apiKey, API_KEY and api-key. Positions in lists have none."""
    return "" if segment.isdigit() else "".join(filter(str.isalnum, segment)).casefold()


def _path(name: str) -> _Path:
    return tuple(filter(None, map(_key, _SEGMENTS.findall(name))))


def _is_built_in(name: str) -> bool:
    words = _WORDS.findall(name)
    return bool(words) and (words[-1].lower() in _SECRET_WORDS or bool(_SECRET.search(_key(name))))


def _is_flat(value: Any) -> bool:
    return not isinstance(value, list | tuple) or not any(
        isinstance(item, dict | list | tuple) for item in value
    )


DEFAULT_MASKER = Masker()
