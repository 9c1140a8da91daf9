"""Named values inside text: key=value pairs, JSON however often it is escaped, XML and headers."""

import re
from collections.abc import Callable

from triage.diagnosis.secret_values import MASK

_NAMED = re.compile(
    r"<(?P<tag>[^\W\d][\w:.-]{0,200}+)(?=(?P<attributes>(?:\s[^<>]{0,500}+)?(?<!/)>))"
    r"|(?<![\w.-])(?P<name>[\w.-]++)\]?(?P<quote>\\*+[\"']|&quot;|%22)?\]?"
    r"(?:[ \t]*+(?:=>|=(?!=)|:(?!:|//))|%3[AD])(?P<gap>[ \t]*+)"
    r"|[\"'](?P<spaced>\w{1,30}+(?:\ \w{1,30}+){1,4}+)\\*+[\"'][ \t]*+[:=][ \t]*+"
    r"|(?P<flag>--[\w-]{1,60}+)\ (?!-)"
)
_OPENING = re.compile(r"\s*+(?:(?:[bu]|Some\()?(\\*+)([\"'])|(&quot;|%22)|([\[{]))")
_QUOTES = {quote: re.compile(rf"(?<!\\)(\\*+){quote}") for quote in "\"'"}
_BRACKETS = re.compile(r"""[\[\]{}]|"(?<!\\")(?:[^"\\]|\\.)*+"?""")
_WORD = re.compile(
    r"""(?:(?:Bearer|Basic|Token) )?(?:[^\s&;,"'<]|[&;,"'<](?=[^\s"'\\,/}\])])(?![\w.-]{1,60}+[=:]))*"""
)
_LITERAL = re.compile(r"[^\s,}\]]*")
_REST_OF_LINE = re.compile(r"[^\r\n\"]*")
_TAKES_THE_LINE = re.compile(r"(?i)authorization|cookie")
_EMPTY = frozenset({"", "null", "None", "nil", "undefined", "true", "false", "True", "False"})


def mask_fields(text: str, is_secret: Callable[[str], bool]) -> str:
    pieces = []
    copied = position = 0
    while found := _NAMED.search(text, position):
        position = found.end()
        name = found["name"] or found["tag"] or found["spaced"] or found["flag"]
        if not is_secret(name.rpartition(":")[2]):
            continue
        start, end, mask = _element(text, found) if found["tag"] else _value(text, found, name)
        if text[start:end] not in _EMPTY:
            pieces += [text[copied:start], mask]
            copied = position = end
    return "".join([*pieces, text[copied:]]) if pieces else text


def _element(text: str, found: re.Match[str]) -> tuple[int, int, str]:
    start = found.end("attributes")
    closing = re.compile(rf"<\\?/{re.escape(found['tag'])}", re.IGNORECASE).search(text, start)
    return start, closing.start() if closing else len(text), MASK


def _value(text: str, found: re.Match[str], name: str) -> tuple[int, int, str]:
    """Where the value lies, and what replaces it. A value that is cut off is masked to the end of the text."""
    start = found.end()
    # Beside a quoted name the mask is quoted too, so that JSON stays JSON.
    quote = found["quote"] or ('"' if found["spaced"] else "")
    if opening := _OPENING.match(text, start):
        if opening[2]:
            return opening.end(), _closing_quote(text, opening.end(), opening[2], len(opening[1])), MASK
        if opening[3]:
            end = text.find(opening[3], opening.end())
            return opening.end(), end if end >= 0 else len(text), MASK
        return opening.start(4), _closing_bracket(text, opening.start(4)), f"{quote}{MASK}{quote}"
    if quote:
        start = _end(re.compile(r"\s*"), text, start)
        return start, _end(_LITERAL, text, start), f"{quote}{MASK}{quote}"
    starts_a_line = (
        text[max(0, found.start() - 20) : found.start()].rstrip(" \t").endswith("\n") or not found.start()
    )
    if _TAKES_THE_LINE.search(name) or (starts_a_line and found["gap"]):
        return start, _end(_REST_OF_LINE, text, start), MASK
    return start, start + len(text[start : _end(_WORD, text, start)].rstrip(")]}\\")), MASK


def _end(pattern: re.Pattern[str], text: str, start: int) -> int:
    found = pattern.match(text, start)
    return found.end() if found else start


def _closing_quote(text: str, start: int, quote: str, escapes: int) -> int:
    """Each round of escaping doubles the backslashes, so their count tells a closing quote from an inner one."""
    for found in _QUOTES[quote].finditer(text, start):
        if len(found[1]) % (2 * escapes + 2) == escapes:
            return found.end() - escapes - 1
    return len(text)


def _closing_bracket(text: str, start: int) -> int:
    depth = 0
    for found in _BRACKETS.finditer(text, start):
        depth += (found[0] in "[{") - (found[0] in "]}")
        if depth == 0:
            return found.end()
    return len(text)
