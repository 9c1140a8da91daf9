"""Redis: a dead-letter stream, or the list that `dlq_client.capture` fills for Celery. The key's type says which."""

import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any
from urllib.parse import urlsplit

import msgspec

from dlq.brokers import network
from dlq.brokers.base import (
    CONNECT_SECONDS,
    SEND_SECONDS,
    Broker,
    BrokerError,
    Outgoing,
    Receiver,
    Result,
    Sender,
)
from dlq.brokers.monitor import Monitor
from dlq.brokers.permissions import Permissions
from dlq.brokers.redis import sending, sentinel, streams, survey, tasks, topology
from dlq.brokers.redis.link import EXAMPLE_URL, Command, Link, missing
from dlq.brokers.redis.monitor import RedisMonitor
from dlq.brokers.redis.permissions import RedisPermissions
from dlq.brokers.redis.watcher import RedisWatcher
from dlq.brokers.survey import Survey
from dlq.brokers.topology import Topology
from dlq.brokers.watching import Watcher


class Redis(Broker):
    label = "Redis"
    example_url = EXAMPLE_URL
    queue_label = "Dead-letter stream or Celery queue"
    collecting_note = (
        "Collecting leaves a stream's entries in place, and adds the consumer group dlq-triage. From a Celery queue, "
        "collecting removes the tasks, and this database then holds the only copy."
    )
    known_options = (*streams.OPTIONS, *sentinel.OPTIONS, *network.TLS_OPTIONS)
    survey_seconds = 5

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        network.check_choices(self.known_options, options)
        self._endpoint = sentinel.endpoint_for(url, options)

    @property
    def borrows_identity(self) -> bool:
        """A socket file is opened with this server's own rights."""
        return not urlsplit(self.url).hostname

    def check(self) -> None:
        with closing(self._endpoint.open()) as link:
            self._is_stream(link)

    def identities(self) -> frozenset[str]:
        return self._endpoint.identities(self.queue, [self._endpoint.spelling])

    def survey(self, first: bool) -> Survey:
        with closing(self._endpoint.open()) as link:
            if self._is_stream(link):
                found = survey.of_stream(link, self.queue, self.options, first)
            else:
                found = survey.of_list(link, self.queue, first)
            identities = self._endpoint.identities(self.queue, self._endpoint.names(link))
        return msgspec.structs.replace(found, identities=identities)

    def receiver(self) -> Receiver:
        link = self._endpoint.open()
        try:
            if self._is_stream(link):
                return streams.StreamReceiver(link, self.queue, self.options)
            return tasks.TaskReceiver(link, self.queue)
        except BrokerError:
            link.close()
            raise

    def watcher(self) -> Watcher:
        self.check()
        return RedisWatcher(self._endpoint, self._endpoint.open(), self.queue, self.options)

    def sender(self) -> Sender:
        return RedisSender(self._endpoint.open(), streams.EntryCodec(self.options), self.queue)

    def topology(self) -> Topology:
        with closing(self._endpoint.open()) as link:
            return topology.read(link, self.options)

    def permissions(self) -> Permissions:
        return RedisPermissions(self._endpoint.open(), self._endpoint.user, self.queue, self.options)

    def monitor(self) -> Monitor:
        return RedisMonitor(self._endpoint.open())

    def find(self, mark: str, attempts: Sequence[str]) -> dict[str, str]:
        found: dict[str, str] = {}
        deadline = time.monotonic() + SEND_SECONDS
        with closing(self._endpoint.open()) as link:
            for stream, after in msgspec.json.decode(mark or "{}", type=dict[str, str]).items():
                found |= streams.find_attempts(link, stream, after, attempts, deadline)
        return found

    def _is_stream(self, link: Link) -> bool:
        kind = link.kind(self.queue)
        if kind not in ("stream", "list", "none"):
            raise BrokerError(f"“{self.queue}” is a {kind}, not a stream or a Celery queue.", "queue")
        if kind != "stream" and not tasks.is_queue(link, self.queue):
            advice = "A stream exists once it has an entry or a group; a Celery queue, once a worker has run."
            raise BrokerError(f"{missing(self.queue)} {advice}", "queue")
        return kind == "stream"


class RedisSender(Sender):
    def __init__(self, link: Link, codec: streams.EntryCodec, own_queue: str) -> None:
        self._own_queue = own_queue
        self._link = link
        self._codec = codec
        self._app_names: dict[str, str] = {}

    def mark(self, batch: Sequence[Outgoing]) -> str:
        try:
            names = [name for name in {each.destination for each in batch} if self._kind(name) == "stream"]
            return msgspec.json.encode(
                {name: streams.last_position(self._link, name) for name in names}
            ).decode()
        except BrokerError:
            # Without a mark, an unknown outcome waits for a person.
            return ""

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + SEND_SECONDS - CONNECT_SECONDS
        try:
            kinds = {name: self._kind(name) for name in {each.destination for each in batch}}
            self._learn_app_names([each for each in batch if kinds[each.destination] == "list"])
            if time.monotonic() > deadline:
                raise BrokerError("Redis did not answer in time.")
        except BrokerError as error:
            return [Result("refused", f"Not sent. {error}")] * len(batch)
        planned = [self._plan(outgoing, kinds[outgoing.destination]) for outgoing in batch]
        return sending.run(self._link, planned, deadline, _result)

    def close(self) -> None:
        self._link.close()

    def _kind(self, name: str) -> str:
        """Return the key's type. Asking also finds out a connection that died while idle, before anything is sent."""
        try:
            kind = self._link.kind(name)
        except BrokerError:
            kind = self._link.kind(name)
        return "list" if kind == "none" and tasks.is_queue(self._link, name) else kind

    def _learn_app_names(self, batch: Sequence[Outgoing]) -> None:
        """Learn the app's names for its queues, or a worker would send a task's retries to a doubled prefix."""
        redirects = {each.destination for each in batch if not tasks.has_route(each)}
        if new := redirects - self._app_names.keys() - {self._own_queue}:
            self._app_names |= {name: name for name in new} | tasks.queues(self._link)

    def _plan(self, outgoing: Outgoing, kind: str) -> Command | Result:
        if kind == "stream":
            return self._codec.to_command(outgoing)
        if kind != "list":
            return Result("refused", missing(outgoing.destination), harmless=True)
        try:
            queue = self._app_names.get(outgoing.destination, outgoing.destination)
            return tasks.command(outgoing, queue, giving_back=outgoing.destination == self._own_queue)
        except (ValueError, RecursionError) as error:
            return Result("refused", str(error), harmless=True)


def _result(command: Command, answer: Any) -> Result:
    if answer is None:
        return Result("refused", missing(str(command[1])), harmless=True)
    return Result("sent", position=answer.decode() if command[0] == b"XADD" else "")
