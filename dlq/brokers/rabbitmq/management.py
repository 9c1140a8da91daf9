"""Asking RabbitMQ's management API what AMQP does not tell: queues, policies, bindings and counts."""

import time
from collections.abc import Mapping
from functools import cached_property
from typing import Any
from urllib.parse import quote, urlsplit

import msgspec
import urllib3

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError
from dlq.brokers.rabbitmq.bindings import Bindings
from dlq.brokers.rabbitmq.endpoint import Endpoint
from dlq.wire.options import Option

MANAGEMENT_URL = Option(
    "management_url",
    "Management URL",
    "Recommended. Such as http://rabbitmq:15672, with the same login. It shows hung consumers, queues' limits and "
    "dead-letter routes, and lists likely dead-letter queues.",
    prominent=True,
)
UNSEEN = (
    "Without RabbitMQ's management API, a hung consumer that has prefetched messages looks like a healthy one, "
    "and limits and dead-letter routes that are set by policy cannot be read. So a requeue keeps at most "
    "100 messages waiting in a queue, and may be slow if that queue is never empty."
)
WITHOUT_MANAGEMENT = f"{UNSEEN} Set the connection's management URL."
_STATISTICS_KEPT_SECONDS = 1
_LIST_SECONDS = 15
Rows = list[dict[str, Any]]


class NotAllowed(BrokerError):
    """The management API refused the user."""


class Management:
    def __init__(self, endpoint: Endpoint, options: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._options = options
        self._url = urlsplit(network.web_url(MANAGEMENT_URL, options))
        self._statistics: dict[str, tuple[float, dict[str, Any]]] = {}

    def queue(self, name: str) -> dict[str, Any]:
        """Return the queue's statistics and policy, which are seconds old and missing from a new queue."""
        if name not in self._statistics or time.monotonic() > self._statistics[name][0]:
            found = self._get("queues", quote(name, safe=""), {})
            self._statistics[name] = (time.monotonic() + _STATISTICS_KEPT_SECONDS, found)
        return self._statistics[name][1]

    def totals(self, name: str) -> dict[str, Any]:
        """Return the queue's arguments and its counts of ready and unacknowledged messages."""
        query = {"disable_stats": "true", "enable_queue_totals": "true"}
        return dict(self._get("queues", quote(name, safe=""), query))

    def bindings(self, queue: str) -> Rows:
        """Return the queue's bindings, each with the `type` of its exchange."""
        types = {each["name"]: each["type"] for each in self._get("exchanges", "", {"columns": "name,type"})}
        found = self._get("queues", f"{quote(queue, safe='')}/bindings", {})
        return [binding | {"type": types.get(binding["source"])} for binding in found]

    def all_bindings(self) -> Bindings:
        return Bindings(
            self.list_all("exchanges", "name,type,arguments", disable_stats="true"),
            self.list_all("bindings", "source,destination,destination_type,routing_key"),
        )

    def list_all(self, kind: str, columns: str, **query: str) -> Rows:
        """Return these columns of all the virtual host's queues, exchanges or bindings."""
        return list(self._get(kind, "", {"columns": columns, **query}, _LIST_SECONDS))

    @cached_property
    def _pool(self) -> urllib3.PoolManager:
        tls = network.tls_context(self._options) if self._url.scheme == "https" else None
        # One more try covers a kept connection that the server has closed.
        retries = urllib3.Retry(1, redirect=False)
        return urllib3.PoolManager(ssl_context=tls, retries=retries)

    def _get(self, kind: str, item: str, query: dict[str, str], seconds: float = CONNECT_SECONDS / 2) -> Any:
        endpoint, url = self._endpoint, self._url
        path = f"{url.path.rstrip('/').removesuffix('/api')}/api/{kind}/{quote(endpoint.vhost, safe='')}"
        try:
            answer = self._pool.request(
                "GET",
                f"{url.scheme}://{url.netloc}{path}{item and '/'}{item}",
                fields=query,
                headers={"Authorization": network.basic_login(endpoint.user, endpoint.password)},
                redirect=False,
                timeout=urllib3.Timeout(connect=CONNECT_SECONDS / 2, read=seconds),
            )
            if answer.status == 200:
                is_one = item and "/" not in item
                return msgspec.json.decode(answer.data, type=dict[str, Any] if is_one else Rows)
            answered = f"RabbitMQ's management API answered {answer.status}."
            if answer.status in (401, 403):
                raise NotAllowed(f"{answered} The user needs the management tag.", MANAGEMENT_URL.name)
            problem = f"{answered} Check the management URL, the virtual host and the queue's name."
        except (urllib3.exceptions.HTTPError, msgspec.DecodeError):
            problem = f"RabbitMQ's management API did not answer at {url.netloc}. Check the management URL."
        raise BrokerError(problem, MANAGEMENT_URL.name)


def setting(queue: dict[str, Any], name: str) -> Any:
    """Return a queue's argument, or else its policy's value, by the policy's name for it."""
    policy = queue.get("effective_policy_definition") or {}
    return (queue.get("arguments") or {}).get(f"x-{name}", policy.get(name))
