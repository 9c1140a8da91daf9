"""Masking the named values inside text: those whose own name is secret, and those that a sibling names."""

import re
from collections.abc import Callable, Iterator

from triage.diagnosis import named_values
from triage.diagnosis.labels import DEEPEST, HOLDERS, HOLDERS_OF
from triage.diagnosis.named_values import ENTITY, NAMED, QUOTE, Change
from triage.diagnosis.secret_values import MASK

IsSecret = Callable[[str], bool]

MAX_NAME = 300
_DEEPEST_QUOTING = 5
# The brackets around a name, as in PHP's [name] => x, open nothing.
_STEP = re.compile(
    rf"""(?P<open>[({{]|\[(?!["']?\w++["']?\] ?=))|(?P<close>[)\]}}])|(?P<line>\n(?=\S))|{NAMED.pattern}"""
)
_LABEL = re.compile(
    r"\s{0,99}+(?:[\[(](?P<steps>[^\[\]()]{1,600}+)[\])]"
    rf"|b?(?:\"\"|{QUOTE})?(?P<path>(?>[\w./#$~-]|\\/|\[\d++\]){{1,100}}+)(?! (?!(?:\w++ )?[\w.\[\]-]++ ?[=:])))"
)
_STEP_OF_LABEL = re.compile(rf"{ENTITY}|\\++[nrt]|([\w-]++)")
_PAIR = re.compile(
    rf"(?:[\[(]|[\])],)\s*+[\[(]\s*+b?{QUOTE}(?P<name>[\w.-]{{1,100}}+){QUOTE},\s*+(?=b?{QUOTE})",
)
_SCALA_MAP = re.compile(r"Map\((?<!flatMap\()")
_ARROW = re.compile(r"(?:Map\(|, )(?P<name>[\w.-]{1,200}+) -> ")
_STEP_OF_MAP = re.compile(r"\(|\)(?!\w)|, (?=[\w.-]{1,200}+ -> )|[\r\n]")
_QUERY = re.compile(r"""\?(?<=[\w/]\?)[^\s"'<>#]++""")
# A shorter value is a status, a country or a currency.
_PARAMETER = re.compile(r"((?:[?&]|&amp;|\\u0026)(key|code)=)[^&\\,;()\[\]{}]{4,}+")


def mask_fields(text: str, is_secret: IsSecret, names_secret: IsSecret) -> str:
    """`is_secret` judges a field's name, and `names_secret` what a label says."""
    changes, labels, position, has_holder = [], [], 0, False
    elements = named_values.Elements(text)
    while found := NAMED.search(text, position):
        position = found.end()
        name = found["name"] or found["tag"] or found["spaced"] or found["flag"]
        if is_secret(name[-MAX_NAME:]):
            if change := named_values.masking(text, found, name, elements):
                changes.append(change)
                position = change.end
        elif name in HOLDERS:
            has_holder = True
        elif name in HOLDERS_OF:
            labels.append(found)
    text = named_values.changed(text, changes)
    if has_holder and any(names_secret(_said_by(label)) for label in labels):
        return _mask_labelled(text, names_secret, _DEEPEST_QUOTING)
    return text


def mask_pairs(text: str, names_secret: IsSecret) -> str:
    """A list of pairs, as in [('Cookie', 'x'), ('Host', 'y')]."""
    changes, position = [], 0
    while found := _PAIR.search(text, position):
        position = found.end()
        if names_secret(found["name"]) and (change := named_values.quoted(text, position)):
            changes.append(change)
            position = change.end
    return named_values.changed(text, changes)


def mask_scala_maps(text: str, is_secret: IsSecret) -> str:
    """As in Map(password -> x). Outside a map an arrow is a route or a lambda."""
    first = _SCALA_MAP.search(text)
    changes, position = [], first.start() if first else len(text)
    while found := _ARROW.search(text, position):
        position = found.end()
        if is_secret(found["name"]):
            position = _end_in_map(text, position)
            if text[found.end() : position] not in named_values.EMPTY:
                changes.append(Change(found.end(), position))
    return named_values.changed(text, changes)


def _end_in_map(text: str, start: int) -> int:
    depth = 0
    for step in _STEP_OF_MAP.finditer(text, start):
        if step[0].isspace() or (depth == 0 and step[0] != "("):
            return step.start()
        depth += (step[0] == "(") - (step[0] == ")")
    return len(text)


def mask_queries(text: str, is_exempt: IsSecret) -> str:
    """Only in a URL's query do `key` and `code` stand for an API key and a one-time code."""

    def parameter(found: re.Match[str]) -> str:
        return found[0] if is_exempt(found[2]) else found[1] + MASK

    return _QUERY.sub(lambda query: _PARAMETER.sub(parameter, query[0]), text)


class _Record:
    """The labels and holders between one pair of brackets."""

    def __init__(self) -> None:
        self.names: set[str] = set()
        self.secret: frozenset[str] = frozenset()
        self.holders: list[tuple[str, re.Match[str]]] = []

    def end(self) -> list[re.Match[str]]:
        """The holders of secrets. The record is then empty again."""
        found = [field for name, field in self.holders if name in self.secret]
        self.names, self.secret, self.holders = set(), frozenset(), []
        return found


def _mask_labelled(text: str, names_secret: IsSecret, depth: int) -> str:
    elements, changes, covered = named_values.Elements(text), [], 0
    places = sorted(_places(text, names_secret, depth), key=_start)
    for place in places:
        # Measuring a value that lies within another would make the time quadratic.
        if _start(place) < covered:
            continue
        change = (
            place if isinstance(place, Change) else named_values.masking(text, place, "password", elements)
        )
        if change:
            changes.append(change)
            covered = change.end
    return named_values.changed(text, changes)


def _start(place: re.Match[str] | Change) -> int:
    return place.start if isinstance(place, Change) else place.start()


def _places(text: str, names_secret: IsSecret, depth: int) -> Iterator[re.Match[str] | Change]:
    """The holders of secrets, and the changes within quoted values, whose brackets are their own affair."""
    records, position = [_Record()], 0
    while found := _STEP.search(text, position):
        position = found.end()
        if found["open"]:
            records.append(_Record() if len(records) < DEEPEST else records[-1])
        elif found["close"]:
            yield from records.pop().end() if len(records) > 1 else ()
        elif found["line"]:
            yield from records[0].end()
        else:
            yield from _note(records[-1], found, names_secret)
            if depth and (value := named_values.quoted(text, position)):
                inner, position = text[value.start : value.end], value.end
                if ":" in inner or "=" in inner or "<" in inner:
                    yield value._replace(text=_mask_labelled(inner, names_secret, depth - 1))
    for record in records:
        yield from record.end()


def _note(record: _Record, found: re.Match[str], names_secret: IsSecret) -> Iterator[re.Match[str]]:
    name = found["name"] or found["tag"] or (found["spaced"] or "").rpartition(" ")[2]
    if name not in HOLDERS and name not in HOLDERS_OF:
        return
    # Logs, XML and YAML put no brackets around a record, so a name that comes again starts the next.
    if name in record.names and not found["quote"]:
        yield from record.end()
    record.names.add(name)
    if name in HOLDERS:
        record.holders.append((name, found))
    elif names_secret(_said_by(found)):
        record.secret |= HOLDERS_OF[name]


def _said_by(label: re.Match[str]) -> str:
    """The name or path that a label gives, or nothing if it is prose."""
    said = _LABEL.match(label.string, label.end("attributes") if label["tag"] else label.end())
    if said and said["steps"]:
        return ".".join(filter(None, _STEP_OF_LABEL.findall(said["steps"])))
    return said["path"] if said else ""
