"""The tokens that text is indexed under, and those that a query asks for."""

import re

from msgspec import Struct

from dlq.payloads.jsontext import KEYWORDS, quote, unquote
from triage.problems import Problem

MOST_TERMS = 20
LONGEST_QUERY = 2000
# Up to this many words that only punctuation parts, as in ORD-2041-B, are also one token.
RUN = 3
_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # scripts without spaces: each character is a word
_WORD = re.compile(
    rf"([0-9a-f]{{8}}(?:-[0-9a-f]{{4}}){{3}}-[0-9a-f]{{12}}|\d\d(?=t\d\d:)|[^\W_{_UNSPACED}]+|[{_UNSPACED}])"
)
_TWO_WORDS = re.compile(r"([a-z0-9]++)[._-]([a-z0-9]++)")  # the usual case, as in 10.50 or sku-7
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_TERM = re.compile(
    rf"(?P<path>{_QUOTED}|[\w@$.*\[\]-]+)=(?P<value>{_QUOTED}|[^\s=]\S*)|(?P<phrase>{_QUOTED})|\S+"
)
_ANY_ITEM = re.compile(r"\[\*?\]|\.\*(?=\.|$)")
_NEVER_ESCAPED = re.compile(r"[a-z0-9]+(?:[._-][a-z0-9]+)*")


class Term(Struct, frozen=True):
    wanted: list[list[str]]  # an entry needs one token of each of these lists
    needles: list[str]  # lower-case ASCII that the raw bytes of a match hold
    phrase: re.Pattern[str] | None = None  # when tokens alone do not prove a match
    proof: str = ""  # a token that proves the phrase for the entries that have it


def word_tokens(chunk: str) -> list[str]:
    """Of lower-case text without spaces."""
    if pair := _TWO_WORDS.fullmatch(chunk):
        return [pair[1], pair[2], chunk]
    parts = _WORD.split(chunk)  # words, at odd positions, between what parts them
    tokens = parts[1::2]
    if len(chunk) >= 36:
        tokens += [word[:8] for word in tokens if word[8:9] == "-"]  # people quote a UUID's start
    if len(parts) > 3:
        pairs = [parts[at] + parts[at + 1] + parts[at + 2] for at in range(1, len(parts) - 2, 2)]
        tokens += pairs
        tokens += map("".join, zip(pairs, parts[4::2], parts[5::2], strict=False))
    if len(parts) > 2 * RUN + 1 and parts[1].isalpha():
        tokens.append("".join(parts[1:-1]))  # a long class or host name, which many entries may share
    return tokens


def field_tokens(path: str, value: str, literal: bool) -> list[str]:
    """They hold a space, which no word does. The path is in lower case."""
    if literal:
        return [f"{path} ={value.lower()}"]
    lower = value.lower()
    return [f'{path} "{value}'] if lower == value else [f'{path} "{value}', f"{path} ~{lower}"]


def is_id(word: str) -> bool:
    """Whether it looks like the name of one message, rather than a word, a host or a version."""
    return len(word) >= 8 and "." not in word and sum(map(str.isdigit, word)) >= 5


def spell(path: str, value: str, literal: bool) -> str:
    """The query for exactly this value."""
    plain = re.fullmatch(r"[\w@$.-]+", path)
    return f"{path if plain else quote(path)}={value if literal else quote(value)}"


def parse(q: str) -> list[Term]:
    matches = list(_TERM.finditer(q[:LONGEST_QUERY]))
    if len(q) > LONGEST_QUERY or len(matches) > MOST_TERMS:
        raise Problem(f"q: a search may have {MOST_TERMS} terms and {LONGEST_QUERY:,} characters.", field="q")
    return [
        _field(match["path"], match["value"]) if match["path"] else _words(match["phrase"] or match[0])
        for match in matches
    ]


def _is_quoted(text: str) -> bool:
    return bool(re.fullmatch(_QUOTED, text))


def _field(path: str, value: str) -> Term:
    path = (unquote(path) if _is_quoted(path) else _ANY_ITEM.sub("", path)).lower()
    if _is_quoted(value):
        value = unquote(value)
        tokens = [f'{path} "{value}']
    else:
        lower = value.lower()
        tokens = [f"{path} ={lower}"] + (
            [] if lower in KEYWORDS else [f'{path} "{lower}', f"{path} ~{lower}"]
        )
    if path.startswith("@"):
        # A number may have come as binary, and the partition is not kept as text.
        return Term([tokens], [] if len(value) < 6 or value.isdigit() else _needles(value))
    return Term([tokens], _needles(f"{path.rpartition('.')[2]} {value}"))


def _words(text: str) -> Term:
    chunks = [
        _WORD.split(chunk)[1:-1] for chunk in (unquote(text) if _is_quoted(text) else text).lower().split()
    ]
    chunks = [parts for parts in chunks if parts]
    if not chunks:
        return Term([[]], [])
    span = 2 * RUN - 1
    wanted = [
        ["".join(parts[at : at + span])]
        for parts in chunks
        for at in range(0, max(1, len(parts) - span + 1), 2)
    ]
    joined = ["".join(parts) for parts in chunks]
    pattern = r"(?<![a-z0-9])" + r"[\W_]+".join(map(re.escape, joined)) + r"(?![a-z0-9])"
    phrase = re.compile(pattern) if len(wanted) > 1 else None
    return Term(wanted, _needles(" ".join(joined)), phrase, joined[0] if len(joined) == 1 else "")


def _needles(text: str) -> list[str]:
    return _NEVER_ESCAPED.findall(text.lower())
