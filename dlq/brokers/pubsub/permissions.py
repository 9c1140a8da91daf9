"""Checking IAM permissions for Pub/Sub, which tells them without their being used."""

import shlex
from collections.abc import Sequence
from contextlib import suppress

from google.api_core import exceptions

from dlq.brokers.base import BrokerError
from dlq.brokers.permissions import Permission, Permissions, Purpose, Unknown
from dlq.brokers.pubsub import metrics
from dlq.brokers.pubsub.client import ONCE, Client, NotAllowed

_GET, _CONSUME = "pubsub.subscriptions.get", "pubsub.subscriptions.consume"
_LIST, _PUBLISH, _COUNT = "pubsub.topics.get", "pubsub.topics.publish", "monitoring.timeSeries.list"
_ROLES = {
    _GET: "pubsub.viewer",
    _LIST: "pubsub.viewer",
    _CONSUME: "pubsub.subscriber",
    _PUBLISH: "pubsub.publisher",
    _COUNT: "monitoring.viewer",
}


class PubSubPermissions(Permissions):
    def __init__(self, client: Client, path: str) -> None:
        self._client, self._path = client, path

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        found = [
            _permission("watch", _GET, self._path),
            _permission("watch", _COUNT, _project(self._path)),
            _permission("watch", _CONSUME, self._path, "samples of the messages"),
            _permission("collect", _CONSUME, self._path),
        ]
        for destination in destinations:
            # A subscription's topic shows only once the subscription may be read.
            with suppress(BrokerError):
                path = self._client.settings.path(destination)
                found.append(_permission("requeue", _GET, path))
                found.append(
                    _permission(
                        "requeue", _COUNT, _project(path), "seeing that requeued messages are consumed"
                    )
                )
                topic = self._client.subscription(path).topic
                found.append(_permission("requeue", _PUBLISH, topic))
                found.append(
                    _permission(
                        "requeue",
                        _LIST,
                        topic,
                        "warnings about the topic's other subscriptions and its transforms",
                    )
                )
        if destinations:
            with suppress(BrokerError):
                found.append(
                    _permission(
                        "requeue",
                        _PUBLISH,
                        self._client.subscription(self._path).topic,
                        "giving entries back",
                    )
                )
        return list(dict.fromkeys(found))

    def holds(self, permission: Permission) -> bool | Unknown:
        try:
            return self._may_count(permission.name) if permission.action == _COUNT else self._test(permission)
        except NotAllowed:
            return False
        except BrokerError as error:
            if error.field not in ("queue", "mode"):
                raise
            return Unknown(str(error))

    def grant(self, permissions: Sequence[Permission]) -> str:
        key = self._client.settings.key
        member = f"serviceAccount:{key.service_account_email if key else 'THIS_SERVERS_ACCOUNT'}"
        lines = (
            shlex.join([*_command(each), f"--member={member}", f"--role=roles/{_ROLES[each.action]}"])
            for each in permissions
        )
        return "\n".join(dict.fromkeys(lines))

    def advice(self) -> str:
        return "Run these as the project's admin, then check again: a topic shows once its subscription may be read."

    def close(self) -> None:
        self._client.close()

    def _may_count(self, project: str) -> bool:
        path = f"{project}/subscriptions/{self._path.rpartition('/')[2]}"
        metrics.latest(self._client.settings, metrics.UNACKNOWLEDGED, path)
        return True

    def _test(self, permission: Permission) -> bool | Unknown:
        request = {"resource": permission.name, "permissions": [permission.action]}
        with self._client.asking(permission.name):
            try:
                return bool(self._client.subscriber.test_iam_permissions(request, **ONCE).permissions)
            except exceptions.MethodNotImplemented:
                return Unknown("This endpoint cannot check permissions. It may be an emulator.")


def _permission(purpose: Purpose, action: str, path: str, use: str = "") -> Permission:
    return Permission(purpose, action, path.split("/")[-2].removesuffix("s"), path, use)


def _project(path: str) -> str:
    return "/".join(path.split("/")[:2])


def _command(permission: Permission) -> list[str]:
    if permission.kind == "project":
        return ["gcloud", "projects", "add-iam-policy-binding", permission.name.removeprefix("projects/")]
    return ["gcloud", "pubsub", f"{permission.kind}s", "add-iam-policy-binding", permission.name]
