"""Reading a trace by the mould of an earlier one.

An incident is one trace, thousands of times, with other ids in its messages. Comparing text is several
times faster than parsing it, so each parsed trace leaves a mould: its text, less the ids in its messages.
"""

import re
from itertools import islice
from typing import NamedTuple

from triage.diagnosis import stacks
from triage.diagnosis.stacks import Link

# Traces have one shape if they differ only in the characters that numbers and ids are made of.
_TO_SHAPE = bytes.maketrans(b"123456789abcdefABCDEF", b"0" * 21)
_ID = re.compile(r"[0-9a-fA-F]{8,}(?:-[0-9a-fA-F]{4,12})*|([0-9]+)")
_MOST_MOULDS = 512
_LONGEST = 16_000
_MOST_IDS = 64  # each takes some 300 bytes to remember


class _Mould(NamedTuple):
    fixed: list[tuple[int, str]]  # the text around the ids, by position
    numbers: list[slice]  # ids too short to be told from a word if they held letters
    links: list[tuple[Link, slice | None]]  # each with its message's place, if that may change


_moulds: dict[bytes, _Mould] = {}


def parse(stack: str) -> list[list[Link]]:
    """The same as `stacks.parse`."""
    if len(stack) > _LONGEST:
        return stacks.parse(stack)
    shape = stack.encode(errors="replace").translate(_TO_SHAPE)
    if (mould := _moulds.get(shape)) and (chain := _cast(mould, stack)):
        return [chain]
    chains = stacks.parse(stack)
    if len(chains) > 1 or not chains[0] or not (mould := _mould_of(stack, chains[0])):
        return chains
    if len(_moulds) >= _MOST_MOULDS:
        _moulds.clear()
    _moulds[shape] = mould
    return [_cast(mould, stack)]  # callers change their links, so the mould keeps its own


def _cast(mould: _Mould, stack: str) -> list[Link]:
    """No links if the trace does not fit."""
    for position, text in mould.fixed:
        if not stack.startswith(text, position):
            return []
    for number in mould.numbers:
        if not stack[number].isdigit():
            return []
    return [
        Link(link.type, stack[place] if place else link.message, link.run, link.incidental)
        for link, place in mould.links
    ]


def _mould_of(stack: str, chain: list[Link]) -> _Mould | None:
    links, rest = [], stack + "\n"
    for link in chain:
        if place := _place_of(link, rest):
            # A wrapper's message often quotes its cause's, which must not be found there.
            rest = rest[: place.start] + "\0" * len(link.message) + rest[place.stop :]
        links.append((link, place))
    every = (found for _, place in links if place for found in _ID.finditer(stack, place.start, place.stop))
    if len(ids := list(islice(every, _MOST_IDS + 1))) > _MOST_IDS:
        return None
    edges = sorted(edge for found in ids for edge in found.span())
    around = zip([0, *edges[1::2]], [*edges[::2], len(stack)], strict=True)
    fixed = [(start, stack[start:stop]) for start, stop in around]
    return _Mould(fixed, [slice(*found.span()) for found in ids if found[1]], links)


def _place_of(link: Link, stack: str) -> slice | None:
    """Only of a message that stands once, as it is, between its type and the end of a line."""
    if not (link.type and link.message) or "\n" in link.message or "\0" in link.message:
        return None
    for ending in ("\n", "\r\n"):
        header = f"{link.type}: {link.message}{ending}"
        if stack.count(header) == 1:
            start = stack.index(header) + len(link.type) + 2
            return slice(start, start + len(link.message))
    return None
