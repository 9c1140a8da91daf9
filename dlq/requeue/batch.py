"""Entries that are sent together, and the message that each becomes."""

from dataclasses import dataclass, field

from dlq.brokers.base import Outgoing, Result
from dlq.models import Action, Source, Wave
from dlq.payloads.edit import EditError
from dlq.requeue import editing, outgoing
from dlq.requeue.queue import Queued


@dataclass
class Batch:
    source: Source
    wave: Wave
    entries: list[Queued]
    destinations: dict[str, str]  # by origin
    # All by entry id. Each entry either has a message to send, or already has its result.
    messages: dict[int, Outgoing] = field(default_factory=dict)
    results: dict[int, Result] = field(default_factory=dict)
    new_bodies: dict[int, bytes | None] = field(default_factory=dict)
    mark: str = ""
    committed: bool = False

    @property
    def ids(self) -> list[int]:
        return [entry.id for entry in self.entries]


def make(action: Action, source: Source, wave: Wave, entries: list[Queued]) -> Batch:
    """Of these entries, or of as many of the first as fit in one batch."""
    contents = outgoing.load([(entry.id, entry.revision) for entry in entries])
    origins = {entry.origin for entry in entries}
    destinations = {each: outgoing.destination_of(source, action.kind, action.to, each) for each in origins}
    batch = Batch(source, wave, entries[: len(contents)], destinations)
    for entry, (stored, reading) in zip(batch.entries, contents, strict=True):
        destination = destinations[entry.origin]
        if not destination and not source.pushed:
            batch.results[entry.id] = Result("refused", "No origin is known.", harmless=True)
            continue
        try:
            message = editing.edited(action, stored) if action.edit else stored
        except EditError as error:
            batch.results[entry.id] = Result("refused", f"The edit does not apply: {error}", harmless=True)
            continue
        if message is not stored and message.body != stored.body:
            batch.new_bodies[entry.id] = message.body
        batch.messages[entry.id] = outgoing.build(action, source, entry.id, destination, (message, reading))
    return batch
