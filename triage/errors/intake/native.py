"""Events in our own JSON, whose error may also be an RFC 9457 problem."""

from datetime import datetime
from functools import cache
from typing import Annotated, Any

import msgspec
from django.http import HttpRequest
from msgspec import Meta, Raw, Struct

from triage import batches
from triage.access.roles import Actor
from triage.diagnosis.types import Error, ErrorClass
from triage.errors import reports, services
from triage.errors.intake import attributes
from triage.errors.intake.sentry import MOST_EVENT_BYTES
from triage.errors.intake.store import Incoming, digest_of, store
from triage.errors.reports import Report
from triage.problems import Problem, invalid

Name = Annotated[str, Meta(max_length=reports.ID_CHARACTERS)] | None
Id = Name | int


class ErrorIn(Struct, gc=False):
    """`type`, `message` and `stack`; or a problem's `type`, `title`, `status`, `detail` and `instance`."""

    message: str | None = None
    stack: str | None = None
    # RFC 9457 has members of the wrong type ignored.
    type: Any = None
    title: Any = None
    status: Any = None
    detail: Any = None
    instance: Any = None
    code: Any = None
    correlation_id: Any = None


class EventIn(Struct, forbid_unknown_fields=True, gc=False):
    service: Name = None
    id: Id = None
    error: ErrorIn | str | None = None
    error_class: ErrorClass | None = msgspec.field(default=None, name="class")
    code: Id = None
    dependency: Name = None
    fingerprint: list[str] | str | None = None
    reference: Id = None
    correlation_id: Id = None
    causation_id: Id = None
    trace_id: Name = None
    message_id: Id = None
    release: Name = None
    environment: Name = None
    occurred_at: datetime | None = None
    saga: Name = None
    step: Name = None
    compensation: bool = False
    context: Raw = msgspec.field(default_factory=Raw)


_DECODER = msgspec.json.Decoder(EventIn)


def receive(actor: Actor, request: HttpRequest) -> tuple[int, int]:
    """Store every event of the request or none, and say how many were new and how many were repeats."""
    with batches.read(request, _DECODER) as items:
        own, checked = services.own_name(actor), []
        permitted = cache(lambda name: services.permitted(actor, name))
        try:
            for item in items:
                checked.append((permitted(item.service or own or ""), *_report(item)))
        except Problem as problem:
            raise batches.bad_item(
                len(checked), problem.detail, code=problem.code, status=problem.status
            ) from None
        named = cache(lambda name: services.named(actor, name))
        stored = store([Incoming(named(name), report, digest) for name, report, digest in checked])
    return stored, len(items) - stored


def _report(item: EventIn) -> tuple[Report, int]:
    sent = ErrorIn(item.error) if isinstance(item.error, str) else item.error
    if sent is None and not (item.saga and item.step):
        raise invalid("error", "this is required, unless `saga` and `step` report a step that went well.")
    report = Report(
        _error(item, sent) if sent else None,
        id=attributes.text(item.id),
        occurred_at=attributes.moment(item.occurred_at),
        release=item.release or "",
        environment=item.environment or "",
        reference=attributes.text(item.reference) or _string(sent and sent.instance),
        message_id=attributes.text(item.message_id),
        correlation_id=attributes.text(item.correlation_id) or _string(sent and sent.correlation_id),
        causation_id=attributes.text(item.causation_id),
        trace_id=attributes.trace_id(item.trace_id) if item.trace_id else "",
        saga=item.saga or "",
        step=item.step or "",
        compensation=item.compensation,
        details=bytes(item.context),
    )
    encoded = reports.encode(report)
    if len(encoded) > MOST_EVENT_BYTES:
        raise Problem("An event may hold at most 4 MiB.", code="too_large", status=413)
    return report, digest_of(encoded) if report.id else 0


def _error(item: EventIn, sent: ErrorIn) -> Error:
    kind, message = _string(sent.type), sent.message or ""
    code = attributes.text(item.code if item.code is not None else sent.code)
    status = attributes.http_status(sent.status) if sent.status else None
    stated = (item.fingerprint,) if isinstance(item.fingerprint, str) else tuple(item.fingerprint or ())
    if not (message or sent.stack) and (sent.title or sent.detail or status):
        kind = "" if kind == "about:blank" else kind
        message = ": ".join(filter(None, (_string(sent.title), _string(sent.detail))))
        if kind and not stated:  # a problem is named by its type; its detail is for people
            stated = ("problem", kind, str(status), code, item.error_class or "", item.dependency or "")
    if not (kind or message or sent.stack or status or code):
        raise invalid("error", "give its `type`, `message` or `stack`.")
    stated_class = item.error_class.value if item.error_class else ""
    return Error(
        kind, message, sent.stack or "", (), code, status, item.dependency or "", stated_class, stated
    )


def _string(value: Any) -> str:
    return value if isinstance(value, str) else ""
