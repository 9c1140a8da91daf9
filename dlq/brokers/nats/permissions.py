"""Checking a NATS user's permissions, which are the subjects that it may publish and subscribe to."""

import json
from collections.abc import Sequence
from contextlib import suppress

from dlq.brokers.base import BrokerError
from dlq.brokers.nats import api
from dlq.brokers.nats.advisories import CONSUMER, captured_streams
from dlq.brokers.nats.api import API
from dlq.brokers.nats.link import Link, NotAllowed, Request
from dlq.brokers.permissions import Permission, Permissions, Purpose, Unknown

_BY_USE = Unknown("This cannot be checked without publishing a message, which the stream would store.")


class NATSPermissions(Permissions):
    grant_replaces = True

    def __init__(self, link: Link, stream: str) -> None:
        self._link, self._name = link, stream

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        own, ours = self._name, f"{self._name}.{CONSUMER}"
        read = [own, *sorted(captured_streams(self._config(own)))]
        found = [Permission("watch", "subscribe", "subject", "_INBOX.>")]
        found += _publish(
            "watch", *(f"{API}.STREAM.{call}.{name}" for name in read for call in ("INFO", "MSG.GET"))
        )
        found += _publish(
            "collect", *(f"{API}.CONSUMER.{call}.{ours}" for call in ("INFO", "DURABLE.CREATE", "MSG.NEXT"))
        )
        # The second form is that of servers which put the domain and the account into the subject.
        found += _publish("collect", f"$JS.ACK.{ours}.>", f"$JS.ACK.*.*.{ours}.>")
        for name in filter(api.NAME.fullmatch, destinations):
            calls = (f"{API}.{call}.{name}" for call in ("STREAM.INFO", "STREAM.MSG.GET", "CONSUMER.LIST"))
            found += _publish("requeue", *calls, *self._config(name).subjects)
        return found

    def holds(self, permission: Permission) -> bool | Unknown:
        if permission.action == "subscribe":
            try:
                self._link.ask_all([Request(f"{API}.STREAM.INFO.{self._name}")])
            except NotAllowed:
                return not any(subject.startswith("_inbox.") for subject in self._link.denied)
            return True
        if not permission.name.startswith((f"{API}.", "$JS.ACK.")):
            return _BY_USE
        # No call acts on a malformed request, and the server checks the permission first.
        self._link.tell([Request(permission.name.replace("*", "0").replace(">", "0"), b"{")])
        return not self._link.denied

    def grant(self, permissions: Sequence[Permission]) -> str:
        allowed = {
            action: {"allow": names}
            for action in ("publish", "subscribe")
            if (names := sorted({each.name for each in permissions if each.action == action}))
        }
        return f"permissions: {json.dumps(allowed, indent=2, ensure_ascii=False)}"

    def advice(self) -> str:
        return (
            "Put this into the user's entry in the server's configuration, and reload it. Then check again: "
            "a stream's subjects show once the stream may be read."
        )

    def close(self) -> None:
        self._link.close()

    def _config(self, stream: str) -> api.StreamConfig:
        with suppress(BrokerError):
            return api.stream(self._link, stream).config
        return api.StreamConfig(stream)


def _publish(purpose: Purpose, *subjects: str) -> list[Permission]:
    return [Permission(purpose, "publish", "subject", subject) for subject in subjects]
