from django.db import migrations, models
from django.db.models.functions import Now

import dlq.search.models

TRIGGERS = """
ALTER TABLE search_bucket ALTER keys SET STORAGE EXTERNAL, ALTER bitmaps SET STORAGE EXTERNAL,
    SET (toast_tuple_target = 8160);
ALTER TABLE search_stale ALTER digits SET STORAGE EXTERNAL;

CREATE FUNCTION search_mark_stale() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO search_stale (block, entries)
    SELECT entry_id >> 10, bit_or(1::bit(1024) << (entry_id & 1023)::int) FROM changed GROUP BY 1;
    RETURN NULL;
END $$;

CREATE TRIGGER search_inserted AFTER INSERT ON dlq_revision REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION search_mark_stale();
CREATE TRIGGER search_updated AFTER UPDATE ON dlq_revision REFERENCING NEW TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION search_mark_stale();
CREATE TRIGGER search_deleted AFTER DELETE ON dlq_revision REFERENCING OLD TABLE AS changed
    FOR EACH STATEMENT EXECUTE FUNCTION search_mark_stale();

INSERT INTO search_stale (block, entries) SELECT DISTINCT id >> 10, ~0::bit(1024) FROM dlq_entry;
"""


class Migration(migrations.Migration):
    initial = True
    dependencies = [("dlq", "0001_initial")]
    operations = [
        migrations.CreateModel(
            name="Block",
            fields=[
                ("number", models.BigIntegerField(primary_key=True, serialize=False)),
                (
                    "signature",
                    models.BigIntegerField(help_text="Of the masks and settings that it was built under."),
                ),
            ],
        ),
        migrations.CreateModel(
            name="Bucket",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("block", models.BigIntegerField()),
                ("number", models.SmallIntegerField()),
                ("keys", models.BinaryField(help_text="The starts of the hashes, in a row.")),
                (
                    "bitmaps",
                    models.BinaryField(help_text="The entries of each key, in the same order, compressed."),
                ),
            ],
            options={"indexes": [models.Index(fields=["block", "number"], name="bucket_by_block")]},
        ),
        migrations.CreateModel(
            name="Stale",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("block", models.BigIntegerField(db_index=True)),
                ("entries", dlq.search.models.Bits()),
                (
                    "at",
                    models.DateTimeField(
                        db_default=Now(), help_text="In the future, if it is to be tried again then."
                    ),
                ),
                (
                    "digits",
                    models.TextField(
                        help_text="See `dlq.search.digits`. Empty if they prove nothing.", null=True
                    ),
                ),
            ],
        ),
        migrations.RunSQL([TRIGGERS], "DROP FUNCTION search_mark_stale CASCADE"),
    ]
