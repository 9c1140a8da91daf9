from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dlq", "0019_queue_stats")]
    operations = [
        migrations.AddField(model, name, models.DateTimeField(null=True))
        for model in ("selection", "action")
        for name in ("first_failed_at", "last_failed_at")
    ]
