"""XML and form data, masked in place. Nothing is parsed into a tree, so no entity is expanded or fetched."""

import html
import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote_plus

from dlq.payloads.jsontext import LABELS
from dlq.payloads.pieces import Masking, Piece, child
from triage.diagnosis.masking import MASK

_DEEPEST_INDENT = 40
_XML = re.compile(
    r"<!\[CDATA\[(?P<data>.*?)(?:\]\]>|\Z)|(?P<note><!--.*?(?:-->|\Z)|<[!?][^>]*+>?)|(?P<close></[^>]*+>?)"
    r"""|<(?P<name>[\w:.-]++)(?P<rest>(?:[^>"']++|"[^"]*+"?|'[^']*+'?)*+>?)|(?P<text>.[^<]*+)""",
    re.DOTALL,
)
_ATTRIBUTE = re.compile(r"""([\w:.-]++)(\s*+=\s*+)("[^"]*+"?|'[^']*+'?|[^\s>]++)|[\w:.-]++|.""", re.DOTALL)
_BRACKETS = re.compile(r"\[\d*\]|\]")


def scan_xml(text: str, masking: Masking) -> Iterator[Piece]:
    outer: list[tuple[str, bool]] = []
    path, hidden = "", False
    for token in _XML.finditer(text):
        raw = token[0]
        if token["name"]:
            outer.append((path, hidden))
            path = child(path, token["name"].rpartition(":")[2])
            yield Piece(f"<{token['name']}", f"<{token['name']}", path)
            pieces, hidden = _attributes(token["rest"], path, hidden or masking.hides(path), masking)
            yield from pieces
        elif token["close"] or raw.isspace():
            yield Piece(raw, raw)
        elif token["note"]:
            yield Piece(raw, f"<!--{MASK}-->" if hidden else masking.name(raw))
        else:
            value = (html.unescape(raw) if token["text"] else token["data"]).strip()
            masked = MASK if hidden else masking.value(path, value)
            yield Piece(raw, raw if masked == value else html.escape(masked, quote=False), path, masked)
            if outer and path.rpartition(".")[2] in LABELS and masking.labels(value):
                outer[-1] = (outer[-1][0], True)  # hide what follows <name>password</name> in its parent
        if outer and (token["close"] or (token["name"] and raw.endswith("/>"))):
            path, hidden = outer.pop()


def _attributes(text: str, element: str, hidden: bool, masking: Masking) -> tuple[list[Piece], bool]:
    pieces = []
    for match in _ATTRIBUTE.finditer(text):
        if not match[1]:
            pieces.append(Piece(match[0], match[0]))
            continue
        name = match[1].rpartition(":")[2]
        path, value = child(element, name), html.unescape(match[3].strip("\"'"))
        masked = MASK if hidden or masking.hides(path) else masking.value(path, value)
        text = match[0] if masked == value else f'{match[1]}{match[2]}"{html.escape(masked)}"'
        pieces.append(Piece(match[0], text, path, masked))
        hidden = hidden or (name in LABELS and masking.labels(value))
    return pieces, hidden


def indent_xml(pieces: Iterable[Piece]) -> Iterator[str]:
    depth, in_tag, inline, previous = 0, False, True, ""
    for piece in pieces:
        text = piece.shown
        if in_tag:
            in_tag = text != ">"
            if not in_tag and previous == "/":
                depth, inline = depth - 1, False
        elif text.isspace():
            continue
        elif piece.value is not None:
            text = text.strip()
        else:
            closes, in_tag = text.startswith("</"), piece.path is not None
            depth -= closes
            if previous and not (closes and inline):
                yield "\n" + "  " * min(depth, _DEEPEST_INDENT)
            depth, inline = depth + in_tag, in_tag
        yield text
        previous = text


def scan_form(text: str, masking: Masking) -> Iterator[Piece]:
    for position, pair in enumerate(text.split("&")):
        if position:
            yield Piece("&", "&")
        raw_name, equals, raw = pair.partition("=")
        name, value = unquote_plus(raw_name), unquote_plus(raw)
        path = _BRACKETS.sub("", masking.name(name)).replace("[", ".")
        yield Piece(raw_name + equals, (raw_name if masking.name(name) == name else MASK) + equals, path)
        masked = MASK if masking.hides(path) else masking.value(path, value)
        yield Piece(raw, raw if masked == value else MASK, path, masked)


def indent_form(pieces: Iterable[Piece]) -> Iterator[str]:
    for piece in pieces:
        if piece.path is None:
            yield "\n"
        else:
            yield unquote_plus(piece.shown.removesuffix("=")) + " = " if piece.value is None else piece.value
