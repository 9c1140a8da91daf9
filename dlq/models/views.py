from django.db import models


class SavedView(models.Model):
    """A named filter of the entry list, shared by the team."""

    name = models.CharField(max_length=60, unique=True)
    query = models.CharField(max_length=2000)
    created_by = models.CharField()
