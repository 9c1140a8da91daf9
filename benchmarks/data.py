"""Varied failures: 1 KB bodies and 3 KB traces with changing ids, in 200 causes of which one is hot."""

import json
import random
import uuid
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

NOUNS = "Order Invoice Refund Parcel Basket Coupon Ledger Account Payout Address".split()  # noqa: SIM905
VERBS = "Pricer Mapper Writer Checker Router".split()  # noqa: SIM905
ERRORS = (
    (
        "java.lang.NullPointerException",
        'Cannot invoke "Currency.code()" because "currency" is null, order {n}',
    ),
    ("java.net.SocketTimeoutException", "Read timed out after {n} ms, request {id}"),
    ("java.lang.IllegalArgumentException", "Amount must be positive in order {id}"),
    ("org.postgresql.util.PSQLException", "ERROR: deadlock detected; process {n} waits for transaction {n}"),
)
CAUSES = list(product(NOUNS, VERBS, ERRORS))
ORIGIN = "orders"
WRAPPER = "org.springframework.kafka.listener.ListenerExecutionFailedException"
_LIBRARY = "".join(
    f"\tat org.springframework.kafka.listener.KafkaMessageListenerContainer$ListenerConsumer.invoke{step}"
    f"(KafkaMessageListenerContainer.java:{2000 + 37 * n})\n"
    for n, step in enumerate(f"{noun}{verb}" for noun in NOUNS[:4] for verb in VERBS[:4])
)


class Failure(NamedTuple):
    id: str
    body: bytes
    type: str
    message: str
    stack: str


def failures(count: int, seed: int | str = 0) -> Iterator[Failure]:
    chance = random.Random(seed)
    for _ in range(count):
        noun, verb, (kind, words) = CAUSES[0] if chance.random() < 0.7 else chance.choice(CAUSES)
        id_ = str(uuid.UUID(int=chance.getrandbits(128), version=4))
        message = words.format(n=chance.randrange(10**4, 10**9), id=id_)
        own = "".join(
            f"\tat com.shop.billing.{noun}{verb}.{step}({noun}{verb}.java:88)\n" for step in "abcde"
        )
        stack = f"{WRAPPER}: Listener failed\n{_LIBRARY}Caused by: {kind}: {message}\n{own}\t... 16 more\n"
        yield Failure(id_, _body(chance, id_, noun), kind, message, stack)


def _body(chance: random.Random, id_: str, noun: str) -> bytes:
    lines = [
        {
            "sku": f"SKU-{chance.randrange(5000)}",
            "name": f"{chance.choice(NOUNS)} {chance.choice(VERBS)}",
            "quantity": chance.randrange(1, 9),
            "price": chance.randrange(100, 9999) / 100,
        }
        for _ in range(10)
    ]
    customer = {"id": chance.randrange(10**6), "email": f"c{chance.randrange(10**6)}@example.com"}
    order = {"order_id": id_, "currency": None if noun == NOUNS[0] else "EUR", "customer": customer}
    return json.dumps({**order, "channel": chance.choice(["web", "app"]), "lines": lines}).encode()


def entry_line(failure: Failure, source: str, **more: str) -> bytes:
    head = json.dumps(
        {"source": source, "id": failure.id, "origin": ORIGIN, "error": _error(failure), **more}
    )
    return head[:-1].encode() + b', "body": ' + failure.body + b"}\n"


def event_line(failure: Failure, service: str, **more: str) -> bytes:
    event = {"service": service, "id": failure.id, "error": _error(failure), "release": "1.42", **more}
    return json.dumps({**event, "correlation_id": failure.id[::-1]}).encode() + b"\n"


def _error(failure: Failure) -> dict[str, str]:
    return {"type": WRAPPER, "message": "Listener failed", "stack": failure.stack}


def envelope(failure: Failure) -> bytes:
    """About 5 KB, in the shape that Sentry's Java SDK sends."""
    frames = []
    for line in reversed([line[4:] for line in failure.stack.splitlines() if line.startswith("\tat ")]):
        place, _, where = line.partition("(")
        module, _, function = place.rpartition(".")
        file, _, number = where[:-1].partition(":")
        frame = {"module": module, "function": function, "filename": file, "lineno": int(number)}
        frames.append({**frame, "in_app": module.startswith("com.shop")})
    exception = {"type": failure.type, "value": failure.message, "stacktrace": {"frames": frames}}
    event_id = failure.id.replace("-", "")
    event = {
        "event_id": event_id,
        "platform": "java",
        "release": "1.42",
        "exception": {"values": [exception]},
    }
    event |= {"contexts": {"trace": {"trace_id": event_id[::-1], "span_id": event_id[:16]}}}
    return "\n".join(map(json.dumps, [{"event_id": event_id}, {"type": "event"}, event])).encode()
