"""What a batch of entries holds, masked. Each entry is a bit, so a value that many share is handled once."""

import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

import msgspec

from dlq.conventions import show
from dlq.message import Header, Message, Reading
from dlq.payloads import cut
from dlq.payloads.decoding import Document, decode
from dlq.payloads.pieces import child
from dlq.payloads.veil import Veil, hides_arguments
from dlq.search import terms
from triage.diagnosis.labels import HOLDERS, secret_holders
from triage.diagnosis.masking import MASK, Masker
from triage.diagnosis.secret_values import SHORTEST_SECRET_NUMBER

SEARCHED_CHARACTERS = 2**20
LONGEST_VALUE = 500  # beyond this, only a value's words are indexed
_KEYWORDS = {None: "null", True: "true", False: "false"}
_FRAMES = re.compile(r'((?:\n(?:\t|[ ]+at |[ ]+File ".*\n    ).*)+)')
# A float is kept as it was written, in bytes to tell it from a string.
_parse = msgspec.json.Decoder(float_hook=str.encode).decode

Field = tuple[str, str, bool]  # path, value, and whether the value is a literal rather than a string


class _Node:
    """The unmasked values that JSON bodies have at one path."""

    __slots__ = ("children", "hidden", "literals", "name", "path", "present", "strings")

    def __init__(self, name: str, path: str, hidden: bool) -> None:
        self.name, self.path, self.hidden, self.present = name, path, hidden, 0
        self.children: dict[str, _Node] = {}
        self.strings: defaultdict[str, int] = defaultdict(int)
        self.literals: defaultdict[str, int] = defaultdict(int)


class Contents:
    """Call `add` for each entry, then `finish`, then read."""

    def __init__(self, masker: Masker) -> None:
        self.fields: defaultdict[Field, int] = defaultdict(int)
        self.texts: defaultdict[str, int] = defaultdict(int)
        self.everyone = 0
        self.incomplete = 0  # entries whose schema could not be fetched this time
        self._veil = Veil(masker)
        self._nodes = [_Node("", "", hidden=False)]
        self._headers: defaultdict[Header, int] = defaultdict(int)
        self._labelled: defaultdict[tuple[str, str], int] = defaultdict(int)
        self._prose: defaultdict[str, int] = defaultdict(int)

    def add(self, bit: int, message: Message, options: Mapping[str, str], limit: int) -> int:
        """Says how many characters of the body were read."""
        self.everyone |= bit
        hide = hides_arguments(message, self._veil.masker)
        document = decode(message, options)
        self._add_body(bit, document, hide, limit)
        for header in message.headers:
            if not (hide and header.name == "argsrepr"):
                self._headers[header] |= bit
        if message.key is not None:
            self._keep(bit, "@key", self._veil.header(Header("key", message.key)), False)
        for name, value in message.properties.items():
            if isinstance(value, str) and not name.startswith("_"):
                self._labelled[f"@property.{name}", value] |= bit
        return min(len(document.text), limit)

    def add_partition(self, bit: int, partition: object) -> None:
        if isinstance(partition, int):
            self.fields["@partition", str(partition), True] |= bit

    def add_failure(self, bit: int, reading: Reading, *texts: str) -> None:
        texts += (reading.origin, reading.message_id, reading.correlation_id, reading.trace_id)
        if error := reading.error:
            texts += (error.type, error.message, error.stack, error.code)
            texts += tuple(text for cause in error.causes for text in (cause.type, cause.message))
        for text in texts:
            self._prose[text] |= bit

    def finish(self) -> Self:
        for node in self._nodes:
            self.texts[node.name] |= node.present
            for value, bits in node.strings.items():
                self._keep(bits, node.path, self._veil.value(node.path, value), False)
            for value, bits in node.literals.items():
                masked = value if len(value) < SHORTEST_SECRET_NUMBER else self._veil.value(node.path, value)
                self._keep(bits, node.path, masked, True)
        for header, bits in self._headers.items():
            self._finish_header(header, bits)
        for (path, value), bits in self._labelled.items():
            self._keep(bits, path, self._veil.value(path.partition(".")[2], value), False)
        self._finish_prose()
        return self

    def tokens(self) -> dict[str, int]:
        chunks: defaultdict[str, int] = defaultdict(int)
        for text, bits in self.texts.items():
            for chunk in text.replace(MASK, " ").lower().split():
                chunks[chunk] |= bits
        tokens: defaultdict[str, int] = defaultdict(int)
        for chunk, bits in chunks.items():
            if chunk.isascii() and chunk.isalnum():
                tokens[chunk] |= bits
            else:
                for token in terms.word_tokens(chunk):
                    tokens[token] |= bits
        for (path, value, literal), bits in self.fields.items():
            for token in terms.field_tokens(path.lower(), value, literal):
                tokens[token] |= bits
        return tokens

    def matching(self, query: list[terms.Term]) -> int:
        tokens, found = self.tokens(), self.everyone
        for term in query:
            for alternatives in term.wanted:
                found &= _any([tokens.get(token, 0) for token in alternatives])
            if term.phrase:
                texts = ((text, bits) for text, bits in self.texts.items() if bits & found)
                found &= _any(
                    [bits for text, bits in texts if term.phrase.search(text.replace(MASK, "0").lower())]
                )
        return found

    def _keep(self, bits: int, path: str, masked: str, literal: bool) -> None:
        self.texts[masked] |= bits
        if path and len(masked) <= LONGEST_VALUE and MASK not in masked and MASK not in path:
            self.fields[path, masked, literal] |= bits

    def _add_body(self, bit: int, document: Document, hide_arguments: bool, limit: int) -> None:
        self.incomplete |= bit if document.passing else 0
        if not (document.maskable and document.syntax):
            return
        if document.syntax == "json" and not hide_arguments and len(document.text) <= limit:
            try:
                self._walk(bit, _parse(document.text), self._nodes[0])
            except (ValueError, RecursionError):
                pass  # the scanner takes what the fast parser does not
            else:
                return
        veil = Veil(self._veil.masker, hide_arguments) if hide_arguments else self._veil
        for piece in veil.scan(cut(document.text, limit), document.syntax):
            if piece.value is not None:
                self._keep(bit, piece.path or "", piece.value, piece.literal)
            elif piece.path:
                self.texts[piece.path.rpartition(".")[2]] |= bit

    def _walk(self, bit: int, value: Any, node: _Node) -> None:
        kind = type(value)
        if value is None or kind is bool:
            node.literals[_KEYWORDS[value]] |= bit
        elif node.hidden:
            return
        elif kind is dict:
            self._walk_object(bit, value, node)
        elif kind is list:
            for item in value:
                self._walk(bit, item, node)
                if type(item) is str and self._veil.names_secret(item):
                    break  # what follows the name of a secret is masked
        elif kind is str:
            node.strings[value] |= bit
        else:
            node.literals[value.decode() if kind is bytes else str(value)] |= bit

    def _walk_object(self, bit: int, fields: dict[str, Any], parent: _Node) -> None:
        holders = () if HOLDERS.isdisjoint(fields) else secret_holders(fields, self._veil.names_secret)
        for name, value in fields.items():
            node = parent.children.get(name) or self._grow(parent, name)
            node.present |= bit
            if name in holders and value is not None and type(value) is not bool:
                continue
            # The usual kinds are taken here, which saves a call for each.
            kind = None if node.hidden else type(value)
            if kind is str:
                node.strings[value] |= bit
            elif kind is int:
                node.literals[str(value)] |= bit
            else:
                self._walk(bit, value, node)

    def _grow(self, parent: _Node, name: str) -> _Node:
        path = child(parent.path, masked := self._veil.name(name))
        node = parent.children[name] = _Node(masked, path, self._veil.hides(path))
        self._nodes.append(node)
        return node

    def _finish_header(self, header: Header, bits: int) -> None:
        name, value = self._veil.name(header.name), header.value or b""
        self.texts[name] |= bits
        if header.value is None:
            self._keep(bits, f"@header.{name}", "null", True)
        elif b"\n\t" in value and not self._veil.hides(header.name):
            self._prose[show(header)[0]] |= bits
        else:
            self._keep(bits, f"@header.{name}", self._veil.header(header), False)

    def _finish_prose(self) -> None:
        """Traces differ in their messages and share their frames, which are most of their length."""
        parts: defaultdict[str, int] = defaultdict(int)
        for text, bits in self._prose.items():
            for part in _FRAMES.split(cut(text, SEARCHED_CHARACTERS)):
                parts[part] |= bits
        for part, bits in parts.items():
            self.texts[self._veil.name(part)] |= bits


def _any(bitmaps: list[int]) -> int:
    found = 0
    for bits in bitmaps:
        found |= bits
    return found
