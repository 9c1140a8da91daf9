from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("dlq", "0020_failure_periods"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="entrycount",
            name="entrycount_by_group",
        ),
        migrations.AddIndex(
            model_name="entrycount",
            index=models.Index(
                fields=["group_id", "source_id", "state"], include=("count",), name="entrycount_by_group"
            ),
        ),
    ]
