"""API tokens. Only their hashes are stored."""

import hashlib
import secrets
from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from triage import sql
from triage.access import audit
from triage.access.models import Token
from triage.access.roles import COMMAND_LINE, Actor, Role

PREFIX = "dlqt_"

# One round trip. The time of use is written once a minute at most, and never waits for another request.
_IDENTIFY = """
    WITH found AS (
        SELECT id, name, role FROM access_token
        WHERE digest = %s AND revoked_at IS NULL
          AND (expires_at IS NULL OR expires_at > statement_timestamp())
    ), noted AS (
        UPDATE access_token SET used_at = statement_timestamp() WHERE id = (
            SELECT id FROM access_token
            WHERE id = (SELECT id FROM found)
              AND (used_at IS NULL OR used_at < statement_timestamp() - interval '1 minute')
            FOR UPDATE SKIP LOCKED
        )
    )
    SELECT name, role FROM found
"""


def digest(secret: str) -> str:
    """A fast hash is enough for 256 random bits."""
    return hashlib.sha256(secret.encode()).hexdigest()


@transaction.atomic
def issue(name: str, role: Role, *, days: int | None = None, actor: Actor = COMMAND_LINE) -> str:
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token.objects.create(
        name=name,
        role=role,
        digest=digest(secret),
        ending=secret[-4:],
        created_by=actor.name,
        expires_at=timezone.now() + timedelta(days=days) if days else None,
    )
    audit.record(actor, "token.create", f"token:{name}", id=token.pk, role=role, days=days)
    return secret


@transaction.atomic
def revoke(token: Token, actor: Actor) -> None:
    if Token.objects.filter(pk=token.pk, revoked_at=None).update(revoked_at=timezone.now()):
        audit.record(actor, "token.revoke", f"token:{token.name}", id=token.pk)


def identify(secret: str) -> Actor | None:
    found = sql.rows(_IDENTIFY, [digest(secret)]) if secret.startswith(PREFIX) else []
    return next((Actor(f"token:{name}", Role(role)) for name, role in found), None)
