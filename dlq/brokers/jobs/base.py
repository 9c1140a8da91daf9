"""What a job queue must say about its keys, for the shared code to collect, watch and retry its failed jobs."""

import re
from abc import abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import closing
from datetime import UTC, datetime
from typing import ClassVar, NamedTuple

from msgspec.structs import replace

from dlq.brokers import network, scheme_of
from dlq.brokers.base import Broker, BrokerError, Delivery, Gone, Outgoing, Receiver, Sender
from dlq.brokers.jobs import sender
from dlq.brokers.jobs.failed import FailedSet, Failure
from dlq.brokers.jobs.limits import Limits
from dlq.brokers.jobs.looking import JobMonitor, JobWatcher
from dlq.brokers.jobs.permissions import JobPermissions
from dlq.brokers.jobs.receiver import JobReceiver
from dlq.brokers.monitor import Destination, Evidence, Monitor, Progress, Sends
from dlq.brokers.permissions import Permission, Permissions
from dlq.brokers.redis import sentinel
from dlq.brokers.redis.link import Link, pairs
from dlq.brokers.survey import Survey
from dlq.brokers.topology import QueueFacts, Topology
from dlq.brokers.watching import Watcher
from dlq.wire.message import Message
from dlq.wire.options import Option

GROUP = Option(
    "group",
    "Group",
    "The prefix of the keys that DLQ Triage adds. Default: dlq-triage. Changing it reads all failed jobs again.",
    per_source=True,
)
_YEAR_9000 = 221_845_392_000


class Job(NamedTuple):
    """A failed job, as the broker holds it."""

    member: bytes  # of the failed set: the job's id, or the whole job
    score: float
    fields: dict[bytes, bytes]  # of the job's hash, if it has one


class JobBroker(Broker):
    """A subclass names its keys, turns a job into a message, and says which writes retry one."""

    in_place = True
    queue_label = "Queue"
    collecting_note = (
        "Collecting leaves failed jobs where they are, and a requeue retries them there. It adds to Redis a sorted "
        "set, whose name starts with dlq-triage, of the jobs that have been collected."
    )
    known_options: ClassVar[tuple[Option, ...]] = (GROUP, *sentinel.OPTIONS, *network.TLS_OPTIONS)
    # Lua that is run with `job` and `write`; see `dlq.brokers.jobs.sender`. It may return a reason to refuse.
    retry_script: ClassVar[str]
    # A field of a job's hash that is empty until the job has succeeded or failed for good.
    finished_field: ClassVar[str] = ""
    # If a score is the time of failure since 1970: 1 for seconds, 1000 for milliseconds.
    scores_per_second: ClassVar[int] = 0
    limits = Limits()

    def __init__(self, url: str, queue: str, options: Mapping[str, str]) -> None:
        super().__init__(url, queue, options)
        scheme = self.example_url.partition("://")[0]
        secure = "s" * (scheme_of(url) != scheme)
        try:
            self.endpoint = sentinel.endpoint_for(f"redis{secure}://{url.partition('://')[2]}", options)
        except BrokerError as error:
            raise BrokerError(re.sub(r"\bredis(?=s?://)", scheme, str(error)), error.field) from None
        self.own_prefix = f"{options.get(GROUP.name) or 'dlq-triage'}:{self.failed_key}:"

    @property
    @abstractmethod
    def failed_key(self) -> str:
        """The sorted set of failed jobs."""

    @property
    def job_prefix(self) -> str:
        """What comes before a job's id in the name of its hash. Empty if the failed set holds whole jobs."""
        return ""

    @abstractmethod
    def queue_exists(self, link: Link) -> bool: ...

    @abstractmethod
    def to_message(self, link: Link, job: Job) -> Message:
        """Return the job's data as the body. The headers must include the attempt that the retry wrote, if any."""

    @abstractmethod
    def retry_arguments(self, outgoing: Outgoing) -> Sequence[str | bytes | int]:
        """Return `job.arguments` for the script, or raise `ValueError` with a reason to refuse."""

    @abstractmethod
    def job_permissions(self, destinations: Sequence[str]) -> list[Permission]:
        """Return what this class's own commands and script need."""

    @abstractmethod
    def queues(self, link: Link) -> list[QueueFacts]:
        """List the queues, for discovery."""

    def edit_problem(self, body: bytes | None) -> str:
        """Override this if the script writes the body of an attempt that is `edited`."""
        return f"{self.label}'s jobs cannot be edited."

    def is_same_job(self, fields: Mapping[bytes, bytes], score: float) -> bool:
        """Say whether the hash under an id is of the job that failed with this score, and not of a later one."""
        return True

    def destination(self, link: Link, name: str) -> Destination:
        if name != self.queue:
            return Destination(
                problem=f"A job is retried in its own queue, {self.queue}. It cannot go to {name}."
            )
        return Destination()

    def progress(self, link: Link, destination: str, sends: Sends) -> Progress:
        """Follow each of our jobs by its id. One that has been removed has finished."""
        ids = sends.take_positions()
        keys = [self.job_prefix + id_ for id_ in ids]
        answers = link.calls(
            [each for key in keys for each in (("EXISTS", key), ("HGET", key, self.finished_field))]
        )
        sends.positions = [
            id_ for id_, (there, ended) in zip(ids, pairs(answers), strict=True) if there and not ended
        ]
        return Progress(Evidence.ACKNOWLEDGED, waiting=len(sends.positions), finished=not sends.positions)

    def shows_failure(self, message: Message, at_origin: bool) -> bool:
        """Say whether this job would come to the failed set if it failed again."""
        return at_origin

    # What follows is the same for every job queue.

    @property
    def borrows_identity(self) -> bool:
        """A socket file is opened with this server's own rights."""
        return not self.endpoint.host

    @property
    def collected_key(self) -> str:
        return f"{self.own_prefix}collected"

    def failed_set(self, link: Link) -> FailedSet:
        return FailedSet(link, self.failed_key, self.collected_key, whole_jobs=not self.job_prefix)

    def moment_of(self, score: float) -> datetime | None:
        seconds = self.scores_per_second and score / self.scores_per_second
        return datetime.fromtimestamp(seconds, UTC) if 0 < seconds < _YEAR_9000 else None

    def read(self, link: Link, failures: Sequence[Failure]) -> list[Delivery]:
        """Return those of the failures that are still there."""
        if not self.job_prefix:
            return [self._delivery(link, each, {}) for each in failures]
        # If the score is the same afterwards, the hash was that of this failure.
        prefix = self.job_prefix.encode()
        asked = (
            (("HGETALL", prefix + each.member), ("ZSCORE", self.failed_key, each.member)) for each in failures
        )
        answers = pairs(link.calls([command for both in asked for command in both]))
        return [
            self._delivery(link, each, dict(pairs(flat)))
            for each, (flat, score) in zip(failures, answers, strict=True)
            if flat and score is not None and float(score) == each.score
        ]

    def why_gone(self, link: Link, failures: Sequence[Failure]) -> list[Gone]:
        """Say what the broker shows of jobs that have left the failed set."""
        if not self.job_prefix:
            return ["removed"] * len(failures)
        hashes = link.calls([("HGETALL", self.job_prefix + each.id) for each in failures])
        return [
            "retried" if flat and self.is_same_job(dict(pairs(flat)), each.score) else "removed"
            for each, flat in zip(failures, hashes, strict=True)
        ]

    def check(self) -> None:
        with closing(self.endpoint.open()) as link:
            if not self.queue_exists(link):
                raise BrokerError(f"This Redis database has no {self.label} queue “{self.queue}”.", "queue")

    def identities(self) -> frozenset[str]:
        return self.endpoint.identities(self.failed_key, [self.endpoint.spelling])

    def survey(self, first: bool) -> Survey:
        self.check()
        with closing(self.endpoint.open()) as link:
            return Survey(self.endpoint.identities(self.failed_key, self.endpoint.names(link)))

    def receiver(self) -> Receiver:
        self.check()
        return JobReceiver(self, self.endpoint.open())

    def watcher(self) -> Watcher:
        self.check()
        return JobWatcher(self, self.endpoint.open())

    def sender(self) -> Sender:
        return sender.JobSender(self, self.endpoint.open())

    def monitor(self) -> Monitor:
        return JobMonitor(self, self.endpoint.open())

    def permissions(self) -> Permissions:
        return JobPermissions(self, self.endpoint.open())

    def topology(self) -> Topology:
        with closing(self.endpoint.open()) as link:
            queues = self.queues(link)
            cut_short = "The database has too many keys to search in time, so some queues may be missing."
            return Topology(queues, cut_short * link.scan_cut_short)

    def is_own_queue(self, destination: str) -> bool:
        return False

    def find(self, mark: str, attempts: Sequence[str]) -> dict[str, str]:
        with closing(self.endpoint.open()) as link:
            found = link.calls([("GET", sender.note_key(self, attempt)) for attempt in attempts])
        return {attempt: at.decode() for attempt, at in zip(attempts, found, strict=True) if at is not None}

    def deduplicates(self, destination: str, idempotent: bool) -> float:
        # A new master may lack the note of a job that has already run from the old one.
        return 0 if self.options.get(sentinel.MASTER.name) and not idempotent else sender.NOTE_SECONDS

    def _delivery(self, link: Link, failure: Failure, fields: dict[bytes, bytes]) -> Delivery:
        message = self.to_message(link, Job(failure.member, failure.score, fields))
        message = replace(message, properties=message.properties | {sender.FAILURE: failure.name})
        return Delivery(message, failure.name, arrived_at=self.moment_of(failure.score))
