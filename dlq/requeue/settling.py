"""Settling unknown outcomes without a person: find the message, or resend it under a de-duplicated id."""

import random
from contextlib import closing
from datetime import timedelta

import structlog
from django.db import transaction
from django.db.models import F, Max
from django.utils import timezone

from dlq import switches
from dlq.brokers.base import SEND_SECONDS, BrokerError, Result
from dlq.models import Action, Attempt, Entry, Source, State
from dlq.requeue import outcomes, outgoing
from triage.problems import Problem
from triage.resilience import backoff

log = structlog.get_logger()

GIVE_UP_AFTER = timedelta(minutes=15)
MOST_RESENDS = 2
_ALWAYS_LOOK_FOR = timedelta(seconds=30)
_MOST_AT_ONCE = 5_000


def settle_unknown() -> None:
    """Newest first, and older batches ever more rarely: most of those never left, and must not crowd out the rest."""
    now, unsettled = timezone.now(), Attempt.objects.filter(mark__isnull=False)
    unsettled.filter(finished_at__lt=now - GIVE_UP_AFTER).update(mark=None)
    batches = (
        unsettled.values_list("source", "action", "mark").annotate(at=Max("finished_at")).order_by("-at")
    )
    unreachable: set[int] = set()
    for source_id, action_id, mark, at in batches:
        if source_id in unreachable or random.random() * (now - at) > _ALWAYS_LOOK_FOR:
            continue
        attempts = list(unsettled.filter(source=source_id, action=action_id, mark=mark)[:_MOST_AT_ONCE])
        try:
            _settle(Source.objects.get(pk=source_id), Action.objects.get(pk=action_id), mark or "", attempts)
        except (BrokerError, Problem) as error:
            unreachable.add(source_id)
            log.info("cannot settle yet", action=action_id, problem=str(error))


def _settle(source: Source, action: Action, mark: str, attempts: list[Attempt]) -> None:
    by_id = {action.attempt_id(attempt.entry_id): attempt for attempt in attempts}
    found = source.broker.find(mark, list(by_id)) if mark else {}
    sent = {by_id[id_].entry_id: Result("sent", "Found at the broker.", at) for id_, at in found.items()}
    missing = [attempt for id_, attempt in by_id.items() if id_ not in found]
    if due := [attempt for attempt in missing if _may_resend(source, attempt) and _is_due(attempt)]:
        sent |= _resend(source, action, due[: source.broker.batch_size])
    with transaction.atomic():
        outcomes.record(action, source.pk, sent)
        if not mark:
            hopeless = [attempt.entry_id for attempt in missing if not _may_resend(source, attempt)]
            Attempt.objects.filter(entry__in=hopeless, action=action).update(mark=None)


def _may_resend(source: Source, attempt: Attempt) -> bool:
    age = (timezone.now() - attempt.started_at).total_seconds()
    window = source.broker.deduplicates(attempt.destination, source.idempotent)
    return attempt.resends < MOST_RESENDS and age + 2 * SEND_SECONDS < window


def _is_due(attempt: Attempt) -> bool:
    waited = timezone.now() - (attempt.finished_at or attempt.started_at)
    return waited.total_seconds() > backoff(attempt.resends, base=4, cap=30)


def _resend(source: Source, action: Action, attempts: list[Attempt]) -> dict[int, Result]:
    """Only success settles anything: a refusal now says nothing about the send before."""
    action.refresh_from_db(fields=["state"])
    if switches.stopped_among([source.pk]) or action.state in (Action.State.PAUSED, Action.State.CANCELLED):
        return {}
    # This round may have been waiting for other brokers while a person decided.
    undecided = Entry.objects.filter(id__in=[attempt.entry_id for attempt in attempts], state=State.UNKNOWN)
    latest = set(undecided.values_list("id", "attempt_count"))
    if not (attempts := [attempt for attempt in attempts if (attempt.entry_id, attempt.number) in latest]):
        return {}
    contents = outgoing.load([(attempt.entry_id, attempt.revision) for attempt in attempts])
    messages = {
        attempt.entry_id: outgoing.build(action, source, attempt.entry_id, attempt.destination, content)
        for attempt, content in zip(attempts, contents, strict=False)
    }
    with closing(source.broker.sender()) as sender:
        tried = Attempt.objects.filter(entry__in=messages, action=action)
        tried.update(resends=F("resends") + 1, finished_at=timezone.now())
        results = sender.send(list(messages.values()))
    return {
        entry_id: Result(
            "sent", "Sent again under the same id, which the receiver de-duplicates.", result.position
        )
        for entry_id, result in zip(messages, results, strict=True)
        if result.outcome == "sent"
    }
