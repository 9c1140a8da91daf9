"""Checks of who else uses a stream or a Celery queue, and of what trimming has removed from a stream."""

from collections.abc import Iterator, Mapping
from typing import Any

from dlq.brokers.redis import streams, tasks, trimming
from dlq.brokers.redis.link import Link, pairs
from dlq.brokers.risks import celery_risk, named_for_dead_letters
from dlq.brokers.survey import Survey

# A consumer stays listed in its group for good, so one that has been idle for longer is taken to be gone.
_ACTIVE_MILLISECONDS = 60_000


def of_stream(link: Link, stream: str, options: Mapping[str, str], first: bool) -> Survey:
    own = (options.get("group") or streams.default_group(link, stream)).encode()
    deletes = options.get("collected") == "delete"
    risks = tuple(_other_readers(link, stream, own, deletes, first))
    position = trimming.position(link, stream, own)
    if position is None:
        return Survey(risks=risks)
    warning = "" if deletes else position.warning()
    return Survey(risks=risks, gaps=tuple(position.gaps()), loss_warning=warning)


def of_list(link: Link, queue: str, first: bool) -> Survey:
    oldest = tasks.oldest(link, queue)
    if oldest is not None:
        risk = celery_risk(queue, oldest)
    elif first and not named_for_dead_letters(queue):
        risk = f"{queue} may be a work queue: it is an empty Celery queue whose name does not suggest dead letters."
    else:
        risk = ""
    return Survey(risks=(risk,) if risk else ())


def _other_readers(link: Link, stream: str, own: bytes, deletes: bool, first: bool) -> Iterator[str]:
    """Yield the signs of other readers. They lose nothing by us, unless we delete what we have read."""
    doubtful = first and not named_for_dead_letters(stream)
    for group in streams.groups(link, stream):
        name = group[b"name"].decode(errors="replace")
        others = _consumers(link, stream, group[b"name"])
        if group[b"name"] == own:
            others = [each for each in others if each[b"name"] != streams.CONSUMER.encode()]
        active = any(each[b"idle"] < _ACTIVE_MILLISECONDS for each in others)
        if group[b"name"] == own and (active or (others and doubtful)):
            yield (
                f"Another consumer reads {stream} in the group {name}, and would miss the entries that are "
                "collected. Choose another group."
            )
        elif group[b"name"] != own and deletes and (active or (others and first)):
            yield f"The group {name} reads {stream} too, and would miss the entries that are deleted after collecting."
        elif active and doubtful:
            yield (
                f"The group {name} is reading {stream}, whose name does not suggest dead letters. It may be "
                "a work stream."
            )


def active_consumers(link: Link, stream: str, group: bytes) -> list[bytes]:
    """Return the names of a group's consumers that have read lately, but for our collectors."""
    active = (
        each[b"name"] for each in _consumers(link, stream, group) if each[b"idle"] < _ACTIVE_MILLISECONDS
    )
    return [name for name in active if name != streams.CONSUMER.encode()]


def _consumers(link: Link, stream: str, group: bytes) -> list[dict[bytes, Any]]:
    return [dict(pairs(each)) for each in link.call("XINFO", "CONSUMERS", stream, group)]
