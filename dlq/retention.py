"""Removing resolved entries. What counts toward depth is never removed."""

from datetime import datetime, timedelta

from django.db import transaction
from django.utils import timezone

from dlq import causes
from dlq.models import Action, Attempt, Entry, Item, Revision, Selection, Source, State
from dlq.search import index

BATCH = 1_000
SELECTION_LIFE = timedelta(days=1)


def remove_expired() -> bool:
    """Remove one batch from each source, and say whether there is more."""
    now = timezone.now()
    in_use = Action.objects.filter(finished_at=None, selection__isnull=False).values("selection")
    Selection.objects.filter(frozen_at__lt=now - SELECTION_LIFE).exclude(id__in=in_use).only("id").delete()
    removed = [
        _remove(source, now - timedelta(days=source.retention_days)) for source in Source.objects.all()
    ]
    return BATCH in removed


def remove_all(source: Source) -> None:
    while _remove(source, timezone.now() + timedelta(days=1)):
        pass


@transaction.atomic
def _remove(source: Source, resolved_before: datetime) -> int:
    source.lock()  # no bounce may rejoin an entry that is on its way out
    resolved = Entry.objects.filter(source=source, state__in=[State.REQUEUED, State.SKIPPED])
    # An entry fails before it is resolved, so the first condition only lets the index narrow the search.
    expired = resolved.filter(failed_at__lt=resolved_before, changed_at__lt=resolved_before)
    ids = list(expired.select_for_update().values_list("id", flat=True)[:BATCH])
    if ids:
        index.forget(ids)
        causes.forget(ids)
        for model in (Revision, Attempt, Item):
            model.objects.filter(entry__in=ids).delete()
        Entry.objects.filter(parent__in=ids).update(parent=None)
        Entry.objects.filter(id__in=ids).delete()
    return len(ids)
