from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("dlq", "0017_selection_tallies")]

    operations = [
        migrations.AddField(
            model_name="subscription",
            name="read_until",
            field=models.DateTimeField(help_text="How far this collector has read and stored.", null=True),
        ),
    ]
