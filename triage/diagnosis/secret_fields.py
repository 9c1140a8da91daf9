"""Named values inside text: key=value pairs, JSON however often it is escaped, XML and headers."""

import re
from collections.abc import Callable

from triage.diagnosis.secret_values import MASK

_NAMED = re.compile(
    r"<(?P<tag>[^\W\d][\w:.-]{0,200}+)(?=(?P<attributes>(?:\s[^<>]{0,500}+)?(?<!/)>))"
    r"|(?<![\w.-])(?<!nexpected )(?P<name>[\w.-]++)\]?(?P<quote>\\*+[\"']|&quot;|%22)?\]?"
    r"(?:(?(quote)\s*+|[ \t]*+)(?:=>|=(?!=)|:(?!:|//))|%3[AD])(?P<gap>[ \t]*+)"
    r"|[\"'](?P<spaced>\w{1,30}+(?: \w{1,30}+){1,4}+)(?P<spaced_quote>\\*+[\"'])[ \t]*+[:=][ \t]*+"
    r"|(?P<flag>--[\w-]{1,60}+) (?!-)"
)
_CLOSING_TAG = re.compile(r"<\\?/([\w:.-]{1,201})")
_OPENING = re.compile(r"(?:\s|\\++[nrt])*+(?:(?:[bu]|Some\()?(\\*+)([\"'])|(&quot;|%22)|([\[{]))")
_QUOTES = {quote: re.compile(rf"(?<!\\)(\\*+){quote}") for quote in "\"'"}
_BRACKET_OR_QUOTE = re.compile(r"""[\[\]{}]|(?<![\\\w])(\\*+)(["'])""")
# Punctuation ends a bare value only where the next field or the surrounding syntax begins.
_WORD = re.compile(
    r"""(?:(?:Bearer|Basic|Token) )?(?:[^\s&;,"'<]++|[&;,"'<](?=[^\s"'\\,/}\])])(?![\w.-]{1,60}+[=:]))*+"""
)
_LITERAL = re.compile(r"\s*+([^\s,}\]\\]*)")
_REST_OF_LINE = re.compile(r"""(?:[^\r\n"=]++|=(?:"[^"\r\n]{1,4000}+")?)*+""")
_TEXT_OF_ELEMENT = re.compile(r"[^<]*")
_TAKES_THE_LINE = re.compile(r"(?i)authorization|cookie")
# "email: must not be blank" speaks of the field and does not give its value.
_COMPLAINT = re.compile(
    r"(?:[Mm]ust|is|should|may|can(?:not|'t)|could|[Ff]ield|[Ii]nvalid|[Rr]equired|[Mm]issing"
    r"|[Ee]xpired|[Ff]ailed"
    r"|[Uu]nable|dial|context|The)(?: [a-z]|\r?\n|$)"
    r"|rejected value \[|Path `|Validator failed |Cast to \w+ failed "
)
EMPTY = frozenset({"", "null", "None", "nil", "undefined", "true", "false", "True", "False"})


def mask_fields(text: str, is_secret: Callable[[str], bool]) -> str:
    pieces = []
    copied = position = 0
    last_closed = {tag[1].lower(): tag.start() for tag in _CLOSING_TAG.finditer(text)} if "<" in text else {}
    while found := _NAMED.search(text, position):
        position = found.end()
        name = found["name"] or found["tag"] or found["spaced"] or found["flag"]
        if not is_secret(name.rpartition(":")[2]):
            continue
        start, end, mask = _element(text, found, last_closed) if found["tag"] else _value(text, found, name)
        if text[start:end] not in EMPTY:
            pieces += [text[copied:start], mask]
            copied = position = end
    return "".join([*pieces, text[copied:]]) if pieces else text


def _element(text: str, found: re.Match[str], last_closed: dict[str, int]) -> tuple[int, int, str]:
    start, name = found.end("attributes"), found["tag"].lower()
    if last_closed.get(name, -1) >= start:
        return (
            start,
            next(tag.start() for tag in _CLOSING_TAG.finditer(text, start) if tag[1].lower() == name),
            MASK,
        )
    # Never closed: XML that was cut off, or a type's name, as in Task<Token> and Login.<GetToken>d__4.
    before = text[found.start() - 1 : found.start()]
    return (
        start,
        start if before.isalnum() or before in (".", "<") else _end(_TEXT_OF_ELEMENT, text, start),
        MASK,
    )


def _value(text: str, found: re.Match[str], name: str) -> tuple[int, int, str]:
    """Where the value lies, and what replaces it. One that is cut off is masked to the end of the text."""
    start = found.end()
    # Beside a quoted name the mask is quoted too, so that JSON stays JSON.
    quote = found["quote"] or found["spaced_quote"] or ""
    if opening := _OPENING.match(text, start):
        if opening[2]:
            return opening.end(), _closing_quote(text, opening.end(), opening[2], len(opening[1])), MASK
        if opening[3]:
            end = text.find(opening[3], opening.end())
            return opening.end(), end if end >= 0 else len(text), MASK
        return opening.start(4), _closing_bracket(text, opening.start(4)), f"{quote}{MASK}{quote}"
    if found["gap"] and _COMPLAINT.match(text, start):
        return start, start, MASK
    if quote and (literal := _LITERAL.match(text, start)):
        return literal.start(1), literal.end(1), f"{quote}{MASK}{quote}"
    if _TAKES_THE_LINE.search(name) or (found["gap"] and _starts_a_line(text, found.start())):
        return start, _end(_REST_OF_LINE, text, start), MASK
    return start, start + len(text[start : _end(_WORD, text, start)].rstrip(")]}\\")), MASK


def _starts_a_line(text: str, position: int) -> bool:
    return position == 0 or text[max(0, position - 40) : position].rstrip(" \t").endswith("\n")


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _closing_quote(text: str, start: int, quote: str, escapes: int) -> int:
    """Each escaping doubles the backslashes, so their count tells a closing quote from an inner one."""
    for found in _QUOTES[quote].finditer(text, start):
        if len(found[1]) % (2 * escapes + 2) == escapes:
            return found.end() - escapes - 1
    return len(text)


def _closing_bracket(text: str, position: int) -> int:
    depth = 0
    while found := _BRACKET_OR_QUOTE.search(text, position):
        position = found.end()
        if found[2]:
            position = _closing_quote(text, position, found[2], len(found[1])) + len(found[0])
            continue
        depth += 1 if found[0] in "[{" else -1
        if depth == 0:
            return position
    return len(text)
