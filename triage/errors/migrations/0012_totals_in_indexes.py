from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("errors", "0011_rollups_by_reporter"),
    ]

    operations = [
        migrations.RemoveIndex(
            model_name="grouprollup",
            name="grouprollup_by_minute",
        ),
        migrations.AlterField(
            model_name="grouppart",
            name="service_id",
            field=models.BigIntegerField(),
        ),
        migrations.AddIndex(
            model_name="grouppart",
            index=models.Index(fields=["service_id", "group"], name="grouppart_by_service"),
        ),
        migrations.AddIndex(
            model_name="grouprollup",
            index=models.Index(
                fields=["minute"], include=("group_id", "entries", "events"), name="grouprollup_by_minute"
            ),
        ),
    ]
