"""Entries and their bytes. These tables are written in bulk, so their foreign keys have no constraints."""

from functools import cached_property

from django.db import models
from django.db.models import Q
from django.db.models.functions import Coalesce, Now

from dlq.entries import codec
from dlq.sources.models import Source
from dlq.wire.message import FailureInfo, Message
from triage.core.models import Counter
from triage.errors.models import Fingerprint, Group

ERASED = "Its contents were erased."  # why an erased entry cannot be sent


class State(models.TextChoices):
    OPEN = "open"
    QUEUED = "queued"
    UNKNOWN = "unknown"
    REQUEUED = "requeued"
    SKIPPED = "skipped"


class Gone(models.TextChoices):
    """Why a job that was left at its broker is no longer there."""

    TRIMMED = "trimmed"
    RETRIED = "retried"
    REMOVED = "removed"


DEPTH_STATES = (State.OPEN, State.QUEUED, State.UNKNOWN)
RESOLVED_STATES = (State.REQUEUED, State.SKIPPED)


class Entry(models.Model):
    """One dead message, across all its failures. The row changes often, so it is kept narrow."""

    source = models.ForeignKey(Source, models.DO_NOTHING, db_constraint=False, db_index=False)
    group = models.ForeignKey(Group, models.DO_NOTHING, db_constraint=False, db_index=False)
    failed_at = models.DateTimeField(help_text="Its first failure, which fixes its place in the order.")
    changed_at = models.DateTimeField(db_default=Now(), help_text="The last change of state.")
    state = models.CharField(choices=State.choices, db_default=State.OPEN)
    previous_state = models.CharField(
        choices=State.choices, null=True, help_text="What it was before it was last queued or skipped."
    )
    origin = models.CharField(blank=True)
    key_hash = models.BigIntegerField(null=True)
    action = models.ForeignKey(
        "Action", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="queue"
    )
    held = models.BooleanField(db_default=False, help_text="Queued behind an earlier entry with its key.")
    attempt_count = models.IntegerField(db_default=0)
    revision = models.IntegerField(db_default=0, help_text="The revision that a requeue sends.")
    failure = models.IntegerField(db_default=0, help_text="The revision that holds the latest error.")
    possible_duplicate = models.BooleanField(db_default=False)
    preexisting = models.BooleanField(
        db_default=False, help_text="It was in the queue before collecting began, so it pages nobody."
    )
    explained = models.BooleanField(
        db_default=True, help_text="False while only the broker's reason is known."
    )
    traceable = models.BooleanField(db_default=True, help_text="A bounce would be recognised.")
    unsendable = models.CharField(db_default="", help_text="Why it must never be requeued.")
    gone = models.CharField(choices=Gone.choices, db_default="", help_text="Why its job left the broker.")
    parent = models.ForeignKey(
        "self", models.DO_NOTHING, null=True, db_constraint=False, db_index=False, related_name="linked"
    )
    retry_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(state="queued", action__isnull=False) | (~Q(state="queued") & Q(action=None)),
                name="only_queued_entries_have_a_holder",
            )
        ]
        indexes = [
            models.Index(fields=["state", "failed_at", "id"], name="entry_by_state"),
            models.Index(fields=["source", "state", "failed_at", "id"], name="entry_by_source"),
            models.Index(fields=["group", "state", "failed_at", "id"], name="entry_by_group"),
            models.Index(
                fields=["action", "held", "failed_at", "id"],
                condition=Q(action__isnull=False),
                name="entry_queue",
            ),
            models.Index(
                fields=["key_hash", "action"],
                condition=Q(key_hash__isnull=False)
                & (Q(state__in=["queued", "unknown"]) | Q(state="open", attempt_count__gt=0)),
                name="entry_key_holders",
            ),
            models.Index(fields=["parent"], condition=Q(parent__isnull=False), name="entry_by_parent"),
            models.Index(
                fields=["source", "retry_at"],
                condition=Q(retry_at__isnull=False, state="open"),
                name="entry_retries",
            ),
        ]

    @property
    def erased(self) -> bool:
        return self.unsendable == ERASED


class Revision(models.Model):
    """An entry's bytes at one moment. Only erasing changes a row."""

    class Kind(models.TextChoices):
        RECEIVED = "received"
        RETURNED = "returned"
        EDITED = "edited"
        ERASED = "erased"

    pk = models.CompositePrimaryKey("entry", "number")
    entry = models.ForeignKey(
        Entry, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="revisions"
    )
    number = models.IntegerField()
    kind = models.CharField(choices=Kind.choices)
    created_at = models.DateTimeField(db_default=Now())
    body = models.BinaryField(null=True)
    body_of = models.IntegerField(
        null=True, help_text="The revision that holds the body, if it came back equal."
    )
    key = models.BinaryField(null=True)
    packed = models.BinaryField(help_text="Headers, properties and the reading: see `dlq.entries.codec`.")
    fingerprint = models.ForeignKey(Fingerprint, models.DO_NOTHING, db_constraint=False, db_index=False)
    # What follows is derived from the above, unmasked.
    error_type = models.CharField(blank=True)
    error_message = models.CharField(blank=True)
    identity = models.BinaryField(null=True, help_text="A hash of what recognises this delivery again.")
    digest = models.BinaryField(null=True, help_text="A hash of its contents.")
    message_id = models.CharField(null=True)
    correlation_id = models.CharField(null=True)
    trace_id = models.CharField(null=True)

    class Meta:
        indexes = [
            models.Index(fields=[name], condition=Q(**{f"{name}__isnull": False}), name=f"revision_by_{name}")
            for name in ("identity", "message_id", "correlation_id", "trace_id")
        ]

    @cached_property
    def _contents(self) -> tuple[Message, FailureInfo]:
        holder = (
            self if self.body_of is None else Revision.objects.get(entry=self.entry_id, number=self.body_of)
        )
        body, key = (None if value is None else bytes(value) for value in (holder.body, self.key))
        return codec.unpack(body, key, bytes(self.packed), self.fingerprint_id)

    @property
    def message(self) -> Message:
        return self._contents[0]

    @property
    def info(self) -> FailureInfo:
        return self._contents[1]


class EntryCount(Counter):
    """Entries by source, group and state, kept by triggers. Group 0 holds each source's totals."""

    source_id = models.BigIntegerField()
    group_id = models.BigIntegerField()
    state = models.CharField(choices=State.choices)

    class Meta:
        indexes = [
            models.Index(
                fields=["group_id", "source_id", "state"], include=["count"], name="entrycount_by_group"
            ),
            models.Index(fields=["source_id"], name="entrycount_by_source"),
            models.Index(fields=["id"], condition=Q(fresh=True), name="entrycount_fresh"),
        ]


class PreexistingCount(Counter):
    """The preexisting entries that count toward depth, by source and group, kept by triggers."""

    source_id = models.BigIntegerField()
    group_id = models.BigIntegerField()

    class Meta:
        indexes = [
            models.Index(fields=["source_id", "group_id"], name="preexistingcount_by_source"),
            models.Index(fields=["id"], condition=Q(fresh=True), name="preexistingcount_fresh"),
        ]


class SavedView(models.Model):
    """A named filter of the entry list, shared within a team or, with none, by the installation-wide roles."""

    name = models.CharField(max_length=60)
    team = models.ForeignKey("access.Team", models.CASCADE, null=True, related_name="saved_views")
    query = models.CharField(max_length=2000)
    created_by = models.CharField()

    class Meta:
        constraints = [models.UniqueConstraint("name", Coalesce("team", 0), name="one_view_per_name")]
