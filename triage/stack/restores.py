"""Keeping a restored copy of the database inert until an admin declares it the live one."""

import math
import time
from datetime import datetime

import structlog
from django.db import transaction
from django.dispatch import Signal
from django.utils import timezone

from triage.access import audit
from triage.access.roles import Actor, Role
from triage.core import sql
from triage.core.problems import Problem
from triage.stack import identity
from triage.stack.models import DatabaseIdentity

log = structlog.get_logger()

# Sent in one transaction after another, with `actor` (the admin's `Actor`) and `restored_at` (when the copy was first
# noticed). A receiver does a part of its work, and returns how many entries it has left. The transaction in which none
# has any left makes the copy live. If a receiver raises, the copy stays inert.
going_live = Signal()

EFFECT = "It collects nothing, sends nothing, notifies nobody, and refuses pushed entries."
ADVICE = "If it replaces the original, declare it the live one with `triage live`, or at /status/live/."
BEFORE_GOING_LIVE = (
    "Stop the original installation for good first. Two live ones each take a share of the dead letters, "
    "and both notify."
)
ON_GOING_LIVE = (
    "Every entry that is open or queued becomes “outcome unknown”, with a note: the original may have sent it "
    "after the backup. Resend it, mark it as sent, or skip it.",
    "Unfinished actions that send are cancelled, and the others are paused.",
    "Collecting, alerts, automatic retries and retention start. Notifications that were waiting are delivered.",
    "What the original collected after the backup is not here. If you still have it, export it there and "
    "import it here.",
)

_RECORDED = f"SELECT identity = (SELECT {identity.CURRENT}), live, since FROM stack_databaseidentity"


def is_inert() -> bool:
    return restored_at() is not None


def restored_at() -> datetime | None:
    """Return when this database was first noticed to be a copy, or None if it is the live one.

    Nothing is cached: a backup can be loaded under running processes.
    """
    recorded = sql.rows(_RECORDED)
    if [(own, live) for own, live, _ in recorded] == [(True, True)]:
        return None
    noticed: datetime | None = next((since for own, live, since in recorded if own and not live), None)
    return noticed or _record_identity()


@transaction.atomic
def _record_identity() -> datetime | None:
    """Record where the data is now. Only a database with no record at all can be found live."""
    _lock()
    current = _current_identity()
    others = DatabaseIdentity.objects.exclude(identity=current).exists()
    own = DatabaseIdentity.objects.filter(identity=current).first()
    if own is None or (own.live and others):
        own = _save(live=not (others or identity.is_unused_copy()))
    return None if own.live else own.since


def go_live(actor: Actor, reason: str = "", seconds: float = math.inf) -> int:
    """Work toward making a copy live for about so long, and return how many entries are left to mark.

    It stays inert until none are. What has been marked is kept, so a later call goes on from there.
    """
    actor.require(Role.ADMIN)
    until = time.monotonic() + seconds
    while (left := _go_live_if_ready(actor, reason)) and time.monotonic() < until:
        pass
    return left


@transaction.atomic
def _go_live_if_ready(actor: Actor, reason: str) -> int:
    sql.run("SET LOCAL statement_timeout = 0")  # The receivers may read every entry.
    _lock()
    if (noticed := restored_at()) is None:
        raise Problem("This database is the live one already.", code="already_live", status=409)
    answers = going_live.send(DatabaseIdentity, actor=actor, restored_at=noticed)
    if left := sum(int(count or 0) for _, count in answers):
        return left
    DatabaseIdentity.objects.all().delete()
    _save(live=True)
    audit.record(actor, "database.go_live", "database", reason, restored_at=noticed.isoformat())
    transaction.on_commit(lambda: log.info("database declared live", actor=actor.name))
    return 0


@transaction.atomic
def make_inert(actor: Actor, reason: str = "") -> None:
    """Mark a copy that cannot be told from its original, such as one from a disk snapshot."""
    actor.require(Role.ADMIN)
    _lock()
    if not is_inert():
        _save(live=False)
        audit.record(actor, "database.make_inert", "database", reason)


def require_live() -> None:
    """Refuse with 503, which tells a sender to keep what it has and try again."""
    if is_inert():
        raise Problem(f"This is a restored copy. {EFFECT} {ADVICE}", code="restored_copy", status=503)


def warn_if_inert() -> None:
    if noticed := restored_at():
        log.warning("restored copy is inert", since=noticed.isoformat(), detail=f"{EFFECT} {ADVICE}")


def _lock() -> None:
    sql.lock("database identity")


def _current_identity() -> str:
    return str(sql.rows(f"SELECT {identity.CURRENT}")[0][0])


def _save(*, live: bool) -> DatabaseIdentity:
    row = DatabaseIdentity(identity=_current_identity(), live=live, since=timezone.now())
    row.save()
    return row
