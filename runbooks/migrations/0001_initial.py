import django.utils.timezone
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Runbook",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("title", models.CharField(max_length=200)),
                ("body", models.TextField(blank=True)),
                ("group", models.BigIntegerField(blank=True, null=True)),
                ("code", models.CharField(blank=True)),
                ("source", models.CharField(blank=True)),
                ("error_class", models.CharField(blank=True)),
                ("condition", models.CharField(blank=True)),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("number", models.PositiveIntegerField(default=1)),
                ("author", models.CharField(blank=True)),
                (
                    "via",
                    models.CharField(
                        choices=[("built-in", "Built In"), ("sync", "Sync"), ("page", "Page")], default="page"
                    ),
                ),
                ("saved_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("slug", models.SlugField(max_length=100, unique=True)),
            ],
            options={
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="Tick",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("alert", models.BigIntegerField(db_index=True)),
                ("step", models.TextField()),
                ("done", models.BooleanField(default=True)),
                ("actor", models.CharField()),
                ("at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
        ),
        migrations.CreateModel(
            name="Revision",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("title", models.CharField(max_length=200)),
                ("body", models.TextField(blank=True)),
                ("group", models.BigIntegerField(blank=True, null=True)),
                ("code", models.CharField(blank=True)),
                ("source", models.CharField(blank=True)),
                ("error_class", models.CharField(blank=True)),
                ("condition", models.CharField(blank=True)),
                ("labels", models.JSONField(blank=True, default=dict)),
                ("number", models.PositiveIntegerField(default=1)),
                ("author", models.CharField(blank=True)),
                (
                    "via",
                    models.CharField(
                        choices=[("built-in", "Built In"), ("sync", "Sync"), ("page", "Page")], default="page"
                    ),
                ),
                ("saved_at", models.DateTimeField(default=django.utils.timezone.now)),
                ("slug", models.SlugField(db_index=False, max_length=100)),
                ("note", models.CharField(blank=True)),
                ("deleted", models.BooleanField(default=False)),
            ],
            options={
                "constraints": [
                    models.UniqueConstraint(fields=("slug", "number"), name="one_revision_per_number")
                ],
            },
        ),
    ]
