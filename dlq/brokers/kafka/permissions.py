"""Checking Kafka's ACLs, which it reports for each topic and group that a client describes."""

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, cached_property

from dlq.brokers import aws
from dlq.brokers.base import BrokerError
from dlq.brokers.kafka.cluster import Cluster
from dlq.brokers.kafka.settings import TOPIC_NAME, Settings
from dlq.brokers.permissions import Permission, Permissions, Purpose, Unknown

_EVERY_GROUP = "*"
_OPERATIONS = {
    "Describe": "DESCRIBE",
    "DescribeConfigs": "DESCRIBE_CONFIGS",
    "Read": "READ",
    "Write": "WRITE",
}
_IAM_ACTIONS = {
    ("topic", "Describe"): ("DescribeTopic",),
    ("topic", "DescribeConfigs"): ("DescribeTopicDynamicConfiguration",),
    ("topic", "Read"): ("DescribeTopic", "ReadData"),
    ("topic", "Write"): ("DescribeTopic", "WriteData"),
    ("group", "Describe"): ("DescribeGroup",),
    ("group", "Read"): ("DescribeGroup", "AlterGroup"),
}


class KafkaPermissions(Permissions):
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._allowed = cache(lambda kind, name: self._cluster.allowed_operations(kind, name))

    @cached_property
    def _cluster(self) -> Cluster:
        cluster = Cluster(self._settings)
        cluster.topics()
        return cluster

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        own, group = self._own_topics(), [self._settings.group]
        origins = [topic for topic in destinations if TOPIC_NAME.fullmatch(topic)]
        return [
            *_each("watch", "Read", "topic", own),
            *_each("watch", "DescribeConfigs", "topic", own, "the warning before retention deletes records"),
            *_each("collect", "Read", "group", group),
            *_each("requeue", "Write", "topic", origins),
            *_each("requeue", "DescribeConfigs", "topic", origins),
            *_each("requeue", "Describe", "group", [_EVERY_GROUP] * bool(origins)),
            *_each(
                "requeue",
                "Read",
                "topic",
                origins,
                "finding out whether a send with an unknown outcome arrived, and requeueing to compacted topics",
            ),
        ]

    def holds(self, permission: Permission) -> bool | Unknown:
        if "*" in permission.name and permission.kind == "topic":
            return Unknown("No topic that this user may see matches the pattern.")
        allowed = self._allowed(permission.kind, permission.name)
        if allowed is None:
            return Unknown(
                f"The {permission.kind} does not exist, or the cluster does not report permissions."
            )
        return _OPERATIONS[permission.action] in allowed

    def grant(self, permissions: Sequence[Permission]) -> str:
        if self._settings.msk:
            return self._policy(permissions)
        operations: defaultdict[tuple[str, str], dict[str, None]] = defaultdict(dict)
        for each in permissions:
            operations[each.kind, each.name][each.action] = None
        return "\n".join(self._command(*resource, list(actions)) for resource, actions in operations.items())

    def advice(self) -> str:
        if msk := self._settings.msk:
            return f"Attach this policy to {msk.login.principal}. To narrow it, put the cluster's name and id for */*."
        token = " Kafka knows the client by its token's sub claim, which need not be the client id."
        return (
            "Run these as an administrator of the cluster, adding --command-config if it needs a login."
            + token * self._settings.oidc
        )

    def _own_topics(self) -> list[str]:
        """Return the source's topics. An ACL can name a prefix, but no other kind of pattern."""
        queue = self._settings.queue
        if not self._settings.matches or (queue.endswith("*") and TOPIC_NAME.fullmatch(queue[:-1])):
            return [queue]
        with suppress(BrokerError):
            if topics := sorted(self._cluster.dead_letter_topics()):
                return topics
        return ["TOPIC"]

    def _command(self, kind: str, name: str, actions: list[str]) -> str:
        words = ["kafka-acls.sh", "--bootstrap-server", self._settings.addresses, "--add"]
        words += ["--allow-principal", f"User:{self._settings.user}"]
        words += [word for action in actions for word in ("--operation", action)]
        if kind == "topic" and name.endswith("*"):
            return shlex.join([*words, "--topic", name[:-1], "--resource-pattern-type", "prefixed"])
        return shlex.join([*words, f"--{kind}", name])

    def _policy(self, permissions: Sequence[Permission]) -> str:
        msk = self._settings.msk
        assert msk

        def allow(actions: Sequence[str], resource: str) -> list[tuple[str, str]]:
            arn = aws.arn("kafka", msk.region, msk.login.account or "*", resource)
            return [(f"kafka-cluster:{action}", arn) for action in actions]

        writes = any(each.action == "Write" for each in permissions)
        allowed = allow(["Connect", *["WriteDataIdempotently"] * writes], "cluster/*/*")
        for each in permissions:
            allowed += allow(_IAM_ACTIONS[each.kind, each.action], f"{each.kind}/*/*/{each.name}")
        return aws.policy(allowed)


def _each(purpose: Purpose, action: str, kind: str, names: Sequence[str], use: str = "") -> list[Permission]:
    return [Permission(purpose, action, kind, name, use) for name in names]
