"""JSON as it was written: numbers, escapes, spacing and repeated keys survive masking and indenting."""

import json
import re
from collections.abc import Iterable, Iterator

import msgspec

from dlq.payloads.pieces import Masking, Piece, child
from triage.diagnosis.masking import MASK

MASKED = json.dumps(MASK)
# In {"name": "password", "value": …} the first field says what the second holds.
LABELS = frozenset(("name", "key", "Name", "Key"))
LABELLED = frozenset(("value", "Value"))
# That a secret is null or false is often the cause of the failure, and gives nothing away.
KEYWORDS = frozenset(("null", "true", "false"))
_LABEL_AFTER = re.compile(r'\s*,\s*"(?:[nN]ame|[kK]ey)"\s*:\s*"([^"]{1,100})"')
_DEEPEST_INDENT = 40
_QUICK_TO_PARSE = 2 * 2**20
_TOKEN = re.compile(
    r'(?P<string>"(?:[^"\\]++|\\.?)*+"?)(?P<colon>\s*+:)?|(?P<open>[\[{])|(?P<close>[\]}])'
    r'|(?P<gap>[\s\ufeff]+|[,:])|[^\s"\[\]{},:]+',
    re.DOTALL,
)
_validate = msgspec.json.Decoder(msgspec.Raw).decode


def fault(text: str) -> str:
    """Why this is not JSON, if it is not."""
    try:
        _validate(text)
    except RecursionError:
        return "it is nested too deeply"
    except ValueError as error:
        return _second_opinion(text) if len(text) <= _QUICK_TO_PARSE else str(error)
    return ""


def _second_opinion(text: str) -> str:
    """Python's parser names the line, and takes the NaN and lone surrogates that real producers write."""
    try:
        json.loads(text, parse_int=str)
    except json.JSONDecodeError as error:
        return f"{error.msg.removesuffix(' at').lower()} at line {error.lineno}, column {error.colno}"
    except RecursionError:
        return "it is nested too deeply"
    return ""


def unquote(token: str) -> str:
    if "\\" in token:
        try:
            return str(json.loads(token, strict=False))
        except ValueError:
            return token[1:].replace('\\"', '"').replace("\\\\", "\\")  # cut short or wrongly escaped
    return token[1:].removesuffix('"')


def quote(text: str) -> str:
    return json.dumps(text, ensure_ascii=False).encode(errors="backslashreplace").decode()


def scan(text: str, masking: Masking) -> Iterator[Piece]:
    """Takes any text, so that what is cut short or malformed is masked too."""
    tokens = _TOKEN.finditer(text)
    outer: list[tuple[str, bool]] = []
    path, parent, name, labelled = "", "", "", False
    for token in tokens:
        raw, kind = token[0], token.lastgroup
        if kind == "gap":
            yield Piece(raw, raw)
        elif kind == "close":
            path, name = parent, ""
            parent, labelled = outer.pop() if outer else (parent, False)
            yield Piece(raw, raw)
        elif kind == "colon":
            name = masking.name(real := unquote(token["string"]))
            path = child(parent, name)
            yield Piece(raw, raw if name == real else quote(name) + token["colon"], path)
        elif raw not in KEYWORDS and (masking.hides(path) or _is_labelled(token, name, labelled, masking)):
            end = _end(tokens, len(text)) if kind == "open" else token.end()
            yield Piece(text[token.start() : end], MASKED, path, MASK)
        elif kind == "open":
            outer.append((parent, labelled))
            parent, name, labelled = path, "", False
            yield Piece(raw, raw)
        else:
            value = unquote(raw) if kind else raw
            masked = masking.value(path, value)
            yield Piece(raw, raw if masked == value else quote(masked), path, masked, not kind)
            labelled = labelled or ((name in LABELS or not name) and masking.labels(value))


def _is_labelled(token: re.Match[str], name: str, labelled: bool, masking: Masking) -> bool:
    """Whether a neighbour names this value as a secret, in a name-value object or a [name, value] pair."""
    if name not in LABELLED:
        return labelled and not name
    label = _LABEL_AFTER.match(token.string, token.end())
    return labelled or bool(label and masking.labels(label[1]))


def _end(tokens: Iterator[re.Match[str]], otherwise: int) -> int:
    depth = 1
    for token in tokens:
        depth += (token.lastgroup == "open") - (token.lastgroup == "close")
        if not depth:
            return token.end()
    return otherwise


def indent(pieces: Iterable[Piece]) -> Iterator[str]:
    depth, previous = 0, ""
    for piece in pieces:
        text = piece.shown
        if text.isspace():
            continue
        closes, opened = text in ("}", "]"), previous in ("{", "[")
        depth -= closes
        if previous == "," or closes != opened:
            yield "\n" + "  " * min(depth, _DEEPEST_INDENT)
        yield text[:-1].rstrip() + ": " if piece.path is not None and piece.value is None else text
        depth += text in ("{", "[")
        previous = text
