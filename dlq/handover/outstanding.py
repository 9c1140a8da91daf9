"""What the next shift inherits: as it stands now or, for a past period, as it stood at its end."""

from collections import Counter
from collections.abc import Iterator
from datetime import datetime

from django.db.models import Q

from dlq.actions import queries as action_queries
from dlq.entries.models import State
from dlq.entries.queries import counts
from dlq.handover import descriptions
from dlq.handover.depths import Depths
from dlq.handover.descriptions import MOST_ALIKE, MOST_LINES, count_all, left_out, masked
from dlq.handover.report import Line, counted, say
from dlq.sources import queries as source_queries
from dlq.sources.models import Source
from triage.access.scope import Scope
from triage.alerts import queries as alert_queries
from triage.budgets import queries as budget_queries
from triage.core.amounts import percent
from triage.errors import queries as error_queries


def now(scope: Scope, depths: Depths) -> list[Line]:
    return [
        *_safeguards(scope),
        *descriptions.of_incidents(scope, depths.at, depths.at, until_now=True),
        *_actions(scope, depths.at),
        *_sources(scope, depths),
        *_groups(scope, depths),
        *_cut(list(_budgets(scope)), "budgets", "/slos/"),
    ]


def then(scope: Scope, end: datetime, depths: Depths | None) -> list[Line]:
    """List what was outstanding at a past moment. What has no history, such as a source's health, is left out."""
    found = descriptions.of_incidents(scope, end, end, until_now=False) + _actions(scope, end)
    if depths is None:
        return [*found, Line(say("No depths were recorded at that time."))]
    names = source_queries.names(scope, depths.sources)
    deepest = sorted(depths.sources.items(), key=lambda pair: -pair[1])[:MOST_ALIKE]
    for pk, depth in deepest:
        source = say("The source {}", names[pk]) if pk in names else say("A source that has been removed")
        words = say("{} held {}.", source, counted(depth, "entry", "entries"))
        found.append(Line(words, f"/sources/{names[pk]}/" if pk in names else ""))
    return (
        found + left_out(len(deepest), len(depths.sources), "sources", "/sources/") + _groups(scope, depths)
    )


def silences(scope: Scope, at: datetime) -> list[Line]:
    found = []
    for each in alert_queries.silences(scope).filter(created_at__lte=at, until__gt=at).order_by("until"):
        words = say("Expires {}, in {}: {}", each.until, descriptions.lasting(each.until - at), str(each))
        found.append(Line(words, "/silences/").add("Set by {}: {}", each.actor, masked(each.reason)))
    return _cut(found, "silences", "/silences/")


def _cut(found: list[Line], what: str, link: str) -> list[Line]:
    return found[:MOST_LINES] + left_out(MOST_LINES, len(found), what, link)


def _safeguards(scope: Scope) -> Iterator[Line]:
    if switch := source_queries.kill_switch():
        words = say("The kill switch is on, so nothing is sent. {} set it at {}.", switch.actor, switch.at)
        yield Line(words, "/", "stopped").add("Why: {}", masked(switch.reason))
    channels = alert_queries.channels(scope).values_list("name", "problem")
    if not channels:
        none = "There is no channel, so alerts reach nobody."
        yield Line(
            say(none if scope.is_everything else "Your teams have no channel."), "/channels/", "warning"
        )
    for name, problem in channels:
        if problem:
            yield Line(say("The channel {} cannot be notified: {}", name, problem), "/channels/", "failing")


def _actions(scope: Scope, at: datetime) -> list[Line]:
    started = action_queries.actions(scope).filter(automatic=False, created_at__lte=at).defer("edit")
    unfinished = started.filter(Q(finished_at=None) | Q(finished_at__gt=at)).order_by("pk")
    actions = descriptions.of_actions(list(unfinished[:MOST_LINES]))
    more = left_out(
        len(actions), count_all(len(actions), MOST_LINES, unfinished), "unfinished actions", "/actions/"
    )
    return actions + more


def _groups(scope: Scope, depths: Depths) -> list[Line]:
    groups = error_queries.groups(scope).in_bulk(depths.groups)
    return [
        descriptions.of_group(groups[pk], say("{} waiting", depth))
        for pk, depth in depths.groups.items()
        if pk in groups
    ]


def _sources(scope: Scope, depths: Depths) -> list[Line]:
    """Describe the sources with depth or trouble, the deepest first."""
    every = source_queries.sources(scope)
    switched_off = every.filter(Q(paused=True) | Q(stopped=True)).values_list("pk", flat=True)
    waiting = Counter(depths.sources) + Counter(
        dict(source_queries.watched_counts(scope).values_list("source", "depth"))
    )
    ids = {*switched_off, *source_queries.unhealthy_ids(scope), *waiting}
    shown = sorted(ids, key=lambda id_: (-waiting[id_], id_))[:MOST_ALIKE]
    sources, oldest = every.select_related("collector", "queue_count").in_bulk(shown), counts.oldest(shown)
    held = counts.by_source(scope, source_ids=shown)
    found = [_source(sources[id_], held[id_], oldest.get(id_)) for id_ in shown if id_ in sources]
    return found + left_out(len(shown), len(ids), "sources", "/sources/")


def _source(source: Source, entries: counts.Counts, oldest: datetime | None) -> Line:
    words = say("The source {} holds {}.", source.name, counted(entries.depth, "entry", "entries"))
    line = Line(words, f"/sources/{source.name}/", "down" if source.problem else "")
    if source.at_broker:
        held = counted(source.at_broker, "message", "messages")
        line.add(
            "It is only watched, and the broker holds {}, of which {} new.", held, source.queue_count.new
        )
    line.add("The oldest failed {}.", oldest or "")
    line.add("{} with outcome unknown.", entries.by_state[State.UNKNOWN] or "")
    line.add("It is not being collected: {}", source.problem)
    if source.paused:
        line.add("Collecting is paused.")
    if source.stopped:
        line.add("Its kill switch is on.")
    return line


def _budgets(scope: Scope) -> Iterator[Line]:
    for slo, budget in budget_queries.worst_first(scope):
        if budget.left is not None and budget.state != "ok":
            left = say(percent(budget.left, 1) if budget.left > 0 else "none")
            ending = say(", and is still burning" if budget.burning else "")
            words = say("{} has {} of its error budget left{}.", str(slo), left, ending)
            tone = "warning" if budget.burning and not budget.burning[0].urgent else "danger"
            yield Line(words, "/slos/", budget.state, tone)
