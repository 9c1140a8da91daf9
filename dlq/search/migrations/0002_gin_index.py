"""No entry is touched. With no row of settings, a search reads every entry until indexing has begun."""

from django.contrib.postgres.indexes import GinIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import migrations, models
from django.db.models.functions import Now

import dlq.search.models

TRIGGER = """
CREATE OR REPLACE FUNCTION search_mark_stale() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO search_pending (entries, count)
    SELECT range_agg(int8range(entry_id, entry_id + 1)), count(*) FROM changed GROUP BY entry_id >> 8;
    RETURN NULL;
END $$;
ALTER FUNCTION search_mark_stale RENAME TO search_mark_pending;
"""
STORAGE = """
ALTER TABLE search_pending ALTER digits SET STORAGE EXTERNAL;
ALTER TABLE search_indexedentry ALTER tokens SET STORAGE MAIN;
DO $$ BEGIN
    ALTER TABLE search_indexedentry ALTER tokens SET COMPRESSION lz4;
EXCEPTION WHEN feature_not_supported THEN NULL;
END $$;
"""


def _id() -> "models.BigAutoField[int, int]":
    return models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")


class Migration(migrations.Migration):
    dependencies = [("search", "0001_initial")]
    operations = [
        migrations.CreateModel(
            name="IndexedEntry",
            fields=[
                ("entry_id", models.BigIntegerField(primary_key=True, serialize=False)),
                (
                    "shared",
                    models.BigIntegerField(db_index=True, help_text="The key of its `SharedTokens`, or 0."),
                ),
                ("tokens", SearchVectorField()),
            ],
            options={"indexes": [GinIndex(fields=["tokens"], name="indexedentry_tokens")]},
        ),
        migrations.CreateModel(
            name="SharedTokens",
            fields=[
                ("id", _id()),
                (
                    "key",
                    models.BigIntegerField(
                        db_index=True, help_text="Keys only grow, and are never used again."
                    ),
                ),
                (
                    "digest",
                    models.BinaryField(db_index=True, help_text="A hash of all the tokens under this key."),
                ),
                ("tokens", SearchVectorField()),
            ],
            options={"indexes": [GinIndex(fields=["tokens"], name="sharedtokens_tokens")]},
        ),
        migrations.CreateModel(
            name="Pending",
            fields=[
                ("id", _id()),
                ("entries", dlq.search.models.IdRangesField()),
                ("count", models.IntegerField()),
                (
                    "due_at",
                    models.DateTimeField(
                        db_default=Now(), help_text="In the future, if it is to be tried again then."
                    ),
                ),
                ("digits", models.TextField(null=True, help_text="See `dlq.search.digits`.")),
            ],
        ),
        migrations.CreateModel(
            name="IndexSettings", fields=[("id", _id()), ("signature", models.BigIntegerField())]
        ),
        migrations.RunSQL([STORAGE, TRIGGER]),
        migrations.DeleteModel("Block"),
        migrations.DeleteModel("Bucket"),
        migrations.DeleteModel("Stale"),
    ]
