from django.db import models


class KeyCheck(models.Model):
    """One row: a value derived from the secret key that this database's credentials are encrypted with."""

    id = models.SmallIntegerField(primary_key=True, default=1)
    value = models.CharField()
