"""Masking a message: which values are secret in it, and how its body and headers are shown."""

import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice

from dlq import conventions
from dlq.payloads import jsontext, markup
from dlq.payloads.decoding import Document, decode
from dlq.payloads.pieces import Piece, shown
from dlq.wire.message import Header, Message
from triage.diagnosis.masking import MASK, Masker, documents, errors
from triage.diagnosis.masking.names import speaks_of_credentials
from triage.diagnosis.types import Error

READ_CHARACTERS = 2**20
_DEEPEST = 4  # documents wrapped as strings in one another; what lies deeper is masked unread
_SHORT_BYTES = 16  # a binary number or UUID; longer bytes could spell out anything
_WORD = re.compile(r"[^\W_]{3,}")
_MOST_WORDS = 64
_AROUND = 400


class PartMasker:
    """Masks the parts of one message with a `Masker`, or reveals them without one."""

    def __init__(self, masker: Masker | None, hide_arguments: bool = False, depth: int = 0) -> None:
        self.masker = masker
        self.hide_arguments = hide_arguments
        self._depth = depth

    def hides(self, path: str) -> bool:
        """Say whether all that is under this path is masked."""
        return self.masker is not None and self.masker.names.hides(path)

    def hide(self, value: str) -> str:
        return self.masker.hide(value) if self.masker else value

    def names_secret(self, label: object) -> bool:
        """Say whether a value is the name of a secret, which a neighbouring value then holds."""
        return self.masker is not None and self.masker.names.names_secret(label)

    def precedes_secret(self, item: str, following: str) -> bool:
        return self.masker is not None and self.masker.names.precedes_secret(item, following)

    def name(self, text: str) -> str:
        return self.masker.text(text) if self.masker else text

    def value(self, path: str, text: str) -> str:
        if self.masker is None:
            return text
        if self.hide_arguments and path.rpartition(".")[2] in ("", "args"):
            return self.hide(text)
        start = text[:64].lstrip()[:1]
        if start in ("{", "[", "<") and not self.hides(path) and not self.masker.names.is_exempt(path):
            return self._inner(text, "xml" if start == "<" else "json")
        return self.masker.field(path, text)

    def header(self, header: Header) -> str:
        text, kind = conventions.show(header)
        if self.hide_arguments and header.name == "argsrepr":
            return MASK
        if self.hides(header.name):
            return self.hide(text)
        if self.masker and kind == "bytes" and len(header.value or b"") > _SHORT_BYTES:
            return MASK
        return (PartMasker(self.masker) if self.hide_arguments else self).value(header.name, text)

    def scan(self, text: str, syntax: str) -> Iterator[Piece]:
        match syntax:
            case "json":
                return jsontext.scan(text, self)
            case "xml":
                return markup.scan_xml(text, self)
            case "form":
                return markup.scan_form(text, self)
        masked = self.value("", text)
        return iter([Piece(text, masked, "", masked)])

    def _inner(self, text: str, syntax: str) -> str:
        if self._depth >= _DEEPEST:
            return MASK
        # Masked as text first: the scanner would part a name in single quotes from its value.
        return shown(PartMasker(self.masker, depth=self._depth + 1).scan(self.name(text), syntax))


def for_message(masker: Masker, message: Message, options: Mapping[str, str]) -> Masker:
    """Return a masker that knows this message's secrets. One that was made for its entry already does."""
    if masker.values is not None:
        return masker
    return masker.knowing(secrets_in(message, decode(message, options), None, masker))


def secrets_in(
    message: Message, document: Document, error: Error | None, masker: Masker, limit: int = READ_CHARACTERS
) -> set[str]:
    """Return the values that are masked anywhere in a message or its error. `document` is its decoded body."""

    def mask_all(collector: Masker) -> None:
        hide_arguments = hides_arguments(message, collector)
        _mask_body(document, PartMasker(collector, hide_arguments), collector, limit)
        parts = PartMasker(collector)
        for header in message.headers:
            if b"\n\t" in (header.value or b"") and not parts.hides(header.name):
                errors.mask_in_pieces(conventions.show(header)[0], collector)
            else:
                parts.header(header)
        parts.header(Header("", message.key))
        for name, value in message.properties.items():
            if isinstance(value, str) and not name.startswith("_"):
                collector.field(name, value)
        errors.mask_every_part(error, collector)
        if len(document.text) > limit:
            for passage in _passages(document.text, limit, error):
                collector.text(passage)

    found = masker.collect(mask_all)
    return found | shared_words(message, document, error) if document.passing else found


def shared_words(message: Message, document: Document, error: Error | None) -> set[str]:
    """Return the words of an error that stand in its binary body. Without the schema, any of them could be a secret."""
    body = document.unread or message.body or b""
    return {word for word in _words(error) if word.encode(errors="replace") in body}


def _words(error: Error | None) -> Iterable[str]:
    words = (word for message in errors.messages_of(error) for word in _WORD.findall(message[:4_000]))
    return islice(dict.fromkeys(words), _MOST_WORDS)


def _mask_body(document: Document, parts: PartMasker, collector: Masker, limit: int) -> None:
    text = document.text[:limit]
    if document.syntax == "json":
        with suppress(ValueError, RecursionError):  # the scanner takes what the parser does not
            collector.data(documents.parse(text))
            if not parts.hide_arguments:
                return
    if document.syntax != "text":
        collector.text(text)
    for _ in parts.scan(text, document.syntax):
        pass


def _passages(body: str, start: int, error: Error | None) -> Iterator[str]:
    """Return the places in a body, too long to be read whole, that hold a word of its error."""
    for word in _words(error):
        if (at := body.find(word, max(0, start - _AROUND))) >= 0:
            yield body[max(0, at - _AROUND) : at + _AROUND]


def hides_arguments(message: Message, masker: Masker | None) -> bool:
    """Say whether a Celery task's positional arguments are secret. They have no names, so its own decides."""
    task = message.header("task")
    if masker is None or task is None:
        return False
    given = message.header("argsrepr")
    summary = _string(given).lower() if given and given.value not in (None, b"", b"null") else "()"
    # Replacing `argsrepr` is Celery's own way to keep arguments out of logs.
    replaced = not summary.startswith(("(", "[")) or any(s in summary for s in ("***", "redacted", "hidden"))
    return replaced or masker.is_secret("args") or speaks_of_credentials(_string(task).rpartition(".")[2])


def _string(header: Header) -> str:
    """Return a header's text, without the quotes that Celery's JSON headers have on Redis."""
    text = conventions.show(header)[0]
    return jsontext.unquote(text) if header.type == "json" and text.startswith('"') else text
