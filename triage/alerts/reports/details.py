"""One incident's causes and timeline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import groupby
from typing import NamedTuple

from django.utils import timezone

from triage.access.scope import Scope
from triage.alerts import queries, sources
from triage.alerts.models import Alert, Incident, Step
from triage.alerts.sources import Backlog, PastAction
from triage.alerts.transitions.state import peak_order
from triage.core.amounts import counted
from triage.errors import active_rules, changes
from triage.errors import queries as errors
from triage.errors.models import Group

TOP_CAUSES = 5
MOST_STEPS = 2_000
MOST_CHANGES = 30
# Alerts that fire or resolve this close together are one line of the timeline.
TOGETHER = timedelta(seconds=30)


@dataclass
class CauseRow:
    group: Group
    count: int
    where: list[tuple[str, int]]  # sources or services and their counts, the largest first
    in_sources: bool
    suspect: changes.Suspect | None

    @property
    def only_source(self) -> str:
        return self.where[0][0] if self.in_sources and len(self.where) == 1 else ""


class Line(NamedTuple):
    """One line of a timeline. `what` is in our own words; the rest may be anyone's."""

    at: datetime
    what: str
    actor: str = ""
    text: str = ""
    link: str = ""


def causes(
    scope: Scope, alerts: Sequence[Alert], first: int | None, now: Mapping[str, Backlog] | None
) -> list[CauseRow]:
    """Return the top causes, `first` first: as the backlogs hold them `now` or, given None, at the alerts' peaks."""
    entries: defaultdict[int, dict[str, int]] = defaultdict(dict)
    events: defaultdict[int, dict[str, int]] = defaultdict(dict)
    # A source's alerts peak at different times, and between those an entry can move to another cause.
    of_sources = {alert.source: alert for alert in sorted(alerts, key=peak_order) if alert.source}
    for alert in (*of_sources.values(), *(alert for alert in alerts if not alert.source)):
        counts = dict(alert.peak_causes if now is None else alert.top_causes)
        if now is not None and alert.source:
            counts = now[alert.source].causes if alert.source in now else {}
        found, name = (entries, alert.source) if alert.source else (events, alert.service)
        for group_id, count in counts.items():
            found[group_id][name] = max(count, found[group_id].get(name, 0))
    where = events | entries  # a service's events are often the same failures as a source's entries
    top = nlargest(TOP_CAUSES, where, key=lambda id_: (id_ == first, sum(where[id_].values())))
    groups = errors.groups(scope).in_bulk(top)
    suspects = changes.changes_before(groups.values(), scope=scope)
    return [
        CauseRow(
            groups[id_],
            sum(where[id_].values()),
            sorted(where[id_].items(), key=lambda pair: (-pair[1], pair[0])),
            id_ in entries,
            suspects[id_],
        )
        for id_ in top
        if id_ in groups
    ]


def actions(scope: Scope, incident: Incident, alerts: Sequence[Alert]) -> list[PastAction]:
    """Return what people did to the entries of its sources while it was open."""
    names = {alert.source for alert in alerts}
    return sources.get().actions_during(scope, names, incident.opened_at, incident.ended_at or timezone.now())


def timeline(
    scope: Scope, incident: Incident, done: Sequence[PastAction], rows: Sequence[CauseRow]
) -> list[Line]:
    """Return its pages, notes, actions and deploys, oldest first."""
    steps = list(queries.steps(scope).filter(incident=incident).reverse()[:MOST_STEPS])[::-1]
    lines = _of_steps(steps) + [Line(it.at, it.what, it.actor, it.note, it.link) for it in done]
    during = (incident.opened_at - changes.UNRELATED_SUSPECT_FOR, incident.ended_at or timezone.now())
    made = {*errors.changes(scope).filter(at__range=during).order_by("-at")[:MOST_CHANGES]}
    made |= {row.suspect.change for row in rows if row.suspect}
    lines += [Line(it.at, "Change", it.actor, f"{it}. {it.note}".strip()) for it in made]
    masked = active_rules.masker().text  # a mask may be newer than a stored text
    return [
        line._replace(text=line.text and masked(line.text)) for line in sorted(lines, key=lambda it: it.at)
    ]


def _of_steps(steps: Sequence[Step]) -> list[Line]:
    lines = []
    for _, alike in groupby(steps, _likeness):
        first, *rest = alike
        more = f" (and {counted(len(rest), 'more alert')})" if rest else ""
        lines.append(Line(first.at, first.get_kind_display(), first.actor, (first.text + more).strip()))
    return lines


def _likeness(step: Step) -> object:
    """Equal for steps that a wide outage makes by the hundred."""
    return (step.kind, step.actor, step.at.timestamp() // TOGETHER.seconds) if step.alert_id else step.pk
