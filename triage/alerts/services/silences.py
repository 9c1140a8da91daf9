"""Starting and ending silences."""

from datetime import timedelta
from typing import Any

from django.db import transaction
from django.utils import timezone
from pydantic import Field

from triage.access import audit
from triage.access.queries import owner_for
from triage.access.roles import Actor, Role
from triage.alerts import checks, queries, store
from triage.alerts.checks import Name, Note
from triage.alerts.conditions import CONDITIONS
from triage.alerts.models import Incident, Silence, Step, override_name
from triage.core import amounts, validation
from triage.core.problems import invalid
from triage.errors import active_rules


class SilenceSettings(validation.Settings):
    """It applies to alerts that match all that it names, so one that names nothing silences every alert."""

    incident: int | None = Field(None, ge=1, lt=2**63)
    rule: Name = ""
    condition: Name = ""
    source: Name = ""
    service: Name = ""
    team: Name = Field("", description="Only this team's alerts. A member's silence never holds for more.")
    minutes: float = Field(gt=0, le=30 * 24 * 60)
    reason: Note = Field(min_length=1)


def parse(values: dict[str, Any]) -> SilenceSettings:
    return validation.parse(SilenceSettings, values)


@transaction.atomic
def start(actor: Actor, wanted: SilenceSettings) -> Silence:
    actor.require_somewhere(Role.OPERATOR)
    store.lock()
    checks.subject(actor.scope, wanted.source, wanted.service)
    checks.one_of("rule", wanted.rule, _rule_names(actor, wanted.rule))
    checks.one_of("condition", wanted.condition, CONDITIONS)
    incident = _open_incident(actor, wanted.incident) if wanted.incident else None
    team_id, now = _team_of(actor, wanted, incident), timezone.now()
    silence = Silence.objects.create(
        **wanted.model_dump(exclude={"incident", "team", "minutes", "reason"}),
        incident=incident,
        team_id=team_id,
        reason=active_rules.masker().text(wanted.reason),
        actor=actor.name,
        created_at=now,
        until=now + timedelta(minutes=wanted.minutes),
    )
    if incident:
        words = f"Until {amounts.clock_time(silence.until, year=True)}. {silence.reason}"
        Step.objects.create(incident=incident, kind=Step.Kind.SILENCED, actor=actor.name, text=words)
    audit.record(
        actor,
        "silence",
        f"silence {silence.pk}",
        silence.reason,
        team_ids=[team_id],
        of=str(silence),
        minutes=wanted.minutes,
    )
    return silence


@transaction.atomic
def end(actor: Actor, silence: Silence) -> None:
    """What it held back is sent in the next round, if that is still firing."""
    team_id = silence.team_id or queries.owner_of((silence.source, silence.service))
    actor.require_in(Role.OPERATOR, team_id)
    if silence.active:
        silence.until = timezone.now()
        silence.save(update_fields=["until"])
        audit.record(actor, "end silence", f"silence {silence.pk}", team_ids=[team_id])


def _team_of(actor: Actor, wanted: SilenceSettings, incident: Incident | None) -> int | None:
    """Return the team whose alerts a silence is for: the owner of what it names, or else the one that is chosen."""
    chosen = owner_for(actor, Role.OPERATOR, wanted.team) if wanted.team else None
    if not (incident or wanted.source or wanted.service):
        chosen = chosen or owner_for(actor, Role.OPERATOR, None)
        return chosen.pk if chosen else None
    team_id = incident.team_id if incident else queries.owner_of((wanted.source, wanted.service))
    actor.require_in(Role.OPERATOR, team_id)
    if chosen and chosen.pk != team_id:
        raise invalid("team", f"{chosen} does not own what this silence names.")
    return team_id


def _rule_names(actor: Actor, wanted: str) -> list[str]:
    """The rules' own names and, for one such as "orders: depth", the names that a default rule's alerts carry."""
    names = list(queries.rules(actor.scope).values_list("name", flat=True))
    if condition := CONDITIONS.get(wanted.rpartition(": ")[2]):
        subjects = queries.subjects(actor.scope)
        names += [
            override_name(condition.name, name, "")
            for name in subjects["source"]
            if "source" in condition.scopes
        ]
        names += [
            override_name(condition.name, "", name)
            for name in subjects["service"]
            if "service" in condition.scopes
        ]
    return names


def _open_incident(actor: Actor, incident_id: int) -> Incident:
    if not (incident := queries.incidents(actor.scope).filter(pk=incident_id, ended_at=None).first()):
        raise invalid("incident", f"there is no open incident {incident_id}.")
    return incident
