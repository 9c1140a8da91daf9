"""An entry that fails every time while its neighbours succeed is poison, whatever its error says."""

from datetime import datetime

import msgspec
from django.db.models import Exists, OuterRef

from dlq.models import Attempt, Entry, Outcome, Source, State
from triage.diagnosis.types import ErrorClass
from triage.errors import grouping
from triage.errors.models import Fingerprint, Group

RULE = "It failed every automatic retry while others of its source succeeded"
_FAILED = (Outcome.BOUNCED, Outcome.REFUSED)


def set_apart(source: Source, group_ids: list[int], succeeded_at: datetime) -> None:
    """Move such entries to a poison group beside their own.

    The neighbour must have succeeded while the entry was still being tried: one that comes after an
    outage says nothing about the entries that the outage used up.
    """
    reached_consumer = Attempt.objects.filter(entry=OuterRef("id"), wave__gt=0, outcome__in=_FAILED)
    spent = Entry.objects.filter(
        Exists(reached_consumer),
        source=source,
        group__in=group_ids,
        state=State.OPEN,
        attempt_count__gte=max(2, source.retry_attempts),
        failed_at__lte=succeeded_at,
        changed_at__gte=succeeded_at,
    )
    for group_id in spent.values_list("group", flat=True).distinct():
        spent.filter(group=group_id).update(group=_poison_twin(source, group_id, succeeded_at))


def _poison_twin(source: Source, group_id: int, at: datetime) -> int:
    sample = grouping.sample_of(Fingerprint.objects.filter(group=group_id).earliest("id"))
    error = msgspec.structs.replace(
        sample, stated_class=ErrorClass.POISON, stated_fingerprint=(f"poison {group_id}",)
    )
    twin_id = grouping.place([error], [at], f"source {source.name}")[0].group_id
    Group.objects.filter(pk=twin_id).update(error_class=ErrorClass.POISON, rule=RULE)
    return twin_id
