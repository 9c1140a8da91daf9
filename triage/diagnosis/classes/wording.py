"""Classing an error that no rule knows by its ordinary words, which are listed in wording.toml.

"Not found" alone says little: a table that is not found is a bug, a token an auth fault, an order a business
matter. So each word for a problem is read together with the nearest word for a subject.
"""

import re
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from functools import cache, lru_cache
from importlib.resources import files
from operator import attrgetter
from typing import Any, NamedTuple

from triage.diagnosis.stacks.headers import short_name
from triage.diagnosis.types import ErrorClass

# What one piece of evidence counts for.
HINT, PROBLEM, PAIR, DECISIVE = 1, 3, 6, 7
_WEIGHT = attrgetter("weight")
_MAX_GAP = 5  # words between a problem and its subject

# Names and data that a message quotes, where "password" or "class" says nothing of what went wrong.
_QUOTED = re.compile(
    r"""<\w+>|://\S+|\[SQL:.*|\bSQL \[[^\]]*|\(through reference chain.*"""
    r"""|(?i:(?<!code.:)(?<!code.: )(?<!error.:)(?<!error.: ))(?<!\w)["'`«][\w.$-]+["'`»]"""
    r"""|(?<![\w.])(?>[a-z]\w*+\.){2,}+(?!\w*(?:Exception|Error))[\w$]+"""
)
_WORD = re.compile(r"[A-Z]{2,}+s\b|[A-Z]+(?![a-z])|[A-Z]?[a-z]+|[.;:](?= |$)")
_SYNONYMS = [
    (re.compile(r"(?i)\b(?:could(?:n['’]t| not)|(?:unable|failed) to)\b"), "unable"),
    (re.compile(r"(?i)\bcan(?:['’]?t| not)\b"), "cannot"),
    (re.compile(r"(?i)\b(?:do|does|did|is|are|was|were|has|have)n['’]t\b"), "not"),
]
_ENDING = re.compile(r"(?<=\w{3})(?:ing|(?<!e)ed|(?<!s)s)$")
_INFLECTED = re.compile(r"(?:ing|(?<!e)ed)$")


class Evidence(NamedTuple):
    error_class: ErrorClass
    words: tuple[str, ...]
    weight: int


class _Term(NamedTuple):
    table: str  # in wording.toml
    name: str
    words: str
    place: int


@lru_cache(maxsize=4096)
def evidence_of(kind: str, template: str) -> tuple[Evidence, ...]:
    """Return each class that the words of a type and message speak for, the strongest first."""
    terms = list(_terms_in(_words_of(f"{short_name(kind)}. {_QUOTED.sub(' ', template)}")))
    terms += _hints_in(kind)
    evidence = dict(_evidence_in(terms)).values()
    ranked = [
        max(found, key=_WEIGHT)._replace(weight=sum(map(_WEIGHT, found)))
        for name in _vocabulary()["ties"]
        if (found := [each for each in evidence if each.error_class == name])
    ]
    return tuple(sorted(ranked, key=_WEIGHT, reverse=True))


@lru_cache(maxsize=1024)
def _hints_in(kind: str) -> list[_Term]:
    return [term for term in _terms_in(_words_of(kind)) if term.table == "hints"]


def _evidence_in(terms: list[_Term]) -> Iterator[tuple[object, Evidence]]:
    """Yield each piece of evidence under a key. Those with one key count once, so a long message gains nothing."""
    for term in terms:
        if term.table == "decisive":
            yield term.words, Evidence(ErrorClass(term.name), (term.words,), DECISIVE)
        elif term.table == "hints":
            yield (HINT, term.name), Evidence(ErrorClass(term.name), (term.words,), HINT)
        elif term.table == "problems":
            meanings = _vocabulary()["meanings"][term.name]
            if subject := _subject_of(term, terms, meanings):
                words = subject.words, term.words
                yield (subject.name, term.name), Evidence(ErrorClass(meanings[subject.name]), words, PAIR)
            elif alone := meanings.get("alone"):
                yield (PROBLEM, alone), Evidence(ErrorClass(alone), (term.words,), PROBLEM)


def _subject_of(problem: _Term, terms: list[_Term], meanings: dict[str, str]) -> _Term | None:
    """Return the nearest subject that gives the problem a meaning."""
    near = [
        term
        for term in terms
        if term.table == "subjects" and term.name in meanings and abs(term.place - problem.place) <= _MAX_GAP
    ]
    return min(near, key=lambda term: (abs(term.place - problem.place), -term.place), default=None)


def _terms_in(words: list[str]) -> Iterator[_Term]:
    """Find the listed terms, the longest first, so that "foreign key" is not read as "key"."""
    stems = [_stem(word) for word in words]
    start = place = 0
    while start < len(words):
        longest = 0
        for listed_stems, listed, table, name in _terms().get(stems[start], ()):
            end = start + len(listed)
            if (
                listed_stems == stems[start:end]
                and len(listed) >= longest
                and _fits(listed, words[start:end])
            ):
                longest = len(listed)
                yield _Term(table, name, " ".join(words[start:end]), place)
        # Words on two sides of a full stop or colon are further apart.
        start, place = start + (longest or 1), place + (1 if words[start].isalpha() else 2)


def _fits(listed: list[str], words: list[str]) -> bool:
    """Say whether words with the term's stems fit it. "Lock" takes any ending, but "locked" only its own."""
    return all(one == other or not _INFLECTED.search(one) for one, other in zip(listed, words, strict=True))


def _words_of(text: str) -> list[str]:
    for pattern, word in _SYNONYMS:
        text = pattern.sub(word, text)
    fillers = _vocabulary()["fillers"]
    return [word for word in map(str.lower, _WORD.findall(text)) if word not in fillers]


@lru_cache(maxsize=4096)
def _stem(word: str) -> str:
    return _ENDING.sub("", word).removesuffix("e")


@cache
def _vocabulary() -> dict[str, Any]:
    vocabulary = tomllib.loads(files(__package__).joinpath("wording.toml").read_text("utf-8"))
    meanings = {
        problem: {subject: name for name, subjects in classes.items() for subject in subjects.split()}
        for problem, classes in vocabulary["meanings"].items()
    }
    return vocabulary | {"meanings": meanings, "fillers": frozenset(vocabulary["fillers"].split())}


@cache
def _terms() -> dict[str, list[tuple[list[str], list[str], str, str]]]:
    """Return the stems, words, table and name of each term, by its first stem, the longest first."""
    terms = defaultdict(list)
    for table in ("subjects", "problems", "decisive", "hints", "neutral"):
        for name, listed in _vocabulary()[table].items():
            for words in map(_words_of, re.split("[,\n]", listed.strip())):
                terms[_stem(words[0])].append(([_stem(word) for word in words], words, table, name))
    return {stem: sorted(found, key=lambda term: -len(term[0])) for stem, found in terms.items()}
