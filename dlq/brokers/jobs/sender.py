"""Retrying a job in place, by one script that checks that it is still the failure that we hold.

A broker's part of the script reads with `redis.call`, and names its changes with `write`. They are made only
after it has returned nothing. It is given `job`:

    id, key     its id and its hash's name, if the failed set holds ids
    attempt     to be written into the job, where `to_message` finds it if the job fails again
    restoring   true if the job is gone, and is to be made again from our copy
    arguments   what `retry_arguments` returned
"""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from dlq.brokers.base import CONNECT_SECONDS, SEND_SECONDS, BrokerError, Outgoing, Result, Sender
from dlq.brokers.jobs.failed import Failure
from dlq.brokers.redis import sending
from dlq.brokers.redis.link import Command, Link

if TYPE_CHECKING:
    from dlq.brokers.jobs.base import JobBroker

FAILURE = "_failure"  # the property that names the failure which a message was read from
# Each retry leaves a note for longer than an unknown outcome is looked into.
NOTE_SECONDS = 1_800
_GONE = Result(
    "refused",
    "Its job is no longer among the failed ones: it was retried or removed elsewhere.",
    harmless=True,
)
_ID_IN_USE = (
    "The job cannot be recreated, since the queue still has a job with the same id. Retry or remove that "
    "job first."
)
# Redis undoes nothing when a script fails. So permissions are checked first, and the job leaves its set last.
_SCRIPT = """
local failed, collected, note, name, score, may_restore = KEYS[1], unpack(ARGV, 1, 5)
local job = {id = ARGV[6], key = ARGV[7], attempt = ARGV[8], arguments = {unpack(ARGV, 9)}}
if redis.call('EXISTS', note) == 1 then return {'sent', '', redis.call('GET', note)} end
local member, exists = job.id, false
if job.key == '' then
  member = nil
  for _, each in ipairs(redis.call('ZRANGEBYSCORE', failed, score, score)) do
    if redis.sha1hex(each) == job.id then member = each; break end
  end
  job.restoring = not member
else
  exists = redis.call('EXISTS', job.key) == 1
  job.restoring = not exists or tonumber(redis.call('ZSCORE', failed, member)) ~= tonumber(score)
end
if job.restoring and (exists or may_restore == '0') then return {'gone'} end

local writes = {}
local function write(...) table.insert(writes, {...}) end
local refusal = (function() RETRY end)()
if refusal then return {'refused', refusal} end
local position = job.key == '' and '' or job.id
write('SET', note, position, 'EX', SECONDS)
write('ZREM', collected, name)
if member then write('ZREM', failed, member) end
for _, each in ipairs(writes) do
  if redis.acl_check_cmd and not redis.acl_check_cmd(unpack(each)) then
    return {'failed', 'A permission is missing: ' .. each[1] .. ' on ' .. each[2] .. '.'}
  end
end
for place, each in ipairs(writes) do
  local answer = redis.pcall(unpack(each))
  if type(answer) == 'table' and answer.err then
    return {place == 1 and 'failed' or 'unknown', 'Redis answered ' .. each[1] .. ' with: ' .. answer.err}
  end
end
return {'sent', '', position}
"""


def note_key(broker: "JobBroker", attempt: str) -> str:
    return f"{broker.own_prefix}sent:{attempt}"


class JobSender(Sender):
    def __init__(self, broker: "JobBroker", link: Link) -> None:
        self._broker, self._link = broker, link
        script = _SCRIPT.replace("SECONDS", str(NOTE_SECONDS)).replace("RETRY", f"\n{broker.retry_script}\n")
        self._script = script.encode()

    def mark(self, batch: Sequence[Outgoing]) -> str:
        return "noted"  # An attempt's id is enough to find its note.

    def send(self, batch: Sequence[Outgoing]) -> list[Result]:
        deadline = time.monotonic() + SEND_SECONDS - CONNECT_SECONDS
        try:
            self._connect()
            names = {each.destination for each in batch}
            problems = {name: self._broker.destination(self._link, name).problem for name in names}
            if time.monotonic() > deadline:
                raise BrokerError("Redis did not answer in time.")
        except BrokerError as error:
            return [Result("refused", f"Not sent. {error}")] * len(batch)
        planned = [self._plan(each, problems[each.destination]) for each in batch]
        return self._explained(batch, self._run(planned, deadline))

    def close(self) -> None:
        self._link.close()

    def _connect(self) -> None:
        """Find out a connection that died while idle, before anything is sent."""
        try:
            self._link.call("ZCARD", self._broker.failed_key)
        except BrokerError:
            self._link.call("ZCARD", self._broker.failed_key)

    def _plan(self, outgoing: Outgoing, problem: str) -> Command | Result:
        broker = self._broker
        if problem := problem or (broker.edit_problem(outgoing.message.body) if outgoing.edited else ""):
            return Result("refused", problem, harmless=True)
        try:
            failure = _failure_of(outgoing)
            arguments = broker.retry_arguments(outgoing)
        except (ValueError, RecursionError) as error:
            return Result("refused", str(error), harmless=True)
        return (
            *(
                "EVAL",
                self._script,
                1,
                broker.failed_key,
                broker.collected_key,
                note_key(broker, outgoing.attempt),
            ),
            *(failure.name, repr(failure.score), int(outgoing.may_restore)),
            *(failure.id, broker.job_prefix and broker.job_prefix + failure.id, outgoing.attempt, *arguments),
        )

    def _run(self, planned: Sequence[Command | Result], deadline: float) -> list[Result]:
        """Run the script for each job, and again for one that it refused if a later job was sent.

        A flow's parent is refused until its child is retried, and may have been collected before that child.
        """
        results: dict[int, Result] = {}
        due = list(range(len(planned)))
        while due:
            answers = sending.run(self._link, [planned[at] for at in due], deadline, _result)
            results.update(zip(due, answers, strict=True))
            if time.monotonic() > deadline:
                break
            last_sent = max((at for at in due if results[at].outcome == "sent"), default=0)
            due = [at for at in due if at < last_sent and results[at].harmless and results[at] is not _GONE]
        return list(results.values())

    def _explained(self, batch: Sequence[Outgoing], results: list[Result]) -> list[Result]:
        """Add why the jobs that are gone have left. If that cannot be asked, the collector will say."""
        places = [place for place, result in enumerate(results) if result is _GONE]
        try:
            reasons = self._broker.why_gone(self._link, [_failure_of(batch[place]) for place in places])
        except BrokerError:
            return results
        for place, gone in zip(places, reasons, strict=True):
            reason = _ID_IN_USE if batch[place].may_restore else _GONE.reason
            results[place] = replace(_GONE, reason=reason, gone=gone)
        return results


def _failure_of(outgoing: Outgoing) -> Failure:
    try:
        return Failure.named(outgoing.message.properties[FAILURE])
    except (KeyError, AttributeError, ValueError):
        raise ValueError("It was not collected as a failed job, so there is none to retry.") from None


def _result(_: Command, answer: Any) -> Result:
    outcome, reason, position = (*(part.decode(errors="replace") for part in answer), "", "")[:3]
    if outcome == "gone":
        return _GONE
    if outcome == "sent":
        return Result("sent", position=position)
    if outcome == "unknown":
        return Result("unknown", reason)
    return Result("refused", reason, harmless=outcome == "refused")
