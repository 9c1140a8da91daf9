"""Finding likely dead-letter queues. AMQP cannot list queues, so this asks the management API."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import quote

import msgspec
import urllib3

from dlq.brokers import network
from dlq.brokers.base import CONNECT_SECONDS, BrokerError, Option
from dlq.brokers.rabbitmq.endpoint import Endpoint
from dlq.conventions.homemade import DEAD_LETTER_NAME

MANAGEMENT_URL = Option(
    "management_url",
    "Management URL",
    "Such as http://rabbitmq:15672. Used only to list likely dead-letter queues, with the same login.",
)


class Management:
    def __init__(self, endpoint: Endpoint, options: Mapping[str, str]) -> None:
        self._endpoint = endpoint
        self._options = options
        try:
            self._url = network.parse(options[MANAGEMENT_URL.name], "http://rabbitmq:15672")
        except BrokerError as error:
            raise BrokerError(str(error), MANAGEMENT_URL.name) from None
        # Unlike the source's URL, this option is shown again, so it must hold no password.
        if self._url.scheme not in ("http", "https") or "@" in self._url.netloc:
            problem = "The management URL starts with http:// or https://, and holds no login."
            raise BrokerError(problem, MANAGEMENT_URL.name)

    def dead_letter_queues(self) -> list[str]:
        """Queues that a dead-letter exchange feeds or that are named like one, but no retry queues."""
        queues = self._get("queues", "name,arguments,effective_policy_definition")
        targets = {(_setting(queue, "exchange"), _setting(queue, "routing-key")) for queue in queues}
        exchanges = {exchange for exchange, _ in targets if exchange}
        fed = {key for exchange, key in targets if exchange == ""} | {
            binding["destination"]
            for binding in self._get("bindings", "source,destination")
            if binding["source"] in exchanges
        }
        # What a queue that dead-letters feeds may be a work queue behind a delay, so it must be an end.
        ends = {queue["name"] for queue in queues if _setting(queue, "exchange") is None}
        named = {queue["name"] for queue in queues if DEAD_LETTER_NAME.search(queue["name"])}
        return sorted(named | (fed & ends))

    def _get(self, kind: str, columns: str) -> list[dict[str, Any]]:
        endpoint, url = self._endpoint, self._url
        tls = network.tls_context(self._options) if url.scheme == "https" else None
        path = f"{url.path.rstrip('/').removesuffix('/api')}/api/{kind}/{quote(endpoint.vhost, safe='')}"
        try:
            with urllib3.PoolManager(ssl_context=tls, retries=False, timeout=CONNECT_SECONDS) as pool:
                answer = pool.request(
                    "GET",
                    f"{url.scheme}://{url.netloc}{path}?columns={columns}",
                    headers={"Authorization": network.basic_login(endpoint.user, endpoint.password)},
                )
            if answer.status == 200:
                return msgspec.json.decode(answer.data, type=list[dict[str, Any]])
            problem = f"The management API answered {answer.status}. The user needs the management tag."
        except (urllib3.exceptions.HTTPError, msgspec.DecodeError):
            problem = f"RabbitMQ's management API did not answer at {url.netloc}."
        raise BrokerError(problem, MANAGEMENT_URL.name)


def _setting(queue: dict[str, Any], name: str) -> Any:
    policy = queue.get("effective_policy_definition") or {}
    return (queue.get("arguments") or {}).get(f"x-dead-letter-{name}", policy.get(f"dead-letter-{name}"))
