"""Reading a database's streams and Celery queues. Redis has no dead-letter routes, so their entries must tell."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress

from dlq.brokers.redis import streams, survey, tasks
from dlq.brokers.redis.link import Link, Rejected, pairs
from dlq.brokers.risks import celery_risk
from dlq.brokers.topology import READ_SECONDS, QueueFacts, Topology, failures_in

_UNROUTED_STREAM = "No dead-letter stream was found for it. What fails stays pending, or is dropped."
_UNROUTED_TASKS = "No dead-letter queue was found for it. Celery drops failed tasks unless they are captured."
# The queues by which Celery's workers are controlled and watched.
_CELERY_OWN = (".pidbox", "celeryev.")


def read(link: Link, options: Mapping[str, str]) -> Topology:
    give_up = time.monotonic() + READ_SECONDS
    stream_names = set(link.scan("TYPE", "stream", seconds=READ_SECONDS / 3))
    lists = {
        key: name for key, name in tasks.queues(link).items() if not any(own in key for own in _CELERY_OWN)
    }
    cut_short, queues = link.scan_cut_short, []
    for name in sorted({*stream_names, *lists}):
        cut_short = cut_short or time.monotonic() > give_up
        facts = QueueFacts(name)
        with suppress(Rejected):  # A key that we may not read, or that has gone since.
            if time.monotonic() <= give_up:
                facts = (
                    _stream(link, name, options) if name in stream_names else _list(link, name, lists[name])
                )
        queues.append(facts)
    return Topology(queues, " ".join(_missing(queues, cut_short)))


def _missing(queues: list[QueueFacts], cut_short: bool) -> Iterator[str]:
    if cut_short:
        yield "The database has too many keys to search in time, so some queues may be missing."
    if unread := sum(queue.depth is None for queue in queues):
        yield f"{unread:,} of the queues could not be read, so they are judged by their names."


def _stream(link: Link, stream: str, options: Mapping[str, str]) -> QueueFacts:
    info = dict(pairs(link.call("XINFO", "STREAM", stream)))
    newest = info[b"last-entry"] and streams.EntryCodec(options).to_message(info[b"last-entry"][1])
    groups = streams.groups(link, stream) if info[b"groups"] else []
    return QueueFacts(
        stream,
        info[b"length"],
        sum(
            len(survey.active_consumers(link, stream, group[b"name"]))
            for group in groups
            if group[b"consumers"]
        ),
        failures_of=failures_in(stream, newest),
        if_unrouted=_UNROUTED_STREAM if groups else "",
    )


def _list(link: Link, key: str, name_in_app: str) -> QueueFacts:
    oldest, prefix = tasks.oldest(link, key), key.removesuffix(name_in_app)
    return QueueFacts(
        key,
        link.call("LLEN", key),
        failures_of=tuple(origin and prefix + origin for origin in failures_in(name_in_app, oldest)),
        in_use="It holds Celery tasks that have not failed." if oldest and celery_risk(key, oldest) else "",
        if_unrouted=_UNROUTED_TASKS,
    )
