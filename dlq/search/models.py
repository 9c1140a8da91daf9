"""An inverted index, built a block of consecutive entry ids at a time. All of it can be built again."""

from typing import Any

from django.db import models
from django.db.models.functions import Now


class Bits(models.Field):  # type: ignore[type-arg]
    """One bit for each entry of a block, the first entry's last."""

    def db_type(self, connection: Any) -> str:
        return "bit(1024)"


class Block(models.Model):
    number = models.BigIntegerField(primary_key=True)
    signature = models.BigIntegerField(help_text="Of the masks and settings that it was built under.")


class Bucket(models.Model):
    """The tokens of a block whose hashes end alike, each with the entries that have it."""

    block = models.BigIntegerField()
    number = models.SmallIntegerField()
    keys = models.BinaryField(help_text="The starts of the hashes, in a row.")
    bitmaps = models.BinaryField(help_text="The entries of each key, in the same order, compressed.")

    class Meta:
        indexes = [models.Index(fields=["block", "number"], name="bucket_by_block")]


class Stale(models.Model):
    """Entries that have changed since their block was built.

    Triggers on revisions write these in the transaction of the change, so none is missed, in whatever
    order transactions commit.
    """

    block = models.BigIntegerField(db_index=True)
    entries = Bits()
    at = models.DateTimeField(db_default=Now(), help_text="In the future, if it is to be tried again then.")
    digits = models.TextField(null=True, help_text="See `dlq.search.digits`. Empty if they prove nothing.")
