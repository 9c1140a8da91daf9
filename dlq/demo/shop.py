"""The shop on Redis Streams: orders go in, and billing acknowledges or dead-letters each one."""

from datetime import datetime
from typing import Any

import redis
from django.conf import settings
from django.utils import timezone

from dlq.demo import billing, history, pager
from dlq.demo.night import ON_CALL, TOTAL, Night
from dlq.entries.queries import counts
from dlq.search import listing
from dlq.search.filters import Filter
from dlq.sources import queries as source_queries
from dlq.wire.message import ATTEMPT_HEADER
from triage.access.scope import EVERYTHING
from triage.diagnosis.types import Error
from triage.errors.intake.store import Incoming, store
from triage.errors.models import Group
from triage.errors.reports import Report
from triage.errors.services import registry

ORIGIN, SOURCE, CONSUMER = "orders", "orders.dlq", "billing"
CAUSES = 3
Fields = dict[bytes, bytes]


def source_settings() -> dict[str, Any]:
    url = settings.REDIS_URL.replace("unix://", "redis://", 1)
    return {"name": SOURCE, "url": url, "queue": SOURCE, "team": ON_CALL, "watch_seconds": 2}


def collected() -> int:
    """Count the shop's entries, in any state."""
    return listing.EntryList(EVERYTHING, Filter(source=SOURCE)).total().number


def causes() -> list[Group]:
    """Return the groups of the shop's unresolved entries, the largest first."""
    ids = source_queries.ids_named(EVERYTHING, [SOURCE])
    return [group for id_ in ids for group, _ in counts.top_groups(EVERYTHING, CAUSES + 1, id_)]


def night_is_diagnosed() -> bool:
    """Say whether every order is collected, and those without an error have been matched with their events."""
    return collected() >= TOTAL and len(causes()) <= CAUSES


def connect() -> Any:
    client = redis.Redis.from_url(settings.REDIS_URL, socket_timeout=10, protocol=2)
    # A stream must exist to be collected, and an empty one stays when its only entry is trimmed.
    if not client.exists(SOURCE):
        client.xadd(SOURCE, {"": ""}, maxlen=0, approximate=False)
    return client


class Shop:
    def __init__(self, client: Any, night: Night) -> None:
        self._redis, self._night = client, night
        self._service = registry.named(history.DEMO, history.SERVICE)

    def place_orders(self) -> None:
        """Place the orders that were never collected, since Redis forgets everything when it stops."""
        if self._redis.exists(ORIGIN):
            return
        both = self._redis.pipeline()
        both.xgroup_create(ORIGIN, CONSUMER, "0", mkstream=True)
        for order in () if pager.is_connected() else self._night.orders()[collected() :]:
            fields = {"key": f"ord-{order.number}", "body": order.body, "placed-at": order.at.isoformat()}
            ids = {"message-id": f"msg-{order.number}", "correlation-id": f"checkout-{order.number}"}
            both.xadd(ORIGIN, fields | ids)
        both.execute()

    def consume(self, most: int = 1_000) -> int:
        """Handle and count one batch: what an earlier process left unacknowledged, or else new orders."""
        batch = self._read("0", most) or self._read(">", most)
        if not batch:
            return 0
        both, events = self._redis.pipeline(), []
        for _, fields in batch:
            at = _clock(fields)
            if not (error := self._try(fields, at)):
                continue
            reason = {"original-stream": ORIGIN, "failed-at": at.isoformat()}
            if _goes_to_old_worker(fields):
                events.append(Report(error, occurred_at=at, message_id=fields[b"message-id"].decode()))
            else:
                reason |= {
                    "error-type": error.type,
                    "error-message": error.message,
                    "error-stack": error.stack,
                }
            both.xadd(SOURCE, fields | {name.encode(): value.encode() for name, value in reason.items()})
        store([Incoming(self._service, report) for report in events])
        both.xack(ORIGIN, CONSUMER, *(position for position, _ in batch))
        both.execute()
        return len(batch)

    def _read(self, after: str, most: int) -> list[tuple[bytes, Fields]]:
        answer = self._redis.xreadgroup(CONSUMER, "billing-1", {ORIGIN: after}, count=most, block=500)
        return list(answer[0][1]) if answer else []

    def _try(self, fields: Fields, at: datetime) -> Error | None:
        """Return why the order failed, if it did."""
        down_from, down_until = self._night.outage
        failure = billing.handle(
            fields.get(b"body", b""), billing.Database(up=not down_from <= at <= down_until)
        )
        return Error(*failure) if failure else None


def _goes_to_old_worker(fields: Fields) -> bool:
    """One of the app's three workers puts no error on its dead letters, and only reports it as an event."""
    is_first_try = ATTEMPT_HEADER.encode() not in fields
    return is_first_try and b'"app"' in fields.get(b"body", b"") and int(fields[b"key"][4:]) % 3 == 0


def _clock(fields: Fields) -> datetime:
    """Return the time of a try: a first one happens when its order was placed, and a requeue now."""
    if ATTEMPT_HEADER.encode() in fields or b"placed-at" not in fields:
        return timezone.now()
    return datetime.fromisoformat(fields[b"placed-at"].decode())
