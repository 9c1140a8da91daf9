"""The metrics of sources and attempts."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Sum
from django.utils import timezone
from prometheus_client.core import Metric

from dlq import counts
from dlq.models import AttemptCount, Outcome, Source
from triage import sql
from triage.alerts.metrics import BREAKER_STATES, counter, gauge, rising
from triage.diagnosis.types import ErrorClass

_BY_CLASS = """
    SELECT g.error_class, sum(c.count)::int8 FROM dlq_entrycount c JOIN errors_group g ON g.id = c.group_id GROUP BY 1
"""


def read() -> Iterator[Metric]:
    yield from _sources()
    failures = rising("entries", ErrorClass, lambda: dict(sql.rows(_BY_CLASS)))
    yield counter("entry_failures", "Dead letters that became entries.", ["class"], failures)
    yield counter(
        "attempts", "Attempts that reached each outcome.", ["outcome"], rising("attempts", Outcome, _reached)
    )


def _reached() -> dict[str, int]:
    """An attempt moves on from one outcome to the next, and still counts for those that it passed."""
    now = dict.fromkeys(Outcome.values, 0) | dict(
        AttemptCount.objects.values_list("outcome").annotate(Sum("count"))
    )
    sent = now[Outcome.SENT] + now[Outcome.CONFIRMED] + now[Outcome.BOUNCED]
    return now | {Outcome.SENDING: sum(now.values()), Outcome.SENT: sent}


def _sources() -> Iterator[Metric]:
    sources = list(Source.objects.select_related("collector", "retries").defer("credentials"))
    now, counted = timezone.now(), counts.by_source()
    oldest = counts.oldest([each.pk for each in sources if counted[each.pk].depth])
    collected = [each for each in sources if not (each.pushed or each.paused)]
    figures: dict[tuple[str, str], list[Any]] = {
        ("depth", "Entries that are open, queued or unknown."): [
            (s.name, counted[s.pk].depth) for s in sources
        ],
        ("unknown_outcomes", "Entries that may or may not have been sent."): [
            (s.name, counted[s.pk].by_state["unknown"]) for s in sources
        ],
        ("oldest_age_seconds", "The age of the oldest entry that counts toward depth."): [
            (s.name, max(0, (now - oldest.get(s.pk, now)).total_seconds())) for s in sources
        ],
        ("breaker_state", "Of automatic retries: 0 closed, 1 half-open, 2 open."): [
            (s.name, BREAKER_STATES[s.retries.breaker_state]) for s in sources
        ],
        ("collector_up", "1 while the source is being collected."): [(s.name, s.healthy) for s in collected],
        ("collector_lag_seconds", "The time since its collector had read everything."): [
            (s.name, (now - (s.collector.read_until or s.created_at)).total_seconds()) for s in collected
        ],
        ("collector_backlog", "Messages that wait at the broker."): [
            (s.name, s.collector.backlog) for s in collected
        ],
    }
    for (name, words), rows in figures.items():
        yield gauge(name, words, ["source"], rows)
