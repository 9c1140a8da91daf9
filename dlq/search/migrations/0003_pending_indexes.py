from django.contrib.postgres.indexes import GistIndex
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("search", "0002_gin_index")]
    operations = [
        migrations.AddIndex("pending", models.Index(fields=["due_at"], name="pending_due")),
        migrations.AddIndex("pending", GistIndex(fields=["entries"], name="pending_entries")),
        migrations.AddIndex(
            "pending",
            models.Index(fields=["id"], condition=models.Q(digits=None), name="pending_without_digits"),
        ),
    ]
