"""BullMQ 5 and 6: a queue's failed set holds ids, and each job is a hash."""

from collections.abc import Mapping, Sequence

import msgspec

from dlq.brokers.base import Outgoing
from dlq.brokers.jobs.base import Job, JobBroker
from dlq.brokers.jobs.limits import Limits, whole_number
from dlq.brokers.permissions import Permission
from dlq.brokers.redis.link import Link
from dlq.brokers.redis.permissions import each_of, pattern
from dlq.brokers.topology import READ_SECONDS, QueueFacts
from dlq.conventions.jobs import BULLMQ_QUEUE
from dlq.wire.message import ATTEMPT_HEADER, Header, Message
from dlq.wire.options import Option

PREFIX = Option("prefix", "Key prefix", "The queues' prefix option; bull by default.", locates=True)
KEEPS = Option(
    "remove_on_fail",
    "Failed jobs that are kept",
    "The count in removeOnFail, if there is one. Jobs that it drops then stay open here.",
    per_source=True,
)
KEEPS_SECONDS = Option(
    "remove_on_fail_age",
    "Seconds that failed jobs are kept",
    "The age in removeOnFail, if any.",
    per_source=True,
)
# As with BullMQ's own retry, the count of attempts stays, so a job that has used them up gets one more.
# Its count of starts (ats) is reset, or a worker with maxStartedAttempts would fail it without running it.
_RETRY = f"""
local queue, lifo = job.arguments[1], job.arguments[2] == '1'
local edited, parent, priority = job.arguments[3] == '1', job.arguments[4], tonumber(job.arguments[5])
if job.restoring then
  if parent ~= '' then return 'It was part of a flow, which a copy cannot join again.' end
  write('HSET', job.key, unpack(job.arguments, 7))
else
  priority = tonumber(redis.call('HGET', job.key, 'priority'))
  if redis.call('ZCARD', job.key .. ':unsuccessful') > 0 then
    return 'Children of this job have failed. Requeue them first, or together with it.'
  end
end
write('HSET', job.key, '{ATTEMPT_HEADER}', job.attempt)
if edited then write('HSET', job.key, 'data', job.arguments[6]) end
write('HDEL', job.key, 'finishedOn', 'processedOn', 'failedReason', 'defa', 'ats')

-- A parent that was told of the failure must wait for this child again.
if parent ~= '' and (redis.call('ZSCORE', parent .. ':unsuccessful', job.key)
    or redis.call('HGET', parent .. ':failed', job.key)) then
  write('ZREM', parent .. ':unsuccessful', job.key)
  write('HDEL', parent .. ':failed', job.key)
  write('SADD', parent .. ':dependencies', job.key)
end

local paused, most_events = unpack(redis.call('HMGET', queue .. 'meta', 'paused', 'opts.maxLenEvents'))
local event = 'waiting'
if redis.call('SCARD', job.key .. ':dependencies') > 0 then
  event = 'waiting-children'
  write('ZADD', queue .. event, redis.call('TIME')[1] .. '000', job.id)
elseif priority and priority > 0 then
  local place = (tonumber(redis.call('GET', queue .. 'pc')) or 0) + 1
  write('INCR', queue .. 'pc')
  write('ZADD', queue .. 'prioritized', string.format('%.0f', priority * 2^32 + place % 2^32), job.id)
else
  -- On resuming, version 5 replaces the waiting list with the paused one, and version 6 joins them.
  write(lifo and 'RPUSH' or 'LPUSH', queue .. (paused and 'paused' or 'wait'), job.id)
end
-- Idle workers block on the marker.
if not paused then write('ZADD', queue .. 'marker', 0, '0') end
write('XADD', queue .. 'events', 'MAXLEN', '~', most_events or 10000, '*',
  'event', event, 'jobId', job.id, 'prev', 'failed')
"""


class _Options(msgspec.Struct):
    lifo: bool | None = None


class BullMQ(JobBroker):
    label = "BullMQ"
    example_url = "bullmq://:password@redis:6379/0"
    known_options = (PREFIX, KEEPS, KEEPS_SECONDS, *JobBroker.known_options)
    retry_script = _RETRY
    finished_field = "finishedOn"
    scores_per_second = 1000

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        self._prefix = f"{options.get(PREFIX.name, '').strip().removesuffix(':') or 'bull'}:"
        super().__init__(url, queue, options)
        self.limits = Limits(
            whole_number(options, KEEPS.name), 1000 * whole_number(options, KEEPS_SECONDS.name)
        )

    @property
    def job_prefix(self) -> str:
        return f"{self._prefix}{self.queue}:"

    @property
    def failed_key(self) -> str:
        return f"{self.job_prefix}failed"

    def queue_exists(self, link: Link) -> bool:
        # The older Bull has the same keys, but for this one, and its workers would not see our retries.
        return bool(link.call("EXISTS", f"{self.job_prefix}meta"))

    def is_same_job(self, fields: Mapping[bytes, bytes], score: float) -> bool:
        created = fields.get(b"timestamp", b"")
        return created.isdigit() and int(created) <= score

    def to_message(self, link: Link, job: Job) -> Message:
        # A hash has no lasting order, and a job that is read again must give the same message.
        fields = sorted(each for each in job.fields.items() if each[0] != b"data")
        headers = [Header(name.decode(errors="replace"), value, "text") for name, value in fields]
        headers.append(Header(BULLMQ_QUEUE, self.queue.encode(), "text"))
        properties = {"message_id": job.member.decode(errors="replace"), "content_type": "application/json"}
        return Message(job.fields.get(b"data"), None, headers, properties)

    def edit_problem(self, body: bytes | None) -> str:
        try:
            msgspec.json.decode(body or b"", type=msgspec.Raw)
        except (ValueError, RecursionError):
            return "A job's data must be JSON."
        return ""

    def retry_arguments(self, outgoing: Outgoing) -> Sequence[str | bytes | int]:
        fields = {each.name: each.value or b"" for each in outgoing.message.headers}
        if fields.pop(BULLMQ_QUEUE, b"") != self.queue.encode():
            raise ValueError(f"This entry is not a job of the queue {self.queue}.")
        data = outgoing.message.body or b"{}"
        lifo = msgspec.json.decode(fields.get("opts") or b"{}", type=_Options).lifo
        copy = [part for field in (fields | {"data": data}).items() for part in field] * outgoing.may_restore
        return [
            *(self.job_prefix, int(bool(lifo)), int(outgoing.edited), fields.get("parentKey", b"")),
            *(fields.get("priority", b"0"), data if outgoing.edited else b"", *copy),
        ]

    def job_permissions(self, destinations: Sequence[str]) -> list[Permission]:
        own, every = f"{pattern(self.job_prefix)}*", f"{pattern(self._prefix)}*"
        retrying = "get hmget scard zcard zscore hdel hset incr lpush rpush sadd xadd zadd zrem"
        return [
            *each_of("watch", "exists", "keys", own),
            *each_of("watch", "zcard", "keys", f"{every}:failed", "discovering queues"),
            *each_of("requeue", retrying, "keys", own),
            *each_of("requeue", "time", "server", "", "retrying the parents in flows"),
            *each_of(
                "requeue", "hget zscore hdel sadd zrem", "keys", every, "flows with a parent in another queue"
            ),
        ]

    def queues(self, link: Link) -> list[QueueFacts]:
        keys = link.scan("MATCH", f"{pattern(self._prefix)}*:meta", "TYPE", "hash", seconds=READ_SECONDS / 2)
        names = sorted({key.removeprefix(self._prefix).removesuffix(":meta") for key in keys})
        depths = link.calls([("ZCARD", f"{self._prefix}{name}:failed") for name in names])
        reason = "A BullMQ queue keeps its own failed jobs."
        return [QueueFacts(*each, keeps_failures=reason) for each in zip(names, depths, strict=True)]
