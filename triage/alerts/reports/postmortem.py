"""The draft of an incident's post-mortem, in Markdown."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import timedelta

from django.conf import settings

from triage.access.scope import Scope
from triage.alerts import queries
from triage.alerts.models import Alert, Incident, Step
from triage.alerts.reports import details
from triage.alerts.sources import PastAction
from triage.core.amounts import clock_time, exact_duration
from triage.core.markdown import code_span
from triage.diagnosis.types import class_name
from triage.errors import active_rules

MOST_NAMED = 50
_TO_WRITE = ("Impact on users", "What went well, and what did not", "Follow-up work")


def draft(scope: Scope, incident: Incident) -> str:
    alerts = list(queries.alerts(scope).filter(incident=incident))
    causes = details.causes(scope, alerts, incident.group_id, None)
    actions = details.actions(scope, incident, alerts)
    sections = {
        "Summary": _summary(scope, incident, alerts),
        "Causes, at their peak": _causes(causes),
        "Counts by outcome": _outcomes(actions),
        "Timeline": _timeline(details.timeline(scope, incident, actions, causes)),
        **{title: iter(["To be written."]) for title in _TO_WRITE},
    }
    parts = [f"## {title}\n\n" + ("\n".join(lines) or "None.") for title, lines in sections.items()]
    return "\n\n".join([f"# Post-mortem of incident {incident.pk}", _text(incident.title), *parts]) + "\n"


def _text(text: str) -> str:
    return code_span(active_rules.masker().text(text))


def _span(span: timedelta | None, otherwise: str) -> str:
    return otherwise if span is None else exact_duration(span)


def _summary(scope: Scope, incident: Incident, alerts: Sequence[Alert]) -> Iterator[str]:
    names = sorted({alert.source or alert.service for alert in alerts} - {""})
    more = f" and {len(names) - MOST_NAMED:,} more" if len(names) > MOST_NAMED else ""
    resolved = incident.lasted if incident.state == Incident.State.RESOLVED else None
    yield f"- State: {incident.state}. {_text(incident.ending)}".rstrip()
    yield f"- Severity: {incident.severity}"
    yield f"- Began: {clock_time(incident.opened_at, seconds=True, year=True)}"
    yield f"- Time to acknowledge: {_span(incident.time_to_acknowledge, 'nobody acknowledged it')}"
    yield f"- Time to resolve: {_span(resolved, 'it has not been resolved')}"
    yield f"- Pages: {queries.steps(scope).filter(incident=incident, kind=Step.Kind.PAGED).count():,}"
    yield f"- Greatest depth: {incident.peak:,}"
    yield f"- Affected: {', '.join(map(code_span, names[:MOST_NAMED])) or 'no source or service'}{more}"
    yield f"- Link: <{settings.BASE_URL}{incident.get_absolute_url()}>"


def _causes(rows: Sequence[details.CauseRow]) -> Iterator[str]:
    for row in rows:
        group = row.group
        yield f"- {row.count:,} × {_text(group.title)} ({class_name(group.error_class)})"
        yield "  - In " + ", ".join(
            f"{code_span(name)} ({count:,})" for name, count in row.where[:MOST_NAMED]
        )
        notes = {"Change": str(row.suspect or ""), "Root cause": group.root_cause, "Fix": group.resolution}
        yield from (f"  - {label}: {_text(words)}" for label, words in notes.items() if words)


def _outcomes(actions: Sequence[PastAction]) -> Iterator[str]:
    totals = sum((Counter(action.outcomes) for action in actions), Counter[str]())
    yield from (f"- {outcome.capitalize()}: {count:,}" for outcome, count in sorted(totals.items()))


def _timeline(lines: Sequence[details.Line]) -> Iterator[str]:
    for line in lines:
        by = f" by {code_span(line.actor)}" if line.actor else ""
        yield f"- {clock_time(line.at, seconds=True)} **{line.what}**{by} {code_span(line.text)}".rstrip()
