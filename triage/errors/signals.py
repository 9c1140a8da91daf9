"""What other apps may listen for. Each is sent inside the transaction that makes the change."""

from django.dispatch import Signal

service_created = Signal()  # service
groups_merged = Signal()  # group: the one that remains; merged_ids
masks_changed = Signal()
spans_counted = Signal()  # rows: a list of `SpanCount`
