"""The search index, and the entries that wait for it. All of it can be built again from the entries."""

from typing import Any

from django.contrib.postgres.indexes import GinIndex, GistIndex
from django.contrib.postgres.search import SearchVectorField
from django.db import models
from django.db.models.functions import Now

# The ids that a `Pending` row names.
PENDING_IDS = "ARRAY(SELECT generate_series(lower(part), upper(part) - 1) FROM unnest(entries) part)"


class IndexedEntry(models.Model):
    """An entry's tokens. They are out of date for as long as a `Pending` row names the entry."""

    entry_id = models.BigIntegerField(primary_key=True)
    shared = models.BigIntegerField(db_index=True, help_text="The key of its `SharedTokens`, or 0.")
    tokens = SearchVectorField()

    class Meta:
        indexes = [GinIndex(fields=["tokens"], name="indexedentry_tokens")]


class SharedTokens(models.Model):
    """The tokens of a stack trace's frames, stored once for all the entries that have them.

    An entry with more tokens than one `tsvector` takes has them all here, in several rows of one key.
    """

    key = models.BigIntegerField(db_index=True, help_text="Keys only grow, and are never used again.")
    digest = models.BinaryField(db_index=True, help_text="A hash of all the tokens under this key.")
    tokens = SearchVectorField()

    class Meta:
        indexes = [GinIndex(fields=["tokens"], name="sharedtokens_tokens")]


class IdRangesField(models.Field):  # type: ignore[type-arg]
    def db_type(self, connection: Any) -> str:
        return "int8multirange"


class Pending(models.Model):
    """Up to 256 neighbouring entries that were stored, changed or deleted since they were indexed.

    Triggers on revisions write these in the transaction of the change, so none is missed, in whatever
    order transactions commit.
    """

    entries = IdRangesField()
    count = models.IntegerField()
    due_at = models.DateTimeField(
        db_default=Now(), help_text="In the future, if it is to be tried again then."
    )
    digits = models.TextField(null=True, help_text="See `dlq.search.digits`.")

    class Meta:
        # Without these, storing or indexing a batch would read the whole backlog.
        indexes = [
            models.Index(fields=["due_at"], name="pending_due"),
            GistIndex(fields=["entries"], name="pending_entries"),
            models.Index(fields=["id"], condition=models.Q(digits=None), name="pending_without_digits"),
        ]


class IndexSettings(models.Model):
    """One row, with the signature of the settings under which all that is not pending was indexed."""

    signature = models.BigIntegerField()


class Bits(models.Field):  # type: ignore[type-arg]
    """Only the first migration uses this."""

    def db_type(self, connection: Any) -> str:
        return "bit(1024)"
