"""A broker's queues and the routes between them, and the rules that tell dead-letter, retry and live queues apart.

An adapter reports only facts. `classify` judges them in the same way for every broker.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import Literal

from msgspec import Struct

from dlq import conventions
from dlq.wire.message import Message

MOST_QUEUES = 20_000
READ_SECONDS = 30  # an adapter that asks about each queue in turn stops after this long
Kind = Literal["dead-letter", "retry", "live"]

_DEAD = r"dlq|dlt|dlx|dead(?:[._ -]?letter(?:s|ed)?)?(?:[._ -]?(?:queue|topic))?|poison|parking(?:[._-]?lot)?"
# Business events have these in their names too, such as payment.failed.
_PERHAPS_DEAD = (
    r"errors?|failed|failures?|skipped|parked|rejected|quarantined?|graveyard|undeliver(?:ed|able)"
)
_RETRY = r"retry|retries|delay(?:ed)?|wait|backoff"
_WORD = re.compile(
    rf"(?P<dead>dlq|(?<![a-z])(?:{_DEAD})(?![a-z]))"
    rf"|(?<![a-z])(?:(?P<perhaps>{_PERHAPS_DEAD})|(?P<retry>{_RETRY}))(?![a-z])",
    re.I,
)
_CAMEL_CASE = re.compile(r"(?<=[a-z])(?=[A-Z])")
_AFFIXES = [
    re.compile(rf"[._:-]?(?:{_DEAD}|{_PERHAPS_DEAD})(?=(?:\.fifo)?$)", re.I),
    re.compile(rf"^(?:{_DEAD}|{_PERHAPS_DEAD})[._:-]", re.I),
]
_NAMES_QUOTED = 3


class QueueFacts(Struct, omit_defaults=True):
    """What a broker says about one queue, topic or stream. None means that it does not say."""

    name: str
    depth: int | None = None
    consumers: int | None = None
    # The queues to which the broker, or a framework that is recognised, moves this one's failures.
    dead_letters_to: tuple[str, ...] = ()
    # The queues that a message in this one says it failed in, and an empty name if it carries an error.
    failures_of: tuple[str, ...] = ()
    # Each of these is a sentence for a person, or empty.
    delay: str = ""  # that it holds messages for a time, and then passes them on
    keeps_failures: str = ""  # that it keeps its own failed jobs, and so is its own dead-letter queue
    in_use: str = ""  # a sign, other than its consumers, that it is not for dead letters
    broken_route: str = ""  # that its dead-letter settings lose messages
    if_unrouted: str = ""  # what becomes of its failures if no route is found; empty if it needs no route
    routed_by_broker: bool = False  # a route is expected in its settings, so a namesake is not enough


class Topology(Struct):
    queues: list[QueueFacts]
    incomplete: str = ""  # what could not be read
    counts_collectors: bool = False  # whether our own collectors are among the `consumers`


class Queue(Struct):
    """A queue, with its kind and the reason for it."""

    name: str
    kind: Kind
    reason: str
    depth: int | None
    consumers: int | None
    origins: list[str]  # the queues that dead-letter into this one
    dead_letters_to: list[str]
    route_problem: str  # for a live queue, why its failures may reach no dead-letter queue


def failures_in(queue: str, message: Message | None) -> tuple[str, ...]:
    """Return `QueueFacts.failures_of` for a queue that holds this message."""
    if message is None or (info := conventions.read(message)).origin == queue:
        return ()
    # A body's own "error" field proves nothing: only headers do that a requeue would remove.
    failed = info.error and conventions.strip(message, info) != message
    return (info.origin,) * bool(info.origin) + ("",) * bool(failed)


def classify(queues: Sequence[QueueFacts]) -> list[Queue]:
    """Give each queue its kind, in the order of their names."""
    routes = _Routes(queues)
    return [routes.describe(queue) for queue in sorted(queues, key=lambda queue: queue.name)]


def origins_by_name(name: str) -> list[str]:
    """Return the names that a dead-letter queue may be named after: orders, for orders.dlq."""
    stems = (affix.sub("", name, count=1) for affix in _AFFIXES)
    return [stem for stem in stems if stem and stem != name] if _word_in(name) in ("dead", "perhaps") else []


def _word_in(name: str) -> str:
    """Return "dead", "perhaps", "retry" or "". The last such word counts: orders-retry-dlt, orders.dlq.retry."""
    words = [str(match.lastgroup) for match in _WORD.finditer(_CAMEL_CASE.sub("-", name))]
    return next((word for word in reversed(words) if word != "perhaps"), "perhaps" if words else "")


def _listed(names: Collection[str]) -> str:
    more = len(names) - _NAMES_QUOTED
    return ", ".join(sorted(names)[:_NAMES_QUOTED]) + (f" and {more:,} more" if more > 0 else "")


class _Routes:
    def __init__(self, queues: Sequence[QueueFacts]) -> None:
        self.queues = {queue.name: queue for queue in queues}
        self.words = {name: _word_in(name) for name in self.queues}
        # By target: the origins that settings or messages show, and those that only the names suggest.
        self.routed: defaultdict[str, set[str]] = defaultdict(set)
        self.named: defaultdict[str, set[str]] = defaultdict(set)
        self.targets: defaultdict[str, set[str]] = defaultdict(set)
        # A header called "origin" that names no queue is an application's own.
        self.failures = {
            each.name: {name for name in each.failures_of if not name or name in self.queues}
            for each in queues
        }
        for queue in queues:
            for target in set(queue.dead_letters_to) - {queue.name}:
                self.routed[target].add(queue.name)
                self.targets[queue.name].add(target)
            self.named[queue.name].update(name for name in origins_by_name(queue.name) if name in self.queues)
            for origin in (self.named[queue.name] | self.failures[queue.name]) - {""}:
                self.targets[origin].add(queue.name)
        self.retries = {queue.name: reason for queue in queues if (reason := self._retry(queue))}

    def describe(self, queue: QueueFacts) -> Queue:
        kind, reason = self._judge(queue)
        origins = (self.routed[queue.name] | self.failures[queue.name]) - {""}
        targets = self.targets[queue.name]
        if queue.keeps_failures:  # Its name and its namesakes say nothing.
            return Queue(queue.name, kind, reason, queue.depth, None, [queue.name], [], "")
        return Queue(
            queue.name,
            kind,
            reason,
            queue.depth,
            queue.consumers,
            sorted(origins | self.named[queue.name]) if kind != "live" else [],
            sorted(targets),
            self._route_problem(queue) if kind == "live" else "",
        )

    def _route_problem(self, queue: QueueFacts) -> str:
        targets = self.targets[queue.name]
        if queue.broken_route or not targets:
            return queue.broken_route or queue.if_unrouted
        if queue.routed_by_broker and not queue.dead_letters_to:
            return f"{queue.if_unrouted} Only its consumers' own code can put messages in {_listed(targets)}."
        return ""

    def _retry(self, queue: QueueFacts) -> str:
        """Return why this is a retry queue, if it is one."""
        if self.words[queue.name] == "retry":
            return queue.delay or "It is named as a retry or delay queue."
        if queue.consumers:
            return ""
        onward = [
            self.queues[name] for name in set(queue.dead_letters_to) - {queue.name} if name in self.queues
        ]
        # A work queue whose consumers are down may expire its messages too, but into a dead-letter queue.
        expires_only = (
            onward and not self.routed[queue.name] and all(self.words[each.name] for each in onward)
        )
        if queue.delay and (self.words[queue.name] == "dead" or not expires_only):
            return queue.delay
        back = [each.name for each in onward if each.consumers and queue.name in each.dead_letters_to]
        return (
            f"It takes the failures of {_listed(back)}, and passes them back when they expire."
            if back
            else ""
        )

    def _judge(self, queue: QueueFacts) -> tuple[Kind, str]:
        if queue.keeps_failures:
            return "dead-letter", queue.keeps_failures
        if queue.name in self.retries:
            return "retry", self.retries[queue.name]
        if reason := queue.in_use or self._live(queue):
            return "live", reason
        if reason := self._dead_letter(queue):
            return "dead-letter", reason
        return "live", "No queue sends its dead letters here, and the name does not suggest any."

    def _live(self, queue: QueueFacts) -> str:
        """Return a sign of a work queue that outweighs the signs of a dead-letter queue."""
        name, word = queue.name, self.words[queue.name]
        if word == "dead":
            return ""
        fed = self.routed[name] - self.retries.keys()
        if queue.consumers and not (word and (fed or self.failures[name])):
            return f"It has {queue.consumers:,} consumer{'s' * (queue.consumers != 1)}."
        if self.targets[name] and not (word and fed):
            return f"It has a dead-letter queue of its own: {_listed(self.targets[name])}."
        if self.routed[name] and not (fed or word):
            return f"It takes messages from the retry queue {_listed(self.routed[name])}."
        return ""

    def _dead_letter(self, queue: QueueFacts) -> str:
        name = queue.name
        if routed := self.routed[name]:
            return f"{_listed(routed)} dead-letter{'s' * (len(routed) == 1)} into it."
        if self.failures[name]:
            origins = self.failures[name] - {""}
            return f"It holds a message that failed{f' in {_listed(origins)}' if origins else ''}."
        if self.named[name]:
            return f"It is named as the dead-letter queue of {_listed(self.named[name])}."
        return (
            "Its name suggests dead letters, but no queue was found that sends them here."
            if self.words[name]
            else ""
        )
