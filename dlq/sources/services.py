"""Connecting, changing and deleting sources."""

from collections.abc import Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from django.db import transaction
from django.db.models.functions import Now
from msgspec.structs import replace

from dlq import brokers, conventions, payloads
from dlq.brokers.base import Broker, BrokerError
from dlq.brokers.survey import Survey
from dlq.brokers.watching import QueueStats
from dlq.conventions import wrappers
from dlq.payloads import json_schema
from dlq.sources import backlogs, checks, connections, logins, signals
from dlq.sources.connections import broker_errors
from dlq.sources.logins import Login
from dlq.sources.models import CollectorStatus, Connection, RetryStatus, Source
from dlq.sources.settings import COLUMNS, SourceSettings
from dlq.wire.options import Option
from triage.access import audit
from triage.access.roles import Actor, Role
from triage.access.scope import Scope
from triage.alerts import messages
from triage.core import sql
from triage.core.amounts import counted
from triage.core.encryption import encrypt
from triage.core.problems import Problem

# A consumer group may be an application's, and the others decide where a requeue goes.
_REACHING_OPTIONS = ("group", "route", "origin_header")
_SENDING_UNASKED = ("address", "requeue_to", "idempotent", "retry_to")
_SWITCHING = {"collect": "take over source", "watch": "hand back source"}


def options_of(adapter: type[Broker]) -> tuple[Option, ...]:
    return (*adapter.known_options, *conventions.MAPPING_OPTIONS, *wrappers.OPTIONS, *payloads.OPTIONS)


def login_for(wanted: SourceSettings) -> Login:
    """Return the login that the settings give or name. Raises a problem that names the setting to correct."""
    if bool(wanted.url) == bool(wanted.connection):
        raise Problem("Give either a URL or the name of a connection.", field="url")
    if not wanted.connection:
        with broker_errors():
            return Login(wanted.url, logins.split(brokers.scheme_of(wanted.url), wanted.options)[0])
    connection = _connection_named(wanted.connection)
    if shared := logins.split(connection.scheme, wanted.options)[0]:
        raise Problem(f"Set {min(shared)} on the connection {connection.name}.", field="options")
    return connection.login


def _connection_named(name: str) -> Connection:
    if found := Connection.objects.filter(name=name).first():
        return found
    raise Problem(f"There is no connection called {name!r}.", field="connection")


def broker_for(wanted: SourceSettings) -> Broker:
    """Make the adapter, without asking the broker. Raises a problem that names the setting to correct."""
    login = login_for(wanted)
    with broker_errors():
        adapter = brokers.adapter(login.scheme)
        connections.refuse_unknown(wanted.options, [option.name for option in options_of(adapter)])
        if not wanted.queue and not adapter.pushed:
            raise BrokerError("Name the queue, topic or stream that holds the dead letters.", "queue")
        if wanted.mode == "watch" and adapter.pushed:
            raise Problem("A pushed source has no queue to watch.", field="mode")
        try:
            json_schema.check(wanted.options)
        except json_schema.BadSchema as error:
            raise Problem(str(error), field=json_schema.SCHEMA_OPTION.name) from None
        return login.broker(wanted.queue or "", _own_options(wanted, login))


def _own_options(wanted: SourceSettings, login: Login) -> dict[str, str]:
    return logins.split(login.scheme, wanted.options)[1]


def try_broker(actor: Actor, wanted: SourceSettings, source: Source | None = None) -> Survey | None:
    """Try the connection and, if it is new, survey the queue for `save`. Hold no lock: it can be slow."""
    require_permitted(actor, wanted, source)
    broker = broker_for(wanted)
    with broker_errors():
        if wanted.mode == "watch":
            return checks.watch_survey(broker)
        broker.check()
        if not reconnects(wanted, source):
            return None
        return replace(checks.first_survey(broker), reading=checks.reading(broker))


def reconnects(wanted: SourceSettings, source: Source | None) -> bool:
    """Say whether the mode, the login, the queue or the options differ from the stored ones."""
    login = login_for(wanted)
    if source is None or not _has_login(source, login) or (wanted.queue or "") != source.queue:
        return True
    if wanted.mode != source.mode:
        return True
    try:
        return _own_options(wanted, login) != logins.split(source.scheme, source.options)[1]
    except Problem:  # Its options went with a lost secret key.
        return True


def _has_login(source: Source, login: Login) -> bool:
    try:
        return source.login == login
    except Problem:
        return False


def moves(wanted: SourceSettings, source: Source | None) -> bool:
    """Say whether the settings may name another queue than the stored ones. A new password does not."""
    if source is None or (wanted.queue or "") != source.queue:
        return True
    return reconnects(wanted, source) and broker_for(wanted).identities().isdisjoint(source.identities)


def require_permitted(actor: Actor, wanted: SourceSettings, source: Source | None) -> None:
    """Refuse settings that the actor may not save.

    With a login that is not their team's own, a team's admin keeps to the queues that they were given.
    """
    if source:
        actor.require_in(Role.ADMIN, source.team_id)
    team_id = connections.owner_id(actor, wanted.team)
    if actor.has(Role.ADMIN):
        return
    kept = source if source and _keeps_login(wanted, source) else None
    name = wanted.connection or (kept.connection.name if kept and kept.connection else "")
    if Connection.objects.filter(name=name, team=team_id).exists():
        return
    if not (kept or wanted.connection):
        connections.require_own_identity(actor, broker_for(wanted))
    elif field := _reach_changed(wanted, kept) if kept else "connection":
        detail = (
            f"The connection is not your team's own, so an admin of the whole installation must set {field}."
        )
        raise Problem(detail, code="forbidden", status=403, field=field)


def _keeps_login(wanted: SourceSettings, source: Source) -> bool:
    if wanted.connection:
        return bool(source.connection and source.connection.name == wanted.connection)
    return _has_login(source, login_for(wanted))


def _reach_changed(wanted: SourceSettings, source: Source) -> str:
    """Return the first changed setting that names something at the broker."""
    for name in ("queue", "requeue_to", "retry_to"):
        if (getattr(wanted, name) or None) != (getattr(source, name) or None):
            return name
    changed = (
        name for name in _REACHING_OPTIONS if wanted.options.get(name, "") != source.options.get(name, "")
    )
    return next(changed, "")


def refuse_unsafe(scope: Scope, wanted: SourceSettings, source: Source | None, survey: Survey | None) -> None:
    """Refuse a queue that has a source or looks live, and a `requeue_to` that is the queue itself."""
    broker = broker_for(wanted)
    if wanted.requeue_to and broker.pushed:
        raise Problem("A pushed source's requeues always go to its URL.", field="requeue_to")
    if wanted.requeue_to and broker.is_own_queue(wanted.requeue_to):
        detail = f"{wanted.requeue_to} is this source's own queue, so requeues would come straight back."
        raise Problem(detail, field="requeue_to")
    if moves(wanted, source):
        checks.refuse_twins(source or Source(), survey or Survey(broker.identities()), scope)
    if survey and not wanted.accept_risk:
        checks.refuse_risks(survey.risks)


def save(
    actor: Actor,
    wanted: SourceSettings,
    source: Source | None = None,
    *,
    check: bool = True,
    survey: Survey | None = None,
    has_backlog: bool = True,
) -> Source:
    """Create a source, or change `source`.

    Without `check`, pass what `try_broker` returned. If nobody has asked the broker, the collector will,
    before it takes anything.
    """
    survey = try_broker(actor, wanted, source) if check else survey
    with transaction.atomic():
        sql.lock("sources")
        before = Source.objects.select_for_update(no_key=True).get(pk=source.pk) if source else None
        require_permitted(actor, wanted, before)
        broker = broker_for(wanted)
        _refuse_name(wanted.name, before)
        refuse_unsafe(actor.scope, wanted, before, survey)
        if before and not wanted.accept_move:
            _refuse_new_address(wanted, before)
        saved = copy(before) if before else Source()
        saved.team_id, left = connections.owner_id(actor, wanted.team), saved.connection_id
        switches = bool(before and before.mode != wanted.mode)
        moved = moves(wanted, before)
        if reconnected := reconnects(wanted, before):
            _note_survey(saved, broker, survey, moved)
        if switches:
            _switch_mode(saved, wanted, survey)
        _fill(saved, wanted, broker)
        _set_login(actor, saved, wanted)
        saved.save()
        connections.drop_if_unused(left)
        verb = _SWITCHING[wanted.mode] if switches else "change source" if source else "connect source"
        audit.record(
            actor,
            verb,
            f"source {saved.name}",
            "The risk is accepted." if saved.accept_risk else "",
            team_ids=[saved.team_id],
        )
        if source is None:
            CollectorStatus.objects.create(source=saved, blind_spots=survey.blind_spots if survey else "")
            RetryStatus.objects.create(source=saved)
            signals.source_created.send(Source, source=saved)
        if before:
            _tell_team(actor, before, saved)
        if not has_backlog:
            backlogs.begin(saved, QueueStats(0))
        elif moved or switches:
            (backlogs.begin if moved else backlogs.switch)(saved, survey.reading if survey else None)
        elif reconnected:
            backlogs.count_again_soon(saved)
    return Source.objects.select_related("collector", "retries", "connection", "queue_count").get(pk=saved.pk)


def _refuse_new_address(wanted: SourceSettings, source: Source) -> None:
    """Refuse to lead a source's stored entries elsewhere. Another spelling of the same queue is no move."""
    login = login_for(wanted)
    if source.is_at(login) or not broker_for(wanted).identities().isdisjoint(source.identities):
        return
    answers: list[tuple[object, Any]] = list(signals.entry_count_wanted.send(Source, source=source))
    if held := sum(count for _, count in answers):
        where = "the new URL" if login.address == source.address else login.address
        detail = (
            f"This changes the address. {source.name} holds {counted(held, 'entry', 'entries')} from {source.address}, "
            f"and their requeues would go to {where}. If the {'service' if source.pushed else 'broker'} has moved, "
            "confirm that (accept_move). Otherwise connect a new source."
        )
        raise Problem(detail, code="moves_sources", status=409, field="url")


def _tell_team(actor: Actor, before: Source, now: Source) -> None:
    """Tell a team that it has lost a source, or of a change that could get round its need for approval."""
    if not (team := before.team):
        return
    changed = [name for name in _SENDING_UNASKED if getattr(before, name) != getattr(now, name)]
    if now.team_id != team.pk:
        audit.record(actor, "change source", f"source {now.name}", f"It left {team}.", team_ids=[team.pk])
        text = f"{team} no longer sees it, is paged for it, or approves its actions."
        messages.send(team.pk, f"took {now.name} from {team}", text, "/sources/", by=actor.name)
    elif changed and (team.approve_changes or team.approval_over is not None):
        title = f"changed {', '.join(changed)} of {now.name}"
        text = "This decides where its entries are sent, or that they are retried without approval."
        messages.send(team.pk, title, text, f"/sources/{now.name}/", by=actor.name)


def _note_survey(source: Source, broker: Broker, survey: Survey | None, moved: bool) -> None:
    if survey:
        source.identities, source.surveyed = sorted(survey.identities | survey.likely_identities), True
    elif moved:
        source.identities, source.surveyed = sorted(broker.identities()), False
    CollectorStatus.objects.filter(source=source.pk or 0).update(
        loss_warning="", blind_spots=survey.blind_spots if survey else "", survey_at=Now()
    )


def _switch_mode(source: Source, wanted: SourceSettings, survey: Survey | None) -> None:
    """Start afresh in the other mode. A take-over that nobody has checked is checked by its collector."""
    source.paused, source.pause_reason = False, ""
    source.surveyed = bool(survey) and wanted.mode == "collect"
    CollectorStatus.objects.filter(source=source).update(reported_at=Now(), problem="", backlog=0)


def _fill(source: Source, wanted: SourceSettings, broker: Broker) -> None:
    if source.watch_seconds != wanted.watch_seconds:
        source.bounce_seconds = 0  # a person's new figure replaces what was learnt
    for name in COLUMNS:
        value = getattr(wanted, name)
        setattr(source, name, "" if value is None else value)
    source.pushed = broker.pushed


def _set_login(actor: Actor, source: Source, wanted: SourceSettings) -> None:
    """Give the source its connection. A pushed source's URL is its own, so it has none unless one is named."""
    login, by_team = login_for(wanted), not actor.has(Role.ADMIN)
    if wanted.connection:
        source.connection = _connection_named(wanted.connection)
    elif source.pushed:
        source.connection = None
    elif not (source.pk and _has_login(source, login) and (source.connection or by_team)):
        source.connection = connections.for_login(login, source.team_id if by_team else None, source)
    if source.connection and source.connection.team_id not in (None, source.team_id):
        # Or the admins of one team could send another team's requeues elsewhere.
        Connection.objects.filter(pk=source.connection.pk).update(team=None)
    own = _own_options(wanted, login)
    source.scheme, source.address = login.scheme, login.address
    source.credentials = encrypt({"options": own}) if source.connection else login.encrypted(own)


def _refuse_name(name: str, before: Source | None) -> None:
    if before and before.name != name:
        raise Problem(
            "A source cannot be renamed: senders, rules and runbooks know it by name.", field="name"
        )
    if not before and Source.objects.filter(name=name).exists():
        raise Problem(
            f"There is already a source called {name}. Choose another name.",
            code="exists",
            status=409,
            field="name",
        )


@contextmanager
def deleting(actor: Actor, source: Source, reason: str = "") -> Iterator[None]:
    """Lock a source, let the caller remove its entries or refuse, and then delete it, in one transaction."""
    actor.require_in(Role.ADMIN, source.team_id)
    with transaction.atomic():
        sql.lock("sources")
        list(Source.objects.select_for_update().filter(pk=source.pk))  # waits for `keep_from_deletion`
        yield
        audit.record(actor, "delete source", f"source {source.name}", reason, team_ids=[source.team_id])
        signals.source_deleted.send(Source, source=source)
        source.delete()
        connections.drop_if_unused(source.connection_id)


def keep_from_deletion(source: Source) -> None:
    """Hold the source's row until the transaction ends, so that entries can be added to it."""
    if not sql.run("SELECT FROM dlq_source WHERE id = %s FOR KEY SHARE", [source.pk]):
        raise Problem(f"The source {source.name} has been deleted.", code="unknown_source")
