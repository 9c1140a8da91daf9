"""The conditions on a source's entries, collector and requeues."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

from dlq.actions import queries as actions
from dlq.actions.models import Action
from dlq.alerting.sources import backlogs_at
from dlq.entries.models import State
from dlq.entries.queries import counts
from dlq.sources import queries as sources
from triage.access.scope import EVERYTHING
from triage.alerts.conditions import Condition, Finding, Watchers
from triage.alerts.models import Rule, Severity
from triage.core.amounts import counted, duration
from triage.errors import active_rules

_SPANS_TEAMS = (
    "It has other owners' entries too, so only an operator for all of them can see why, and resume it."
)


def _entries(count: int) -> str:
    return counted(count, "entry", "entries")


def _depth(rules: Sequence[Rule], now: datetime) -> Iterator[Finding]:
    watchers = Watchers(rules)
    for name, here in backlogs_at(now).items():
        held = counted(here.depth, "message") if here.at_broker else _entries(here.depth)
        if here.preexisting:
            held += f" beyond its backlog of {here.preexisting:,}"
        summary, recap = f"{name} holds {held}", f"{name} held {held} at its peak"
        for rule in watchers.of(name):
            if here.depth >= rule.threshold:
                yield Finding(
                    rule, summary, name, causes=here.causes, count=here.depth, recap=recap, level=here.depth
                )


def _age(rules: Sequence[Rule], now: datetime) -> Iterator[Finding]:
    watchers = Watchers(rules)
    for name, here in backlogs_at(now).items():
        age = (now - (here.oldest or now)).total_seconds()
        for rule in watchers.of(name):
            if age >= rule.threshold:
                new = "new " * bool(here.preexisting)
                oldest = f"The oldest {new}{'message' if here.at_broker else 'entry'}"
                summary = f"{oldest} of {name} has waited {duration(age)}"
                recap = f"{oldest} of {name} waited {duration(age)}"
                yield Finding(rule, summary, name, causes=here.causes, recap=recap, level=age)


def _collector(rules: Sequence[Rule], now: datetime) -> Iterator[Finding]:
    watchers = Watchers(rules)
    for _, name, problem, read_until, _, watched in sources.health(EVERYTHING):
        lag = (now - read_until).total_seconds()
        for rule in watchers.of(name):
            # One broker or process that is down stops many sources, and must not page for each.
            if problem:
                reading = "watched" if watched else "collected"
                summary = f"{name} is not being {reading}. {active_rules.masker().text(problem)}"
                yield Finding(rule, summary, name, dependency="collector")
            elif lag >= rule.threshold:
                summary = f"The collector of {name} is {duration(lag)} behind"
                yield Finding(rule, summary, name, dependency="collector")


def _halted(rules: Sequence[Rule], now: datetime) -> Iterator[Finding]:
    """One alert for each action and team, however many of the team's sources it spans."""
    watchers = Watchers(rules)
    halted = actions.unfinished(EVERYTHING).filter(state=Action.State.HALTED).only("reason", "source_ids")
    for action in halted:
        by_team = defaultdict(list)
        spanned = sources.sources(EVERYTHING).filter(pk__in=action.source_ids)
        for source, team_id in sorted(spanned.values_list("name", "team_id")):
            by_team[team_id].append(source)
        # Its reason may name another team's queue, or quote its error.
        why = _SPANS_TEAMS if len(by_team) > 1 else active_rules.masker().text(action.reason)
        for names in by_team.values():
            if name := next((each for each in names if watchers.of(each)), None):
                summary = f"A requeue from {name} halted. {why}"
                for rule in watchers.of(name):
                    yield Finding(rule, summary, name, key=str(action.pk), link=f"/actions/{action.pk}/")


def _unknown_outcomes(rules: Sequence[Rule], now: datetime) -> Iterator[Finding]:
    watchers = Watchers(rules)
    unknown = counts.in_states(EVERYTHING, [State.UNKNOWN])
    for source_id, name in sources.names(EVERYTHING, unknown).items():
        count = unknown[source_id]
        summary = f"{_entries(count)} of {name} may or may not have been sent"
        for rule in watchers.of(name):
            if count >= rule.threshold:
                recap = f"{name} held {_entries(count)} with outcome unknown at its peak"
                link = f"/entries/?source={name}&state=unknown"
                yield Finding(rule, summary, name, count=count, link=link, recap=recap, level=count)


def _breaker(rules: Sequence[Rule], now: datetime) -> Iterator[Finding]:
    """Half-open counts, or the alert would resolve at every probe. With no depth, no probe will ever close it."""
    watchers = Watchers(rules)
    opened = sources.open_breakers(EVERYTHING).filter(source__idempotent=True)
    for name in opened.values_list("source__name", flat=True):
        summary = f"Automatic retries of {name} keep failing, so its breaker is open"
        if backlog := backlogs_at(now).get(name):
            yield from (Finding(rule, summary, name, causes=backlog.causes) for rule in watchers.of(name))


CONDITIONS = (
    Condition("depth", "Depth", 1, "entries", ("source",), _depth),
    Condition("age", "Oldest age", 3_600, "seconds", ("source",), _age, severity=Severity.WARNING),
    # These two wait, since a reconnect or a look at the broker usually settles the matter.
    Condition(
        "collector",
        "Collector down or behind",
        120,
        "seconds behind",
        ("source",),
        _collector,
        for_seconds=20,
    ),
    Condition(
        "unknown-outcomes",
        "Outcome unknown",
        1,
        "entries",
        ("source",),
        _unknown_outcomes,
        for_seconds=5,
        each_counts=True,
    ),
    Condition("halted", "Halted requeue", 1, "", ("source",), _halted),
    Condition("breaker", "Open breaker", 1, "", ("source",), _breaker, severity=Severity.WARNING),
)
