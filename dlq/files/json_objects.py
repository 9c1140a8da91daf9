"""The JSON objects of a file, one at a time: one a line, in arrays, or indented one after another."""

import json
import re
from collections.abc import Iterator
from typing import Any, TextIO

LARGEST_ITEM = 128 * 2**20
CHUNK = 2**18
# kcat's own remarks start with a percent sign, and land in the file with 2>&1.
_GAP = re.compile(r"(?>[\s,\ufeff]++|(?<![^\n])%[^\n]*+)*+")
_read = json.JSONDecoder().raw_decode


class BadLine(Exception):
    """What is wrong with a file, and where. The cause never quotes a body."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"Line {line}: {cause}")
        self.line = line


class _Window:
    def __init__(self, stream: TextIO) -> None:
        self.stream, self.text, self.at, self.line = stream, "", 0, 1

    def grow(self) -> bool:
        """Read more, up to a line's end if one is near. It doubles for a large item, to stay linear."""
        more = self.stream.read(max(CHUNK, len(self.text) - self.at)) + self.stream.readline(CHUNK)
        if more:
            self.text, self.at = self.text[self.at :] + more, 0
        return bool(more)

    def move(self, to: int) -> None:
        self.line += self.text.count("\n", self.at, to)
        self.at = to

    def peek(self) -> str:
        while True:
            gap = _GAP.match(self.text, self.at)
            self.move(gap.end() if gap else self.at)
            if self.at < len(self.text) or not self.grow():
                return self.text[self.at : self.at + 1]

    def take(self) -> tuple[dict[str, Any], str]:
        while True:
            try:
                value, end = _read(self.text, self.at)
            except json.JSONDecodeError as error:
                self._read_on_or_refuse(error)
            except (RecursionError, ValueError):
                raise BadLine(
                    self.line, "this item is nested too deeply, or has too long a number."
                ) from None
            else:
                written = self.text[self.at : end]
                self.move(end)
                return value, written

    def _read_on_or_refuse(self, error: json.JSONDecodeError) -> None:
        if len(self.text) - self.at > LARGEST_ITEM:
            raise BadLine(self.line, f"an item may take at most {LARGEST_ITEM >> 20} MiB.")
        at_the_end = error.pos > len(self.text) - 16 or error.msg.startswith("Unterminated")
        if at_the_end and self.grow():
            return
        line = self.line + self.text.count("\n", self.at, error.pos)
        if error.msg.startswith("Unterminated") or not self.text[error.pos :].strip():
            raise BadLine(self.line, "the file ends in the middle of this item.")
        within = f"at column {error.colno}" if line == self.line else f"at line {line}, column {error.colno}"
        raise BadLine(
            self.line, f"this is not valid JSON ({error.msg.removesuffix(' at').lower()} {within})."
        )


def objects(stream: TextIO) -> Iterator[tuple[int, dict[str, Any], str]]:
    """Yield each JSON object with the line that it starts on, and as it was written."""
    window, array_line = _Window(stream), 0
    while character := window.peek():
        if character == "{":
            yield window.line, *window.take()
        elif character == ("]" if array_line else "["):
            array_line = 0 if array_line else window.line
            window.move(window.at + 1)
        else:
            raise BadLine(window.line, "an entry must be a JSON object, and this is none.")
    if array_line:
        raise BadLine(window.line, f"the file ends before the array from line {array_line} does.")
