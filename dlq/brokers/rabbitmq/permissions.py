"""Checking RabbitMQ's permissions. A user cannot read its own, so each is tried with a request that can do nothing.

RabbitMQ checks access before it looks at a request's arguments, and its refusal names what was missing.
"""

import re
import shlex
import time
import uuid
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

from pika import spec

from dlq.brokers.base import BrokerError
from dlq.brokers.permissions import Permission, Permissions, Unknown
from dlq.brokers.rabbitmq import routes
from dlq.brokers.rabbitmq.bindings import Bindings
from dlq.brokers.rabbitmq.connection import ACCESS_REFUSED, AmqpConnection, Closed
from dlq.brokers.rabbitmq.endpoint import Endpoint
from dlq.brokers.rabbitmq.management import Management, NotAllowed
from dlq.wire.amqp import REQUEUE_EXCHANGE

_DEFAULT_EXCHANGE = "amq.default"
_BINDINGS_KEPT_SECONDS = 10
_LONGEST_PATTERN = 26_000  # compiled, an expression may have 64 KiB
_ACTIONS = ("configure", "write", "read")  # in the order of set_permissions
# These releases want the configure permission just to count a queue.
_CONFIGURE_TO_LOOK = ("4.2.6", "4.3.0")
_REFUSED = re.compile(r"(configure|write|read) access to")
_SPECIAL = re.compile(r"[\\^$.|?*+()\[\]{}]")


class RabbitPermissions(Permissions):
    grant_replaces = True

    def __init__(self, endpoint: Endpoint, management: Management | None, queue: str, route: str) -> None:
        self._endpoint, self._management, self._queue, self._route = endpoint, management, queue, route
        self._wire: AmqpConnection | None = None

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        found = [Permission("watch", "read", "queue", self._queue)]
        if self._management:
            found.append(Permission("watch", "management", "tag", self._endpoint.user))
        found.append(Permission("collect", "read", "queue", self._queue))
        for queue in destinations:
            found += self._to_send(queue, "")
        return found + self._to_send(self._queue, "giving entries back") if destinations else found

    def holds(self, permission: Permission) -> bool | Unknown:
        if permission.kind == "tag":
            return self._has_tag()
        if not 0 < len(permission.name.encode()) <= 255:
            return Unknown("RabbitMQ allows no such name.")
        self._wire = self._wire or self._endpoint.open()
        try:
            self._wire.call(_harmless_request(permission))
        except Closed as refusal:
            if refusal.code == ACCESS_REFUSED and (missing := _REFUSED.search(refusal.text)):
                if missing[1] == permission.action:
                    return False
                if missing[1] == "write":  # It is checked before read.
                    return Unknown("This cannot be checked until “write” is granted.")
        return True

    def grant(self, permissions: Sequence[Permission]) -> str:
        names = {action: {each.name for each in permissions if each.action == action} for action in _ACTIONS}
        if self._wire and self._wire.version in _CONFIGURE_TO_LOOK:
            names["configure"] |= {each.name for each in permissions if each.kind == "queue"}
        user, patterns = self._endpoint.user, list(map(_pattern, names.values()))
        if max(map(len, patterns)) > _LONGEST_PATTERN:
            return "# These are too many queues for RabbitMQ to take by name. Grant them by a prefix or a suffix."
        commands = [["set_permissions", "-p", self._endpoint.vhost, user, *patterns]]
        if any(each.kind == "tag" for each in permissions) and not (self._wire and self._has_tag() is True):
            commands.append(["set_user_tags", user, "management"])
        return "\n".join(shlex.join(["rabbitmqctl", *command]) for command in commands)

    def advice(self) -> str:
        return (
            "Run this on a RabbitMQ node. It replaces the user's tags and its permissions in this virtual host, so it "
            "covers every source with this login. Do not run it for a user that anything else logs in as."
        )

    def close(self) -> None:
        if self._wire:
            self._wire.close()

    def _to_send(self, queue: str, use: str) -> list[Permission]:
        if self._route == routes.OWN:
            exchange = routes.own_exchange(queue)
            own = [Permission("requeue", action, "exchange", exchange, use) for action in _ACTIONS]
            direct = "Celery tasks that came by the default exchange"
            celery = [Permission("requeue", "write", "exchange", _DEFAULT_EXCHANGE, direct)]
            return [
                *own,
                Permission("requeue", "write", "queue", queue, use),
                *celery * self._is_celery(queue),
            ]
        exchanges = {_DEFAULT_EXCHANGE, *(self._bound_to(queue) if self._route == routes.ORIGINAL else ())}
        return [Permission("requeue", "write", "exchange", name, use) for name in sorted(exchanges)]

    def _is_celery(self, queue: str) -> bool:
        """Guess from the names. Write on the default exchange reaches every queue, so it is not asked for idly."""
        return queue != self._queue and (
            "celery" in f"{queue} {self._queue}" or queue in self._bound_to(queue, "direct")
        )

    def _bound_to(self, queue: str, kind: str = "") -> set[str]:
        """Return the exchanges that are bound to a queue, or those of one type."""
        endpoint = self._endpoint
        kept = _remembered(
            endpoint.place, endpoint.vhost, endpoint.user, time.monotonic() // _BINDINGS_KEPT_SECONDS
        )
        if self._management and not kept:
            kept.append(Bindings([], []))  # An API that does not answer is waited for once.
            try:
                kept[0] = self._management.all_bindings()
            except NotAllowed:
                kept.clear()  # The tag may be granted in a moment.
            except BrokerError:
                pass
        return {
            name for each in kept for name in each.sources(("queue", queue)) if kind in ("", each.kind(name))
        }

    def _has_tag(self) -> bool | Unknown:
        try:
            if self._management:
                self._management.list_all("exchanges", "name", disable_stats="true")
        except NotAllowed:
            return False
        except BrokerError as error:
            return Unknown(str(error))
        return True


@lru_cache(maxsize=4)
def _remembered(*login_and_time: object) -> list[Bindings]:
    """Keep a virtual host's bindings for a moment, since a grant asks about every source of the login."""
    return []


def _harmless_request(permission: Permission) -> Any:
    """Return a request that needs the permission, and is either invalid or removes a binding that does not exist."""
    name, unused = permission.name, f"dlq-triage-check-{uuid.uuid4()}"
    if permission.action == "configure":
        return spec.Exchange.Declare(exchange=name, type="fanout", arguments={"alternate-exchange": 0})
    if permission.kind == "queue" and permission.action == "read":
        return spec.Basic.Consume(queue=name, arguments={"x-priority": "not a number"})
    # Write is checked on the destination, and then read on the source.
    source = name if permission.action == "read" else unused
    if permission.kind == "queue":
        return spec.Queue.Unbind(queue=name, exchange=source, routing_key=unused)
    return spec.Exchange.Unbind(destination=name, source=source, routing_key=unused)


def _pattern(names: set[str]) -> str:
    """Return the expression for these names. All our own exchanges go by their prefix, which keeps it short."""
    short = {REQUEUE_EXCHANGE if name.startswith(REQUEUE_EXCHANGE) else name for name in names}
    escaped = (_SPECIAL.sub(r"\\\g<0>", name) + ".*" * (name == REQUEUE_EXCHANGE) for name in sorted(short))
    return f"^({'|'.join(escaped)})$" if names else "^$"
