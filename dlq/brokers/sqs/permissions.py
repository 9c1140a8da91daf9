"""Checking IAM permissions for SQS. It has no dry run, so only the calls that read settings can be tried."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cache

from dlq.brokers import aws
from dlq.brokers.base import BrokerError
from dlq.brokers.permissions import Permission, Permissions, Purpose, Unknown
from dlq.brokers.sqs.client import Client, NotAllowed
from dlq.brokers.sqs.monitor import queue_name

_LOOK = "GetQueueUrl GetQueueAttributes"
_BY_USE = Unknown(
    "This cannot be checked without taking or sending a message. IAM's policy simulator can test it."
)


class SQSPermissions(Permissions):
    def __init__(self, client: Client, queue: str) -> None:
        self._client, self._queue = client, queue
        self._account = client.account or client.login.account or "*"
        self._attributes = cache(lambda: client.attributes(client.queue_url(queue)))

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        attributes: dict[str, str] = {}
        with suppress(BrokerError):
            attributes = self._attributes()
            self._account = attributes["QueueArn"].split(":")[4]
        found = self._each("watch", _LOOK, self._queue)
        found += self._each(
            "watch",
            "ListDeadLetterSourceQueues",
            self._queue,
            "finding the origin of messages that do not name it",
        )
        found += self._each("collect", "ReceiveMessage DeleteMessage ChangeMessageVisibility", self._queue)
        for queue in destinations:
            found += self._each("requeue", f"{_LOOK} SendMessage", queue)
        found += self._each("requeue", "SendMessage", self._queue, "giving entries back") * bool(destinations)
        if key := attributes.get("KmsMasterKeyId", "").removeprefix("alias/aws/sqs"):
            arn = key if ":key/" in key else self._arn("kms", f"key/{'*' if 'alias/' in key else key}")
            found.append(Permission("collect", "kms:Decrypt", "key", arn))
            found += [Permission("requeue", "kms:GenerateDataKey", "key", arn)] * bool(destinations)
        return found

    def holds(self, permission: Permission) -> bool | Unknown:
        action = permission.action.removeprefix("sqs:")
        if action not in (*_LOOK.split(), "ListDeadLetterSourceQueues"):
            return _BY_USE
        url = ""
        try:
            url = self._client.queue_url(queue_name(permission.name))
            if action == "GetQueueAttributes":
                self._client.attributes(url)
            elif action != "GetQueueUrl":
                self._client.call("list_dead_letter_source_queues", QueueUrl=url)
        except BrokerError as error:
            if error.field != "queue":
                raise
            if not url and action != "GetQueueUrl":
                return Unknown("This cannot be checked until sqs:GetQueueUrl is granted.")
            return False if isinstance(error, NotAllowed) else Unknown(str(error))
        return True

    def grant(self, permissions: Sequence[Permission]) -> str:
        return aws.policy((each.action, each.name) for each in permissions)

    def advice(self) -> str:
        return f"Attach this policy to {self._client.login.principal}."

    def _each(self, purpose: Purpose, actions: str, queue: str, use: str = "") -> list[Permission]:
        arn = self._arn("sqs", aws.literal(queue_name(queue)))
        return [Permission(purpose, f"sqs:{action}", "queue", arn, use) for action in actions.split()]

    def _arn(self, service: str, resource: str) -> str:
        return aws.arn(service, self._client.region, self._account, resource)
