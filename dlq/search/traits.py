"""What a group's entries have in common, and the other entries of their source do not."""

from collections import Counter
from math import ceil

from django.db.models import QuerySet, Sum
from msgspec import Struct

from dlq import conventions
from dlq.entries.models import EntryCount, State
from dlq.entries.queries import counts, sample
from dlq.payloads.searchable import Field
from dlq.search import language, masked, stored, tokens
from dlq.search.stored import Settings
from dlq.wire.message import FailureInfo, Header, Message
from dlq.wire.splicing import quote
from triage.access.scope import Scope
from triage.errors.models import Group

SAMPLE = 80
MOST_TRAITS = 6
FEWEST_ENTRIES = 3
LEAST_SHARE = 0.5
LEAST_CONTRAST = 0.3
_EMPTY = ("null", '""')
_MOST_GROUPS = 40
_READ_CHARACTERS = 8_000
_LONGEST_VALUE = 120
_LARGEST_BODY = 256 * 2**10


class Trait(Struct, frozen=True):
    field: str
    value: str  # as a query writes it: null, 3, "EUR"
    share: float  # of the group's sample, from 0 to 1
    share_elsewhere: float | None  # None when the source has no other entries
    q: str


def in_common(scope: Scope, group: Group) -> list[Trait]:
    """Return a group's traits, the most telling first. Shares are of a sample."""
    sources = list(counts.in_states(scope, State.values, group.pk))
    parts = counts.counters(scope).filter(source_id__in=sources).exclude(group_id=0)
    inside = _sample(parts.filter(group_id=group.pk), sources)
    if len(inside) < FEWEST_ENTRIES:
        return []
    outside = _sample(parts.exclude(group_id=group.pk), sources)
    settings = Settings.current()
    ours, theirs = _fields(inside, settings), _fields(outside, settings)
    counted = Counter(field for fields in theirs for field in fields)
    with_path = Counter(path for fields in theirs for path in {path for path, _, _ in fields})
    ranked = []
    for field, count in Counter(field for fields in ours for field in fields).items():
        share = count / len(ours)
        if count < FEWEST_ENTRIES or share < LEAST_SHARE or not _describes_the_message(field):
            continue
        trait = _trait(field, share, counted[field] / len(theirs) if theirs else None)
        if (
            contrast := _contrast(trait, counted[field], with_path[trait.field], len(theirs))
        ) >= LEAST_CONTRAST:
            ranked.append(
                (-round(contrast, 1), trait.value not in _EMPTY, trait.field[0] == "@", trait.q, trait)
            )
    return [trait for *_, trait in sorted(ranked)[:MOST_TRAITS]]


def _sample(counters: QuerySet[EntryCount], sources: list[int]) -> list[int]:
    """Sample each group and state by its size, from both ends, so that a trait has to hold throughout."""
    totals = counters.values_list("group_id", "state").annotate(total=Sum("count")).filter(total__gt=0)
    parts = list(totals.order_by("-total")[:_MOST_GROUPS])
    whole = sum(total for _, _, total in parts)
    each_end = [(group_id, state, ceil(SAMPLE / 2 * total / whole)) for group_id, state, total in parts]
    return sample(each_end, sources, _LARGEST_BODY)


def _fields(ids: list[int], settings: Settings) -> list[set[Field]]:
    entries = masked.mask(stored.load(ids, settings), settings.masker, _READ_CHARACTERS)
    return [entry.fields for entry in entries]


def _describes_the_message(field: Field) -> bool:
    """Leave out what is masked or long, and a framework's own headers, which only repeat the group's error."""
    path, value, _ = field
    if len(value) > _LONGEST_VALUE or not (tokens.is_name(path) and tokens.is_findable(value)):
        return False
    probe = Message(None, headers=[Header(path.removeprefix("@header."), b"")])
    return not path.startswith("@header.") or bool(conventions.strip(probe, FailureInfo()).headers)


def _trait(field: Field, share: float, elsewhere: float | None) -> Trait:
    path, value, literal = field
    return Trait(path, value if literal else quote(value), share, elsewhere, language.spell(*field))


def _contrast(trait: Trait, with_value: int, with_field: int, others: int) -> float:
    """Say how much commoner a value is here than among the other entries that have its field.

    Where none has the field, the value may be one that every such message has. Then an empty value
    counts, and so does a header that the others lack, and nothing else.
    """
    if with_field:
        # Half an entry on each side, so that a few others weigh less than many.
        return trait.share - (with_value + 0.5) / (with_field + 1)
    lacked = others >= FEWEST_ENTRIES and trait.field.startswith("@header.")
    return max(LEAST_CONTRAST, trait.share / 2) if trait.value in _EMPTY or lacked else 0
