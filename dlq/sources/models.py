"""The tables of connections, sources, their status and the kill switch."""

import re
from datetime import datetime, timedelta
from functools import cached_property

import msgspec
from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from dlq import brokers
from dlq.brokers.base import Broker, BrokerError
from dlq.sources import logins
from dlq.sources.logins import Login
from triage.core import sql
from triage.core.encryption import decrypt
from triage.core.problems import Problem
from triage.core.resilience import Breaker

# A collector reports every second or so; one that has been silent for this long is down.
COLLECTOR_SILENCE = timedelta(seconds=20)
# A collector's process reports its subscriptions at least once a second.
SUBSCRIPTION_SILENCE = timedelta(seconds=3)
# The sources that a collector should be reading.
COLLECTED = Q(pushed=False, paused=False)
_DEAD = r"(?:dlq|dlt|dead(?:[._-]?letters?)?(?:[._-]?queue)?|errors?|failed)"
_DEAD_AFFIX = re.compile(rf"^{_DEAD}[._:-]|[._:-]{_DEAD}(?=(?:\.fifo)?$)", re.IGNORECASE)


def collector_problem(reported_at: datetime, reported: str) -> str:
    """Say why a source is not being collected, given its collector's last report. Empty if it is."""
    if timezone.now() - reported_at > COLLECTOR_SILENCE:
        return "No collector is reading this source. Is `triage collect` running?"
    return reported


class Connection(models.Model):
    """One broker's address and credentials, shared by its sources."""

    name = models.CharField(unique=True)
    team = models.ForeignKey(
        "access.Team",
        models.PROTECT,
        null=True,
        related_name="owned_connections",
        help_text="Its admins may change it, and connect any queue through it.",
    )
    scheme = models.CharField()
    address = models.CharField(help_text="Where it is, without credentials, for showing.")
    credentials = models.TextField(help_text="The URL and the options, encrypted.")
    automatic = models.BooleanField(
        default=False, help_text="Made for a source's URL, and deleted once unused."
    )

    def __str__(self) -> str:
        return self.name

    @property
    def login(self) -> Login:
        return Login(**decrypt(self.credentials))

    def is_at(self, login: Login) -> bool:
        return _is_at(self, login)


def _is_at(saved: "Connection | Source", login: Login) -> bool:
    """Say whether another login leads to the same place as the saved one."""
    try:
        return saved.login.place == login.place
    except Problem:  # The secret key was lost, and the credentials are being entered again.
        return saved.address == login.address


class Mode(models.TextChoices):
    WATCH = "watch"  # counted and sampled, and left at the broker
    COLLECT = "collect"


class Source(models.Model):
    """One dead-letter queue, topic or stream that is watched or collected."""

    name = models.CharField(unique=True)
    team = models.ForeignKey(
        "access.Team", models.PROTECT, null=True, blank=True, related_name="owned_sources"
    )
    scheme = models.CharField()
    address = models.CharField(help_text="Where it is, without credentials, for showing.")
    connection = models.ForeignKey(Connection, models.PROTECT, null=True, related_name="connected_sources")
    credentials = models.TextField(help_text="Its options and, if it has no connection, its URL, encrypted.")
    mode = models.CharField(choices=Mode.choices, default=Mode.COLLECT, db_default=Mode.COLLECT)
    queue = models.CharField(blank=True)
    pushed = models.BooleanField()
    requeue_to = models.CharField(blank=True)
    watch_seconds = models.FloatField(default=30)
    bounce_seconds = models.FloatField(
        default=0, help_text="The watch time that bounces have shown it needs."
    )
    idempotent = models.BooleanField(default=False)
    retry_attempts = models.PositiveSmallIntegerField(default=3)
    retry_deadline_seconds = models.PositiveIntegerField(default=3600)
    retry_rate = models.FloatField(default=5)
    retry_to = models.JSONField(default=list)
    retention_days = models.PositiveIntegerField(default=30)
    paused = models.BooleanField(default=False)
    pause_reason = models.TextField(
        blank=True, db_default="", default="", help_text="Set if a check paused it."
    )
    accept_risk = models.BooleanField(default=False, db_default=False)
    identities = ArrayField(
        models.TextField(), default=list, db_default=[], help_text="Names for its queue: see `Survey`."
    )
    surveyed = models.BooleanField(
        default=True, db_default=True, help_text="False while its first survey has not been passed."
    )
    stopped = models.BooleanField(default=False, help_text="This source's kill switch.")
    created_at = models.DateTimeField(default=timezone.now)

    def __str__(self) -> str:
        return self.name

    @cached_property
    def login(self) -> Login:
        if self.connection:
            return self.connection.login
        return Login(decrypt(self.credentials)["url"], logins.split(self.scheme, self.options)[0])

    def is_at(self, login: Login) -> bool:
        return _is_at(self, login)

    @property
    def url(self) -> str:
        return self.login.url

    @cached_property
    def options(self) -> dict[str, str]:
        """Those that it holds itself, which include all that say how to read a message."""
        return dict(decrypt(self.credentials)["options"])

    @property
    def readable_options(self) -> dict[str, str]:
        """Empty if the secret key that opens them is lost, so that entries stay readable."""
        try:
            return self.options
        except Problem:
            return {}

    @cached_property
    def broker(self) -> Broker:
        return self.login.broker(self.queue, self.options)

    @property
    def named_after(self) -> str:
        """The queue that its own is named after, such as orders for orders.dlq. Empty if there is none."""
        name, found = _DEAD_AFFIX.subn("", self.queue, count=1)
        return name if found else ""

    @property
    def blind_spots(self) -> str:
        try:
            return self.broker.blind_spots() or self.collector.blind_spots
        except (BrokerError, Problem):  # Its `problem` says what is wrong with the settings.
            return ""

    @property
    def in_place(self) -> bool:
        """Whether collecting leaves its jobs at the broker, and a requeue retries them there."""
        try:
            return brokers.adapter(self.scheme).in_place
        except BrokerError:  # Its plugin is no longer installed.
            return False

    @property
    def takes_back(self) -> bool:
        try:
            return self.broker.takes_back
        except (BrokerError, Problem):
            return False

    @property
    def watched(self) -> bool:
        return self.mode == Mode.WATCH

    @property
    def at_broker(self) -> int:
        """The broker's own count of a watched queue, and 0 for a collected one."""
        return self.queue_count.depth if self.watched else 0

    def oldest_with_broker(self, oldest_entry: datetime | None) -> datetime | None:
        """Return the earlier of its oldest entry's time and that of a watched queue's oldest message."""
        return min(
            filter(None, (oldest_entry, self.queue_count.oldest_at if self.watched else None)), default=None
        )

    @property
    def problem(self) -> str:
        """Why it is not being watched or collected, if it should be."""
        if self.pushed or self.paused:
            return ""
        return collector_problem(self.collector.reported_at, self.collector.problem)

    @property
    def healthy(self) -> bool:
        return not self.problem

    @property
    def still_collected(self) -> bool:
        """Whether a collector may still take messages. That of a quiet source reports rarely, but stays subscribed."""
        subscribed = Subscription.objects.filter(source_id=self.pk, expires_at=None)
        if subscribed.filter(reported_at__gte=Now() - SUBSCRIPTION_SILENCE).exists():
            return True
        if self.watched and self.queue_count.read_at:
            return False
        reporting = timezone.now() - self.collector.reported_at < timedelta(seconds=1.5)
        return reporting or not (self.paused or self.watched)

    def lock(self) -> None:
        """Take turns, until the transaction ends, with others who de-duplicate or settle attempts here."""
        sql.lock(f"source {self.pk}")


class CollectorStatus(models.Model):
    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="collector")
    reported_at = models.DateTimeField(default=timezone.now)
    read_until = models.DateTimeField(null=True, help_text="All that had arrived by then has been stored.")
    backlog = models.BigIntegerField(default=0)
    problem = models.TextField(blank=True)
    loss_warning = models.TextField(blank=True, default="", db_default="")
    blind_spots = models.TextField(blank=True, default="", db_default="")
    survey_at = models.DateTimeField(db_default=Now(), help_text="When its next survey is due.")


class QueueCount(models.Model):
    """A source's queue as the broker counts it, and the part of that which was there first and pages nobody."""

    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="queue_count")
    since = models.DateTimeField(
        default=timezone.now, help_text="When it was connected, or changed its mode."
    )
    counted = models.BooleanField(default=True, help_text="False if the broker was not asked then.")
    found = models.BigIntegerField(default=0, help_text="The backlog that was there then.")
    remaining = models.BigIntegerField(
        null=True,
        default=0,
        help_text="How much of the backlog is still at the broker. Null if not known yet.",
    )
    changed_at = models.DateTimeField(default=timezone.now, help_text="When some of it was last collected.")
    reported = models.BooleanField(default=True)
    # The others are kept while it is watched. After a take-over, `depth` counts down as the queue is collected.
    read_at = models.DateTimeField(null=True)
    depth = models.BigIntegerField(default=0)
    oldest_at = models.DateTimeField(null=True)
    added = models.BigIntegerField(null=True, help_text="See `QueueStats.added`.")
    new_since = models.DateTimeField(null=True, help_text="Since when it has held more than the backlog.")
    given_back = models.BigIntegerField(
        default=0, help_text="Our own messages, which have joined the backlog."
    )

    @property
    def new(self) -> int:
        """How many of the messages at the broker arrived after the backlog, while the queue was watched."""
        return 0 if self.remaining is None else max(0, self.depth - self.remaining)


class Subscription(models.Model):
    """One collector's connection to a queue. It outlives its source, as the connection can."""

    id = models.UUIDField(primary_key=True)
    identities = ArrayField(models.TextField())
    source_id = models.BigIntegerField(null=True)
    reported_at = models.DateTimeField(db_default=Now())
    expires_at = models.DateTimeField(null=True, help_text="Set once it has ended.")
    read_until = models.DateTimeField(null=True, help_text="How far this collector has read and stored.")


class Gap(models.Model):
    """Messages that the broker removed before they were collected."""

    source = models.ForeignKey(Source, models.CASCADE, related_name="gaps", db_index=False)
    place = models.TextField()
    after = models.TextField(help_text="How far we had read there.")
    lost = models.BigIntegerField(null=True)
    noticed_at = models.DateTimeField()
    acknowledged_at = models.DateTimeField(null=True)

    class Meta:
        constraints = (
            models.UniqueConstraint(fields=("source", "place", "after"), name="one_gap_a_position"),
        )


class RetryStatus(models.Model):
    """The breaker and the token bucket that a source's automatic retries share."""

    source = models.OneToOneField(Source, models.CASCADE, primary_key=True, related_name="retries")
    breaker = models.JSONField(default=dict)
    bucket = models.JSONField(default=dict)
    succeeded_at = models.DateTimeField(
        null=True, help_text="When the latest retry that stayed away was sent."
    )

    @property
    def breaker_state(self) -> str:
        return msgspec.convert(self.breaker, Breaker).state(timezone.now().timestamp())


class KillSwitch(models.Model):
    """While a row exists, nothing is sent from any source."""

    actor = models.CharField()
    reason = models.TextField(blank=True)
    at = models.DateTimeField(default=timezone.now)
