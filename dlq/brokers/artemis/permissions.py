"""Checking a login's permissions in Artemis, by attaching links that take and send nothing."""

from collections.abc import Sequence
from contextlib import closing, suppress
from xml.sax.saxutils import quoteattr

from dlq.brokers.artemis.link import Endpoint, NotAllowed
from dlq.brokers.artemis.management import ADDRESS, OPERATIONS, Management
from dlq.brokers.artemis.sender import capability_of
from dlq.brokers.base import BrokerError
from dlq.brokers.permissions import Permission, Permissions, Unknown

ROLE = "dlq-triage"
_MANAGE = Permission("watch", "manage", "address", ADDRESS)
# A temporary queue is named by a UUID, which is one word.
_FOR_ANSWERS = (
    "createAddress",
    "deleteAddress",
    "createNonDurableQueue",
    "deleteNonDurableQueue",
    "consume",
    "send",
)


class RolePermissions(Permissions):
    def __init__(self, endpoint: Endpoint, queue: str) -> None:
        self._endpoint, self._queue = endpoint, queue

    def needed(self, destinations: Sequence[str]) -> list[Permission]:
        found = [
            _MANAGE,
            Permission("watch", "browse", "queue", self._queue),
            Permission("collect", "consume", "queue", self._queue),
        ]
        for name in destinations:
            found.append(Permission("requeue", "send", "queue", name))
            found.append(
                Permission(
                    "requeue",
                    "browse",
                    "queue",
                    name,
                    "finding out whether a send with an unknown outcome arrived",
                )
            )
        giving_back = Permission("requeue", "send", "queue", self._queue, "giving entries back")
        return found + [giving_back] * bool(destinations)

    def holds(self, permission: Permission) -> bool | Unknown:
        asked = False
        try:
            with closing(Management(self._endpoint)) as management:
                management.node_id()
                management.settings(management.queue(self._queue).address)
                asked = True
                return permission == _MANAGE or _try(management, permission)
        except NotAllowed:
            return (
                False
                if asked or permission == _MANAGE
                else Unknown("This cannot be checked until “manage” is granted.")
            )
        except BrokerError as error:
            if error.field != "queue":
                raise
            return Unknown(str(error))

    def grant(self, permissions: Sequence[Permission]) -> str:
        actions: dict[str, dict[str, None]] = {}
        addresses = self._addresses({each.name for each in permissions if each != _MANAGE})
        for each in permissions:
            actions.setdefault(addresses.get(each.name, each.name), {})[each.action] = None
            if each.action == "browse":
                actions[f"mops.queue.{each.name.rpartition('::')[2]}.countMessages"] = {"view": None}
        if _MANAGE in permissions:
            actions[ADDRESS]["send"] = None
            # With management-message-rbac, the broker checks each operation as if it were an address.
            actions |= {f"mops.broker.{operation}": {"view": None} for operation in OPERATIONS}
            actions["answers.#"] = dict.fromkeys(_FOR_ANSWERS)
        return "\n".join(
            f"<security-setting match={quoteattr(address)}>\n"
            + "".join(f'  <permission type="{action}" roles="{ROLE}"/>\n' for action in granted)
            + "</security-setting>"
            for address, granted in actions.items()
        )

    def advice(self) -> str:
        return (
            f"Give {self._endpoint.user or 'the login'} the role {ROLE}, and merge these into broker.xml, with "
            "<temporary-queue-namespace>answers</temporary-queue-namespace>. A setting replaces wider ones, so also "
            "list the roles that use each address now. To keep manage from allowing any change, also set "
            "<management-message-rbac>true</management-message-rbac> (Artemis 2.33 or later); other logins that "
            "manage by messages then need view or edit under mops."
        )

    def _addresses(self, queues: set[str]) -> dict[str, str]:
        found = {name: name.partition("::")[0] for name in queues}
        with suppress(BrokerError), closing(Management(self._endpoint)) as management:
            for name in queues:
                with suppress(BrokerError):
                    found[name] = management.queue(name).address
        return found


def _try(management: Management, permission: Permission) -> bool | Unknown:
    queue = management.queue(permission.name)
    if permission.action == "send":
        management.connection.sender(queue.full_name, capability_of(queue))
    elif permission.action == "consume" and queue.purge_on_no_consumers:
        return Unknown("This is not checked, since Artemis would purge the queue when the check disconnects.")
    else:
        management.connection.receiver(queue.full_name, browse=permission.action == "browse")
    return True
