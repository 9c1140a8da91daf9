"""Starting an action: a row, committed with its audit record, that a worker then carries out."""

import hashlib
import json

import msgspec
from django.db import transaction
from django.db.models.functions import Now

from dlq.actions.request import ActionRequest
from dlq.actions.selecting import select
from dlq.actions.waking import wake_after_commit
from dlq.models import Action, Kind, Selection
from triage import sql
from triage.access import audit
from triage.access.roles import Actor
from triage.problems import Problem


def start(actor: Actor, request: ActionRequest, idempotency_key: str | None = None) -> Action:
    """A repeat under the same key gives the first action back."""
    request.check(actor)
    if idempotency_key and len(idempotency_key) > 200:
        raise Problem("Idempotency-Key: use at most 200 characters.", field="Idempotency-Key")
    key = sql.storable(f"{actor.name} {idempotency_key}", 400) if idempotency_key else None
    digest = hashlib.sha256(
        json.dumps(request.model_dump(), sort_keys=True, default=str).encode()
    ).hexdigest()
    if repeated := _repeated(key, digest):
        return repeated
    selection = select(request)
    with transaction.atomic():
        if key:
            sql.lock(f"idempotency {key}")
        return _repeated(key, digest) or create(
            actor, request, selection, idempotency_key=key, request_digest=digest
        )


def _repeated(key: str | None, digest: str) -> Action | None:
    action = Action.objects.filter(idempotency_key=key).first() if key else None
    if action and action.request_digest != digest:
        detail = f"This idempotency key already started action {action.pk}, with another request."
        raise Problem(detail, code="idempotency_key_reused")
    return action


def create(actor: Actor, request: ActionRequest, selection: Selection, **columns: object) -> Action:
    """Call this inside a transaction."""
    action = Action.objects.create(
        kind=request.action,
        actor=actor.name,
        note=(request.note or "").strip(),
        description=selection.description,
        selection_id=selection.pk,
        total=selection.count,
        left_out=selection.left_out,
        # Nothing consumes a paused dead-letter queue, so there is nothing to watch for.
        ramp=request.ramp and request.action != Kind.GIVE_BACK,
        rate=request.rate,
        to=selection.to,
        edit=msgspec.json.encode(request.edit.as_edit()) if request.edit else None,
        wake_at=Now(),
        woken_at=Now(),
        **columns,
    )
    details = {
        "entries": action.total,
        "selection": action.description,
        "to": action.to,
        "edited": bool(action.edit),
    }
    audit.record(actor, action.kind, f"action {action.pk}", action.note, **details)
    wake_after_commit(action.pk)
    return action
