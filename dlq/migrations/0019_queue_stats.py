from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dlq", "0018_subscription_read_until")]

    operations = [
        migrations.AlterField(
            model_name="queuecount",
            name="added",
            field=models.BigIntegerField(help_text="See `QueueStats.added`.", null=True),
        ),
    ]
