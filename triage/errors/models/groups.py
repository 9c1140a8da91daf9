"""Groups, their fingerprints, their history and their counts."""

from datetime import datetime
from typing import Any, Self

from django.contrib.postgres.fields import ArrayField
from django.db import models
from django.db.models import F, Func, Q
from django.db.models.functions import Coalesce, Greatest
from django.utils import timezone

from triage.core.models import Counter
from triage.diagnosis.classes.advice import ADVICE, Advice
from triage.diagnosis.types import ErrorClass

CLASS_CHOICES = [(name.value, name.value) for name in ErrorClass]


def _pending(total: str, field: "models.Field[Any, Any]") -> Func:
    """Return a total of a group's tallies. As SQL, since the ORM takes a millisecond to build a subquery."""
    template = f"(SELECT {total} FROM errors_tally pending WHERE pending.group_id = %(expressions)s)"
    return Func(F("pk"), template=template, output_field=field)


class GroupQuerySet(models.QuerySet["Group"]):
    def unmerged(self) -> Self:
        """Leave out the groups that were merged into others."""
        return self.filter(merged_into=None)

    def counted(self) -> Self:
        """Add `exact_depth`, `exact_events` and `exact_last_seen`, which include the tallies not yet folded."""
        return self.annotate(
            exact_depth=F("depth") + _pending("coalesce(sum(depth), 0)::int8", models.BigIntegerField()),
            exact_events=F("events") + _pending("coalesce(sum(events), 0)::int8", models.BigIntegerField()),
            exact_last_seen=Greatest("last_seen", _pending("max(last_seen)", models.DateTimeField())),
        )


class Handling(models.Model):
    """What people have done about a group. Each team has its own, and the group itself has the installation's."""

    class State(models.TextChoices):
        OPEN = "open"
        ACKNOWLEDGED = "acknowledged"
        RESOLVED = "resolved"

    state = models.CharField(choices=State.choices, default=State.OPEN)
    owner = models.CharField(blank=True)
    # The latest resolution. It outlives a regression, to show what worked last time.
    root_cause = models.TextField(blank=True)
    resolution = models.TextField(blank=True)
    resolved_at = models.DateTimeField(null=True)
    resolved_by = models.CharField(blank=True)
    resolved_in = models.CharField(blank=True, help_text="The release that holds the fix.")
    regressed_at = models.DateTimeField(null=True)
    ticket = models.CharField(blank=True, default="", db_default="", help_text="The URL of its ticket.")

    class Meta:
        abstract = True

    @property
    def handling(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in Handling._meta.fields}


class Group(Handling):
    """Entries and events with one root cause."""

    class ClassBy(models.TextChoices):
        BUILT_IN = "built-in"
        RULE = "rule"
        PERSON = "person"  # rules leave such a class alone

    title = models.CharField()
    error_class = models.CharField(choices=CLASS_CHOICES)
    rule = models.CharField()
    class_by = models.CharField(choices=ClassBy.choices, default=ClassBy.BUILT_IN)
    first_fingerprint = models.BigIntegerField(null=True, help_text="Its sample stands for the group.")
    code = models.CharField(blank=True)
    dependency = models.CharField(blank=True)
    timed_out = models.BooleanField(default=False)
    reporter = models.CharField(help_text="The source or service that saw it first.")
    handled_by_team = models.BooleanField(
        db_default=False,
        default=False,
        help_text="Its handling is a copy of one team's, and so does not hold for others.",
    )
    merged_into = models.ForeignKey("self", models.PROTECT, null=True, related_name="merged")
    created_at = models.DateTimeField(default=timezone.now, db_index=True)
    first_seen = models.DateTimeField()
    # These lag by the rows of `Tally` that have not been folded yet.
    last_seen = models.DateTimeField()
    last_release = models.CharField(blank=True)
    depth = models.BigIntegerField(default=0)
    events = models.BigIntegerField(default=0)

    objects = GroupQuerySet.as_manager()

    # Set by `counted()`.
    exact_depth: int
    exact_events: int
    exact_last_seen: datetime
    # Set by `own_parts.as_seen`: its first error came from outside the scope, and must not be shown.
    began_elsewhere = False

    class Meta:
        indexes = [
            models.Index(fields=["reporter", "created_at"], name="group_by_reporter"),
            models.Index(
                fields=["regressed_at"], condition=Q(regressed_at__isnull=False), name="group_regressed"
            ),
            *(
                models.Index(fields=[name, "id"], name=f"group_by_{name}")
                for name in ("last_seen", "depth", "events")
            ),
        ]

    def __str__(self) -> str:
        return self.title

    def get_absolute_url(self) -> str:
        return f"/groups/{self.pk}/"

    @property
    def advice(self) -> Advice:
        return ADVICE[ErrorClass(self.error_class)]

    @property
    def began_at(self) -> datetime:
        """The start of its present run of failures."""
        return self.regressed_at or self.first_seen


class TeamHandling(Handling):
    """One team's handling of a group or, with no team, that of the part which no team owns."""

    group = models.ForeignKey(Group, models.CASCADE, db_index=False, related_name="handlings")
    team = models.ForeignKey("access.Team", models.CASCADE, null=True, related_name="+")

    class Meta:
        constraints = [models.UniqueConstraint("group", Coalesce("team", 0), name="one_handling_per_team")]


class GroupPart(models.Model):
    """The failures that one source or service has had in a group. The other id is 0."""

    pk = models.CompositePrimaryKey("group", "source_id", "service_id")
    group = models.ForeignKey(Group, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="+")
    source_id = models.BigIntegerField(db_index=True)
    service_id = models.BigIntegerField()
    # These lag by the rows of `Tally` that have not been folded yet.
    failures = models.BigIntegerField()
    first_seen = models.DateTimeField(null=True)
    last_seen = models.DateTimeField(null=True)
    release = models.CharField(db_default="")

    class Meta:
        # With the group, or a team's list would read all of its services' parts once for each group.
        indexes = [models.Index(fields=["service_id", "group"], name="grouppart_by_service")]


class GroupNote(models.Model):
    """One line of a group's history: a person's note, or something that was done to it."""

    class Kind(models.TextChoices):
        NOTE = "note", "wrote"
        ASSIGNED = "assigned", "set the owner"
        ACKNOWLEDGED = "acknowledged", "acknowledged it"
        RESOLVED = "resolved", "resolved it"
        REOPENED = "reopened", "reopened it"
        REGRESSED = "regressed", "saw it come back"
        MERGED = "merged", "merged"
        SPLIT = "split", "undid a learned merge"
        RECLASSIFIED = "reclassified", "changed the class"
        TICKET = "ticket", "set the ticket"

    group = models.ForeignKey(Group, models.CASCADE, related_name="notes")
    kind = models.CharField(choices=Kind.choices)
    actor = models.CharField()
    text = models.TextField(blank=True)
    team_ids = ArrayField(
        models.BigIntegerField(), null=True, help_text="The teams that may read it. None stands for all."
    )
    at = models.DateTimeField(default=timezone.now, db_index=True)


class Fingerprint(models.Model):
    """The key that leads a failure to its group. Rows are never deleted, and `sample` never changes."""

    # Random, so that a process's cache of samples stays right when a backup is restored under it.
    id = models.BigIntegerField(primary_key=True)
    value = models.CharField(unique=True)
    version = models.SmallIntegerField()
    group = models.ForeignKey(Group, models.PROTECT, related_name="fingerprints")
    sample = models.BinaryField(help_text="The first `Error`, masked; later ones are compressed against it.")
    remasked = models.BinaryField(
        null=True, help_text="What is shown in place of `sample`, once more is masked."
    )
    masks = models.BigIntegerField(
        null=True, help_text="The signature of the masks that it was last masked with."
    )


class Tally(models.Model):
    """A change to a group's counts. An incident is one hot group, so writers append instead of locking it."""

    group = models.ForeignKey(Group, models.DO_NOTHING, db_constraint=False, related_name="tallies")
    depth = models.BigIntegerField(db_default=0)
    events = models.BigIntegerField(db_default=0)
    first_seen = models.DateTimeField(null=True)
    last_seen = models.DateTimeField(null=True)
    release = models.CharField(db_default="")
    # For `GroupPart`. All three are 0 in a change of depth.
    source_id = models.BigIntegerField(db_default=0)
    service_id = models.BigIntegerField(db_default=0)
    failures = models.BigIntegerField(db_default=0)


class Rollup(Counter):
    """Failures per minute: entries of a source, or events of a service. The other id is 0."""

    minute = models.DateTimeField()
    group = models.ForeignKey(Group, models.DO_NOTHING, db_constraint=False, db_index=False)
    source_id = models.BigIntegerField(db_default=0)
    service_id = models.BigIntegerField(db_default=0)

    class Meta:
        indexes = [
            models.Index(fields=["group", "minute"], name="rollup_by_group"),
            models.Index(fields=["minute"], name="rollup_by_minute"),
            # So that a team's charts do not read the other teams' rows.
            models.Index(
                fields=["source_id", "service_id", "minute"],
                include=["group", "count"],
                name="rollup_by_reporter",
            ),
            models.Index(
                fields=["group", "source_id", "service_id", "minute"],
                include=["count"],
                name="rollup_by_part",
            ),
            models.Index(fields=["minute"], condition=Q(minute__minute__gt=0), name="rollup_not_hourly"),
            models.Index(fields=["id"], condition=Q(fresh=True), name="rollup_fresh"),
        ]


class GroupRollup(models.Model):
    """The folded rows of `Rollup` by group, kept by triggers, so that a chart need not visit every source."""

    pk = models.CompositePrimaryKey("group_id", "minute")
    group_id = models.BigIntegerField()
    minute = models.DateTimeField()
    entries = models.BigIntegerField()
    events = models.BigIntegerField()

    class Meta:
        indexes = [
            models.Index(
                fields=["minute"], include=["group_id", "entries", "events"], name="grouprollup_by_minute"
            )
        ]


class ClassRollup(models.Model):
    """The folded rows of `Rollup` by class, so that a chart of everything need not visit every group.

    The fold adds to it, and triggers follow changes to roll-ups and classes. It outlives
    the roll-ups, so its totals never expire.
    """

    pk = models.CompositePrimaryKey("minute", "error_class")
    minute = models.DateTimeField()
    error_class = models.CharField()
    entries = models.BigIntegerField()
    events = models.BigIntegerField()
