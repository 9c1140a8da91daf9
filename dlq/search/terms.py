"""The condition that each kind of search term stands for."""

import re
from collections.abc import Callable
from decimal import Decimal

from dlq.payloads.jsontext import KEYWORDS
from dlq.search import tokens
from dlq.search.conditions import NUMBER, All, AnyOf, Comparison, Condition, FieldValue, Phrase, Word, negate
from dlq.search.masked import ERROR_TYPE

_NEEDLE = re.compile(r"[^\W_]+(?:[._-][^\W_]+)*")


def words(text: str, prefix: bool = False) -> Condition:
    """These words in this order, with this punctuation inside each. With `prefix`, the last may go on."""
    # A stand-in for the rest of the last word keeps the punctuation before it, as in ORD-*.
    chunks = [parts for chunk in (text.lower() + "x" * prefix).split() if (parts := tokens.split(chunk))]
    if not chunks:
        return AnyOf(())
    if prefix:
        chunks[-1][-1] = chunks[-1][-1][:-1]
    span = 2 * tokens.JOINED_WORDS - 1
    runs = [
        "".join(parts[at : at + span])
        for parts in chunks
        for at in range(0, max(1, len(parts) - span + 1), 2)
    ]
    wanted = [_word(run, prefix and number == len(runs)) for number, run in enumerate(runs, 1)]
    if len(wanted) == 1:
        return wanted[0]
    whole = ["".join(parts) for parts in chunks]
    pattern = r"(?<![a-z0-9])" + r"[\W_]+".join(map(re.escape, whole)) + ("" if prefix else r"(?![a-z0-9])")
    phrase = All((*wanted, Phrase(re.compile(pattern))))
    return AnyOf((_word(whole[0], prefix), phrase)) if len(whole) == 1 else phrase


def longest_word(text: str) -> list[Word]:
    """Return a word that every entry with this text has, or none."""
    found = [token for token in tokens.of_text(text) if len(token) <= tokens.LONGEST_TOKEN]
    return [Word(max(found, key=len), False)] if found else []


def _word(word: str, prefix: bool) -> Condition:
    return Word(word, prefix, needles=_needles(word))


def equals(path: str, value: str, prefix: bool = False) -> Condition:
    """A field is this number, keyword or text in any case."""
    value = value.lower()
    signs = [tokens.LITERAL] if value in KEYWORDS and not prefix else tokens.IN_ANY_CASE
    return _field(path, lambda each: [tokens.field(each, sign, value) for sign in signs], value, prefix)


def equals_text(path: str, value: str) -> Condition:
    """A field is exactly this string."""
    return _field(path, lambda each: tokens.of_value(each, value, False)[:1], value)


def has(path: str) -> Condition:
    return _field(path, lambda each: [tokens.field(each, tokens.TYPE)], prefix=True)


def has_type(path: str, name: str) -> Condition:
    return _field(path, lambda each: [tokens.field(each, tokens.TYPE, name)])


def differs(path: str, equal: Condition) -> Condition:
    return All((has(path), negate(equal)))


def compares(path: str, operator: str, bound: str, *, as_text: bool) -> Condition:
    bound = tokens.storable(bound.lower())
    value = bound if as_text or not re.fullmatch(NUMBER, bound) else Decimal(bound)
    return AnyOf(tuple(Comparison(each, operator, value, needles=_name(each)) for each in _paths(path)))


def _field(path: str, wanted: Callable[[str], list[str]], value: str = "", prefix: bool = False) -> Condition:
    needles = _needles(value)
    return AnyOf(
        tuple(FieldValue(p, tuple(wanted(p)), prefix, needles=needles + _name(p)) for p in _paths(path))
    )


def _paths(path: str) -> list[str]:
    """`error.type` is the type of the entry's error, and a body may have a field of that name as well."""
    return [path, ERROR_TYPE] if f"@{path.lower()}" == ERROR_TYPE else [path]


def _name(path: str) -> tuple[str, ...]:
    """Return the needles of a field's own name. Names such as `@key` are ours, and not in the message."""
    return () if path.startswith("@") else _needles(path.rpartition(".")[2])


def _needles(text: str) -> tuple[str, ...]:
    return tuple(_NEEDLE.findall(text.casefold()))
