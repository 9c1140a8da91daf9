"""The tables of actions, their selections, waves and attempts."""

import secrets
import uuid
from datetime import datetime
from typing import NamedTuple

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now
from django.utils import timezone

from dlq.entries.models import Entry
from dlq.sources.models import Source
from triage.core.models import Counter


class Kind(models.TextChoices):
    REQUEUE = "requeue"
    RESEND = "resend"
    SEND_AGAIN = "send_again", "Send again"
    GIVE_BACK = "give_back", "Give back"
    SKIP = "skip"
    REOPEN = "reopen"
    ANNOTATE = "annotate"
    MARK_SENT = "mark_sent", "Mark sent"
    MARK_UNKNOWN = "mark_unknown", "Mark outcome unknown"
    ERASE = "erase"

    @property
    def sends(self) -> bool:
        return self.reaches_consumers or self == Kind.GIVE_BACK

    @property
    def reaches_consumers(self) -> bool:
        return self in (Kind.REQUEUE, Kind.RESEND, Kind.SEND_AGAIN)


class Outcome(models.TextChoices):
    SENDING = "sending"
    SENT = "sent"
    CONFIRMED = "confirmed"
    BOUNCED = "bounced"
    REFUSED = "refused"
    UNKNOWN = "unknown"


class Tally(NamedTuple):
    """A selection's entries of one source, origin and group."""

    source_id: int
    origin: str
    group_id: int
    size: int
    example: int  # an entry's id
    first_failed_at: datetime
    attempted_before: int


class FailurePeriod(models.Model):
    """When the oldest and the newest of some entries first failed. What 0.1.0 stored has neither."""

    first_failed_at = models.DateTimeField(null=True)
    last_failed_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True


class Selection(FailurePeriod):
    """The entries that a preview showed. An entry whose state has changed since is no longer part of it."""

    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    kind = models.CharField(choices=Kind.choices)
    to = models.CharField(blank=True)
    edit = models.BinaryField(null=True, help_text="The `Edit` that was previewed, as JSON.")
    sources = models.JSONField(
        default=dict, help_text="Where its sources sent to: see `dlq.actions.destinations`."
    )
    entry_ids = ArrayField(models.BigIntegerField())
    count = models.BigIntegerField()
    oldest = models.IntegerField(
        default=0, db_default=0, help_text="This many of the first ids are older than all the others."
    )
    tallies = models.JSONField(null=True, help_text="A `Tally` for each source, origin and group.")
    source_counts = models.JSONField(default=dict, db_default={}, help_text="Its entries, by source id.")
    left_out = models.JSONField(default=dict, help_text="How many were left out, by reason.")
    description = models.CharField(blank=True)
    frozen_at = models.DateTimeField()

    @property
    def source_ids(self) -> list[int]:
        return sorted(map(int, self.source_counts))


def _token() -> str:
    return secrets.token_hex(8)


class Action(FailurePeriod):
    """One request by a person or policy, over a frozen set of entries."""

    class State(models.TextChoices):
        AWAITING_APPROVAL = "awaiting_approval"
        PENDING = "pending"
        RUNNING = "running"
        WATCHING = "watching"
        PAUSED = "paused"
        HALTED = "halted"
        DONE = "done"
        CANCELLED = "cancelled"

    ACTIVE = (State.PENDING, State.RUNNING, State.WATCHING)

    kind = models.CharField(choices=Kind.choices)
    actor = models.CharField()
    person = models.CharField(blank=True, db_default="", help_text="Who is behind a token or a policy.")
    automatic = models.BooleanField(default=False, help_text="An automatic retry.")
    policy_id = models.BigIntegerField(null=True, help_text="The policy that made it, which may be gone.")
    note = models.TextField(blank=True)
    description = models.CharField(blank=True, help_text="The selection in words, masked.")
    selection = models.ForeignKey(Selection, models.SET_NULL, null=True)
    total = models.BigIntegerField()
    left_out = models.JSONField(default=dict, help_text="What the preview left out, by reason.")
    source_ids = ArrayField(models.BigIntegerField(), default=list, help_text="Of its entries.")
    source_counts = models.JSONField(default=dict, db_default={}, help_text="Its entries, by source id.")
    start_at = models.DateTimeField(null=True)
    needs_approval = models.BooleanField(default=False, db_default=False)
    approved_by = models.CharField(blank=True, db_default="")
    approved_at = models.DateTimeField(null=True)
    override_reason = models.TextField(blank=True, db_default="", help_text="Set if an admin overrode.")
    ramp = models.BooleanField(default=True)
    rate = models.FloatField(null=True)
    to = models.CharField(blank=True)
    edit = models.BinaryField(
        null=True, help_text="An `Edit` as JSON, dropped with the contents of its entries."
    )
    overwrite_newer = models.BooleanField(
        default=False, help_text="Send to a compacted topic even where a key has a newer record."
    )
    idempotency_key = models.CharField(null=True, unique=True)
    request_digest = models.CharField(blank=True)
    token = models.CharField(default=_token, unique=True, help_text="The first half of its attempts' ids.")
    state = models.CharField(choices=State.choices, default=State.PENDING)
    reason = models.TextField(blank=True, help_text="Why it waits, or why it halted.")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    finished_at = models.DateTimeField(null=True)
    # The worker's own notes.
    read = models.BigIntegerField(default=0, help_text="How far into the selection it has come.")
    taken = models.BigIntegerField(default=0, help_text="How many of those it could claim or change.")
    first_wave = models.IntegerField(default=1, help_text="Where the ramp starts; a resume moves it on.")
    stepwise = models.BooleanField(default=False, help_text="Each wave carries one entry per key.")
    in_flight = models.JSONField(null=True, help_text="Batches whose outcomes may not be recorded.")
    bucket = models.JSONField(default=dict)
    flows = models.JSONField(default=dict, help_text="A `Flow` for each route, since the ramp started.")
    asked_routes = models.JSONField(
        default=list, help_text="It has halted because it cannot see failures on these routes."
    )
    accepted_routes = models.JSONField(
        default=list, help_text="A person or a receipt has said to go on along these all the same."
    )
    wake_at = models.DateTimeField(null=True, help_text="When a worker is next needed, if ever.")
    woken_at = models.DateTimeField(null=True)
    lease = models.UUIDField(null=True)
    lease_until = models.DateTimeField(null=True)
    judged = models.BooleanField(default=False, help_text="A breaker has counted its outcomes.")

    class Meta:
        indexes = [
            models.Index(fields=["wake_at"], condition=Q(wake_at__isnull=False), name="action_due"),
            models.Index(fields=["state"], condition=Q(finished_at=None), name="action_unfinished"),
            models.Index(fields=["id"], condition=Q(automatic=True, judged=False), name="action_unjudged"),
            models.Index(fields=["person", "created_at"], name="action_by_person"),
            models.Index(
                fields=["policy_id", "id"], condition=Q(policy_id__isnull=False), name="action_by_policy"
            ),
        ]

    @property
    def sends(self) -> bool:
        return Kind(self.kind).sends

    @property
    def active(self) -> bool:
        return self.state in self.ACTIVE

    @property
    def scheduled(self) -> bool:
        """Whether its `start_at` is still to come."""
        return self.start_at is not None and self.start_at > timezone.now()

    def attempt_id(self, entry_id: int) -> str:
        """Return an attempt's public id. An action tries each entry at most once, so the pair names it."""
        return f"{self.token}-{entry_id}"


class Wave(models.Model):
    action = models.ForeignKey(Action, models.CASCADE, related_name="waves")
    number = models.IntegerField()
    size = models.BigIntegerField(null=True, help_text="The most that it may send; empty for the rest.")
    started_at = models.DateTimeField(default=timezone.now)
    sent_at = models.DateTimeField(null=True)
    consumed_at = models.DateTimeField(null=True)
    watch_seconds = models.FloatField(default=0)
    ended_at = models.DateTimeField(null=True)
    passed = models.BooleanField(null=True)
    strays = models.BigIntegerField(
        default=0, help_text="Dead letters that it caused and that rejoined no entry."
    )
    failed_places = ArrayField(
        models.IntegerField(), default=list, help_text="Of its latest attempts that failed, last first."
    )
    evidence = models.CharField(blank=True, default="", help_text="How it is known to have been consumed.")
    blind_groups = models.JSONField(default=list, help_text="Groups whose bounces cannot be recognised.")
    blind_origins = models.JSONField(
        default=list, db_default=[], help_text="Origins whose consumers wrap a bounce, and may change it."
    )

    class Meta:
        constraints = [models.UniqueConstraint(fields=["action", "number"], name="wave_numbers")]


class Attempt(models.Model):
    """One sending of one entry. It is committed before the message is published."""

    pk = models.CompositePrimaryKey("entry", "action")
    entry = models.ForeignKey(
        Entry, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="attempts"
    )
    action = models.ForeignKey(
        Action, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="attempts"
    )
    source = models.ForeignKey(Source, models.DO_NOTHING, db_constraint=False, db_index=False)
    number = models.IntegerField()
    wave = models.IntegerField(help_text="0 for a refusal that no consumer saw.")
    place = models.IntegerField(null=True, help_text="How many of its wave were sent before it.")
    revision = models.IntegerField()
    destination = models.CharField(blank=True)
    outcome = models.CharField(choices=Outcome.choices, db_default=Outcome.SENDING)
    reason = models.TextField(db_default="")
    position = models.CharField(null=True)
    mark = models.TextField(null=True, help_text="Set while an unknown outcome may still settle by itself.")
    resends = models.SmallIntegerField(
        db_default=0, help_text="Under the same id, which the receiver de-duplicates."
    )
    body_hash = models.BinaryField(null=True, help_text="Of what was sent, if a bounce would come wrapped.")
    same_error = models.BooleanField(null=True, help_text="Of a bounce.")
    started_at = models.DateTimeField(db_default=Now())
    finished_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=["action", "wave"], name="attempt_by_action"),
            models.Index(
                fields=["position"], condition=Q(position__isnull=False), name="attempt_by_position"
            ),
            models.Index(fields=["source"], condition=Q(mark__isnull=False), name="attempt_unsettled"),
            models.Index(fields=["body_hash"], condition=Q(body_hash__isnull=False), name="attempt_by_body"),
        ]

    @property
    def public_id(self) -> str:
        return self.action.attempt_id(self.entry_id)


class AttemptCount(Counter):
    """Attempts by outcome, kept by triggers. Counts outlive the attempts that retention removes."""

    action_id = models.BigIntegerField()
    wave = models.IntegerField()
    source_id = models.BigIntegerField()
    outcome = models.CharField(choices=Outcome.choices)

    class Meta:
        indexes = [
            models.Index(fields=["action_id", "wave"], name="attemptcount_by_action"),
            models.Index(fields=["id"], condition=Q(fresh=True), name="attemptcount_fresh"),
        ]


class Item(models.Model):
    """An entry that an action changed or annotated without sending it."""

    pk = models.CompositePrimaryKey("entry", "action")
    entry = models.ForeignKey(
        Entry, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="items"
    )
    action = models.ForeignKey(Action, models.DO_NOTHING, db_constraint=False, related_name="items")
