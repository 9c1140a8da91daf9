import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import triage.errors.models.events


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="ClassRollup",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "minute", "error_class", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("minute", models.DateTimeField()),
                ("error_class", models.CharField()),
                ("entries", models.BigIntegerField()),
                ("events", models.BigIntegerField()),
            ],
        ),
        migrations.CreateModel(
            name="ClassRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(unique=True)),
                (
                    "error_class",
                    models.CharField(
                        choices=[
                            ("programmer", "programmer"),
                            ("validation", "validation"),
                            ("domain", "domain"),
                            ("auth", "auth"),
                            ("transient", "transient"),
                            ("resource", "resource"),
                            ("poison", "poison"),
                            ("contract", "contract"),
                            ("unknown", "unknown"),
                        ]
                    ),
                ),
                ("type", models.CharField(blank=True)),
                ("message", models.CharField(blank=True)),
                ("code", models.CharField(blank=True)),
                ("priority", models.IntegerField(default=0)),
                ("created_by", models.CharField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["-priority", "id"],
            },
        ),
        migrations.CreateModel(
            name="ErrorCode",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("code", models.CharField(unique=True)),
                (
                    "error_class",
                    models.CharField(
                        choices=[
                            ("programmer", "programmer"),
                            ("validation", "validation"),
                            ("domain", "domain"),
                            ("auth", "auth"),
                            ("transient", "transient"),
                            ("resource", "resource"),
                            ("poison", "poison"),
                            ("contract", "contract"),
                            ("unknown", "unknown"),
                        ]
                    ),
                ),
                ("message", models.TextField(blank=True, help_text="What end users are told.")),
                ("runbook", models.CharField(blank=True, help_text="A runbook's slug.")),
                ("created_by", models.CharField(blank=True)),
            ],
            options={
                "ordering": ["code"],
            },
        ),
        migrations.CreateModel(
            name="Event",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("occurred_at", models.DateTimeField()),
                ("received_at", models.DateTimeField()),
                ("digest", models.BigIntegerField(help_text="Tells apart reports that share a sender's id.")),
                ("sender_id", models.CharField(null=True)),
                ("reference", models.CharField(help_text="What an end user was given to quote.", null=True)),
                ("message_id", models.CharField(null=True)),
                ("correlation_id", models.CharField(null=True)),
                ("trace_id", models.CharField(null=True)),
                ("release", models.CharField(db_default="")),
                ("failed_compensation", models.BooleanField(db_default=False)),
                (
                    "packed",
                    models.BinaryField(help_text="The `Report`, unmasked: see `triage.errors.reports`."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Fingerprint",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("value", models.CharField(unique=True)),
                ("version", models.SmallIntegerField()),
                (
                    "sample",
                    models.BinaryField(
                        help_text="The first `Error`, masked; later ones are compressed against it."
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="MaskRule",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("field", models.CharField(unique=True)),
                ("exempt", models.BooleanField(default=False)),
                ("created_by", models.CharField(blank=True)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "ordering": ["field"],
            },
        ),
        migrations.CreateModel(
            name="Review",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "before_group",
                    models.BigIntegerField(
                        default=9223372036854775807, help_text="It goes from the newest to the oldest."
                    ),
                ),
                ("began_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Service",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("name", models.CharField(unique=True)),
                ("key", models.CharField(default=triage.errors.models.events.new_key, unique=True)),
                ("retention_days", models.PositiveIntegerField(default=30)),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Watermark",
            fields=[
                ("name", models.CharField(primary_key=True, serialize=False)),
                ("position", models.BigIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="Explanation",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "entry_id", "revision", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("entry_id", models.BigIntegerField()),
                ("revision", models.IntegerField()),
                ("matched_by", models.CharField(help_text="message_id, trace_id or correlation_id.")),
                (
                    "event",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="errors.event",
                    ),
                ),
                (
                    "fingerprint",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="errors.fingerprint",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="event",
            name="fingerprint",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                help_text="Empty for a saga step that went well.",
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                to="errors.fingerprint",
            ),
        ),
        migrations.CreateModel(
            name="Group",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("title", models.CharField()),
                (
                    "error_class",
                    models.CharField(
                        choices=[
                            ("programmer", "programmer"),
                            ("validation", "validation"),
                            ("domain", "domain"),
                            ("auth", "auth"),
                            ("transient", "transient"),
                            ("resource", "resource"),
                            ("poison", "poison"),
                            ("contract", "contract"),
                            ("unknown", "unknown"),
                        ]
                    ),
                ),
                ("rule", models.CharField()),
                (
                    "class_by",
                    models.CharField(
                        choices=[("built-in", "Built In"), ("rule", "Rule"), ("person", "Person")],
                        default="built-in",
                    ),
                ),
                (
                    "first_fingerprint",
                    models.BigIntegerField(help_text="Its sample stands for the group.", null=True),
                ),
                ("code", models.CharField(blank=True)),
                ("dependency", models.CharField(blank=True)),
                ("timed_out", models.BooleanField(default=False)),
                ("reporter", models.CharField(help_text="The source or service that saw it first.")),
                (
                    "state",
                    models.CharField(
                        choices=[
                            ("open", "Open"),
                            ("acknowledged", "Acknowledged"),
                            ("resolved", "Resolved"),
                        ],
                        default="open",
                    ),
                ),
                ("owner", models.CharField(blank=True)),
                ("root_cause", models.TextField(blank=True)),
                ("resolution", models.TextField(blank=True)),
                ("resolved_at", models.DateTimeField(null=True)),
                ("resolved_by", models.CharField(blank=True)),
                ("resolved_in", models.CharField(blank=True, help_text="The release that holds the fix.")),
                ("created_at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                ("regressed_at", models.DateTimeField(null=True)),
                ("first_seen", models.DateTimeField()),
                ("last_seen", models.DateTimeField()),
                ("last_release", models.CharField(blank=True)),
                ("depth", models.BigIntegerField(default=0)),
                ("events", models.BigIntegerField(default=0)),
                (
                    "merged_into",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="merged",
                        to="errors.group",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="fingerprint",
            name="group",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.PROTECT, related_name="fingerprints", to="errors.group"
            ),
        ),
        migrations.CreateModel(
            name="GroupNote",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(
                        choices=[
                            ("note", "wrote"),
                            ("assigned", "set the owner"),
                            ("acknowledged", "acknowledged it"),
                            ("resolved", "resolved it"),
                            ("reopened", "reopened it"),
                            ("regressed", "saw it come back"),
                            ("merged", "merged"),
                            ("reclassified", "changed the class"),
                        ]
                    ),
                ),
                ("actor", models.CharField()),
                ("text", models.TextField(blank=True)),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "group",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE, related_name="notes", to="errors.group"
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Rollup",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("count", models.BigIntegerField()),
                ("fresh", models.BooleanField(db_default=True)),
                ("minute", models.DateTimeField()),
                ("source_id", models.BigIntegerField(db_default=0)),
                ("service_id", models.BigIntegerField(db_default=0)),
                (
                    "group",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        to="errors.group",
                    ),
                ),
            ],
        ),
        migrations.AddField(
            model_name="event",
            name="service",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.DO_NOTHING,
                to="errors.service",
            ),
        ),
        migrations.CreateModel(
            name="Change",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "kind",
                    models.CharField(choices=[("deploy", "Deploy"), ("config", "Config"), ("flag", "Flag")]),
                ),
                ("version", models.CharField(blank=True)),
                ("note", models.TextField(blank=True, db_default="")),
                ("actor", models.CharField(blank=True, db_default="")),
                ("at", models.DateTimeField(db_index=True, default=django.utils.timezone.now)),
                (
                    "inferred",
                    models.BooleanField(
                        default=False, help_text="Known only from the first sight of a release."
                    ),
                ),
                (
                    "service",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="changes",
                        to="errors.service",
                    ),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Tally",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("depth", models.BigIntegerField(db_default=0)),
                ("events", models.BigIntegerField(db_default=0)),
                ("first_seen", models.DateTimeField(null=True)),
                ("last_seen", models.DateTimeField(null=True)),
                ("release", models.CharField(db_default="")),
                (
                    "group",
                    models.ForeignKey(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.DO_NOTHING,
                        related_name="tallies",
                        to="errors.group",
                    ),
                ),
            ],
        ),
        migrations.AddIndex(
            model_name="group",
            index=models.Index(fields=["reporter", "created_at"], name="group_by_reporter"),
        ),
        migrations.AddIndex(
            model_name="group",
            index=models.Index(
                condition=models.Q(("regressed_at__isnull", False)),
                fields=["regressed_at"],
                name="group_regressed",
            ),
        ),
        migrations.AddIndex(
            model_name="group",
            index=models.Index(fields=["last_seen", "id"], name="group_by_last_seen"),
        ),
        migrations.AddIndex(
            model_name="group",
            index=models.Index(fields=["depth", "id"], name="group_by_depth"),
        ),
        migrations.AddIndex(
            model_name="group",
            index=models.Index(fields=["events", "id"], name="group_by_events"),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(fields=["group", "minute"], name="rollup_by_group"),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(fields=["minute"], name="rollup_by_minute"),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(
                condition=models.Q(("minute__minute__gt", 0)), fields=["minute"], name="rollup_not_hourly"
            ),
        ),
        migrations.AddIndex(
            model_name="rollup",
            index=models.Index(condition=models.Q(("fresh", True)), fields=["id"], name="rollup_fresh"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["fingerprint", "id"], name="event_by_fingerprint"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(fields=["service", "id"], name="event_by_service"),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("failed_compensation", True)),
                fields=["received_at"],
                name="event_compensation",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("reference__isnull", False)),
                fields=["reference"],
                name="event_by_reference",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("message_id__isnull", False)),
                fields=["message_id"],
                name="event_by_message_id",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("correlation_id__isnull", False)),
                fields=["correlation_id"],
                name="event_by_correlation_id",
            ),
        ),
        migrations.AddIndex(
            model_name="event",
            index=models.Index(
                condition=models.Q(("trace_id__isnull", False)), fields=["trace_id"], name="event_by_trace_id"
            ),
        ),
        migrations.AddConstraint(
            model_name="event",
            constraint=models.UniqueConstraint(
                condition=models.Q(("sender_id__isnull", False)),
                fields=("sender_id", "service", "digest"),
                name="event_is_stored_once",
            ),
        ),
        migrations.AddIndex(
            model_name="change",
            index=models.Index(fields=["version", "service"], name="change_by_version"),
        ),
        migrations.AddConstraint(
            model_name="change",
            constraint=models.UniqueConstraint(
                condition=models.Q(("inferred", True)),
                fields=("service", "version"),
                name="release_is_first_seen_once",
            ),
        ),
    ]
