"""The metrics of sources and attempts."""

from collections.abc import Iterator, Mapping

from django.utils import timezone
from prometheus_client.core import Metric

from dlq.actions import queries as actions
from dlq.actions.models import Outcome
from dlq.entries.models import State
from dlq.entries.queries import counts
from dlq.sources import queries as sources
from triage.access.scope import Scope
from triage.alerts.metrics import BREAKER_STATES, Rows, counter, failures, gauge, rising


def read(scope: Scope) -> Iterator[Metric]:
    yield from _sources(scope)
    yield from _collectors(scope)
    yield counter("entry_failures", "Dead letters, bounces included.", ["class"], failures(scope, "entries"))
    yield counter(
        "attempts",
        "Attempts that reached each outcome.",
        ["outcome"],
        rising(scope, "attempts", Outcome, lambda: _reached(scope)),
    )


def _reached(scope: Scope) -> dict[str, int]:
    """An attempt moves on from one outcome to the next, and still counts for those that it passed."""
    now = actions.attempts_by_outcome(scope)
    sent = now[Outcome.SENT] + now[Outcome.CONFIRMED] + now[Outcome.BOUNCED]
    return now | {Outcome.SENDING: sum(now.values()), Outcome.SENT: sent}


def _sources(scope: Scope) -> Iterator[Metric]:
    names, now = sources.names(scope), timezone.now()
    depths, unknown = counts.depths(scope), counts.in_states(scope, [State.UNKNOWN])
    ages = {id_: max(0, (now - at).total_seconds()) for id_, at in counts.oldest(list(depths)).items()}
    breakers = {each.pk: BREAKER_STATES[each.breaker_state] for each in sources.open_breakers(scope)}

    def rows(figures: Mapping[int, float]) -> Rows:
        return [(source, figures.get(id_, 0)) for id_, source in names.items()]

    yield gauge("depth", "Entries that are open, queued or unknown.", ["source"], rows(depths))
    yield gauge("unknown_outcomes", "Entries that may or may not have been sent.", ["source"], rows(unknown))
    yield gauge(
        "oldest_age_seconds", "The age of the oldest entry that counts toward depth.", ["source"], rows(ages)
    )
    yield gauge(
        "breaker_state", "Of automatic retries: 0 closed, 1 half-open, 2 open.", ["source"], rows(breakers)
    )


def _collectors(scope: Scope) -> Iterator[Metric]:
    now, health = timezone.now(), sources.health(scope)
    up = [(each.name, not each.problem) for each in health]
    yield gauge("collector_up", "1 while the source is being collected.", ["source"], up)
    lags = [(each.name, (now - each.read_until).total_seconds()) for each in health]
    yield gauge(
        "collector_lag_seconds", "The time since its collector had read everything.", ["source"], lags
    )
    backlogs = [(each.name, each.backlog) for each in health]
    yield gauge("collector_backlog", "Messages that wait at the broker.", ["source"], backlogs)
