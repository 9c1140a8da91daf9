"""What a person should know before confirming an action that sends."""

from collections import Counter
from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from dlq.actions.computed import Computed
from dlq.actions.engine import batch
from dlq.actions.engine.connections import BrokerClient
from dlq.actions.models import Kind, Selection
from dlq.actions.request import ActionRequest
from dlq.actions.selection import OWN_QUEUE, entries_of
from dlq.brokers.base import BrokerError, Outgoing
from dlq.brokers.monitor import Destination
from dlq.conventions import wrappers
from dlq.entries import queries as entry_queries
from dlq.entries import revisions
from dlq.entries.models import Gone
from dlq.sources import queries as source_queries
from dlq.sources import switches
from dlq.sources.models import Source
from dlq.wire.message import FailureInfo, Message
from triage.access.scope import EVERYTHING, Scope
from triage.core import amounts
from triage.diagnosis.classes.advice import ADVICE
from triage.diagnosis.types import ErrorClass, class_name
from triage.errors import changes
from triage.errors.models import Group
from triage.stack import restores

STILL_HAPPENING = timedelta(minutes=5)
# Each destination costs a question to its broker, and a person reads only so many warnings.
_MOST_INSPECTED = 5
MOST_GROUPS = 5
_MOST_OPENED = 50
_REPEATS = {
    Kind.RESEND: "The earlier attempt may have arrived, so the consumer may get these twice.",
    Kind.SEND_AGAIN: "These were sent before. Any that the consumer did handle will be handled twice.",
}
_TRIMMED = (
    "The broker dropped some of these jobs at its limit, so they are sent from our copies. "
    "One that someone retried just before it would have been dropped would run twice."
)

Way = tuple[Source, str]  # a source as it was previewed, and a destination


@dataclass
class Caution:
    code: str
    message: str


def about_causes(scope: Scope, groups: list[Group], idempotent: bool, edited: bool) -> Iterator[Caution]:
    for group in groups[:MOST_GROUPS]:
        last_seen = group.exact_last_seen
        if timezone.now() - last_seen < STILL_HAPPENING:
            yield Caution("still_happening", _still_happening(scope, group, last_seen))
    if not edited:
        for name in dict.fromkeys(group.error_class for group in groups):
            if warning := ADVICE[ErrorClass(name)].requeue_warning:
                yield Caution("class", f"{class_name(name).capitalize()}: {warning}")
    if not idempotent and any(group.timed_out for group in groups):
        yield Caution("timed_out", "These failed by a time-out, so the work may already have been done.")


def _still_happening(scope: Scope, group: Group, last_seen: datetime) -> str:
    release = f", in release {group.last_release}" if group.last_release else ""
    seen = f"last seen {amounts.ago(last_seen)}{release}"
    if changes_since := changes.markers(last_seen, scope=scope):
        return f"“{group.title}” may still be happening: {seen}, and not since {changes_since[-1][1]}."
    return f"“{group.title}” is still happening: {seen}."


def about_sources(source_ids: set[int]) -> Iterator[Caution]:
    stopped = switches.stopped_among(list(source_ids))
    for source in (
        source_queries.sources(EVERYTHING)
        .select_related("collector")
        .filter(id__in=source_ids)[:_MOST_INSPECTED]
    ):
        if source.pk in stopped:
            why = "This is a restored copy" if restores.is_inert() else "The kill switch is on"
            yield Caution("stopped", f"{why}: nothing leaves {source.name} for now.")
        if source.paused or source.watched or not source.healthy:
            yield Caution(
                "not_collected", f"{source.name} is not being collected, so bounces would go unseen."
            )


def about_routes(routes: Counter[Way], examples: dict[Way, int], request: ActionRequest) -> list[Caution]:
    unreachable: set[Source] = set()
    found: list[Caution] = []
    for (source, name), _ in routes.most_common(_MOST_INSPECTED):
        if source in unreachable:
            continue
        try:
            with closing(BrokerClient(source, moved=False)) as connection:
                found += _about_route(connection, name, examples[source, name], request)
        except BrokerError as error:
            unreachable.add(source)
            found.append(Caution("unreachable", f"The broker of {source.name} could not be asked: {error}"))
    return list({caution.message: caution for caution in found}.values())


def _about_route(connection: BrokerClient, name: str, example: int, request: ActionRequest) -> list[Caution]:
    if name and connection.source.broker.is_own_queue(name):
        return [Caution("refused", OWN_QUEUE.format(name))]
    destination = connection.monitor.inspect(name)
    if destination.problem:
        return [Caution("refused", destination.problem)]
    found = list(_about_destination(name, destination, request))
    stored = entry_queries.revisions(EVERYTHING).get(entry=example, number=0)
    if not batch.shows_failure(connection, Outgoing("", stored.message, name, stored.info)):
        then = (
            "It stops after the first 5, until a receipt arrives or you resume it."
            if request.ramp
            else "All are sent anyway."
        )
        found.append(
            Caution(
                "blind", f"We cannot see failures at {name}: a message that fails there may be lost. {then}"
            )
        )
    return found


def _about_destination(name: str, destination: Destination, request: ActionRequest) -> Iterator[Caution]:
    if destination.consumers == 0:
        yield Caution("no_consumer", f"Nobody is consuming {name} at the moment.")
    if destination.max_length is not None:
        limit = f"{name} holds at most {destination.max_length:,} messages"
        yield Caution("length_limit", f"{limit}, so they are sent only as its consumers make room.")
    if destination.compacted and request.overwrite_newer:
        yield Caution("compacted", f"{name} is compacted: these replace any newer state under their keys.")
    elif destination.compacted:
        yield Caution(
            "compacted", f"{name} is compacted: an entry whose key has a newer record is held, not sent."
        )
    yield from (Caution("destination", warning) for warning in destination.warnings)


def about_entries(selection: Selection, request: ActionRequest) -> Iterator[Caution]:
    if repeat := _REPEATS.get(request.action):
        yield Caution("may_repeat", repeat)
    sample = entries_of(selection, 10_000).values("id")
    if entry_queries.revisions(EVERYTHING).filter(entry__in=sample, number=0, body=None).exists():
        yield Caution(
            "tombstone", "Some have a null body. On a compacted topic, sending one deletes its key."
        )
    if entries_of(selection, 10_000).filter(gone=Gone.TRIMMED).exists():
        yield Caution("trimmed", _TRIMMED)


def about_wrappers(selection: Selection, examples: dict[Way, int]) -> list[Caution]:
    """Say what is sent of wrappers, judging by the first entries and by one for each destination."""
    sources = {source.pk: source for source, _ in examples}
    ids = [*entries_of(selection, _MOST_OPENED).values_list("id", flat=True), *examples.values()]
    sample = entry_queries.entries(EVERYTHING).filter(id__in=ids[: 2 * _MOST_OPENED])
    rows = list(sample.values_list("id", "revision", "source_id"))
    contents = revisions.load([row[:2] for row in rows]) if rows else []
    found = [_about_wrapper(sources[row[2]], *each) for row, each in zip(rows, contents, strict=False)]
    return list({caution.message: caution for caution in found if caution}.values())[:_MOST_INSPECTED]


def _about_wrapper(source: Source, message: Message, info: FailureInfo) -> Caution | None:
    try:
        if wrappers.unwrap(message, info, source.options):
            return None
    except wrappers.WrapperError as error:
        return Caution("refused", f"Some entries of {source.name} would be refused. {error}")
    if field := wrappers.suggestion(message):
        return Caution(
            "wrapper",
            f"Entries of {source.name} look like wrappers, with the real message in “{field}”. The whole wrapper "
            "would be sent, which the consumer may not understand. An admin can fix that on the source's page.",
        )
    if (field := wrappers.path_in(message, source.options)) and message.body:
        return Caution(
            "wrapper", f"Some entries of {source.name} wrap nothing in “{field}”, and are sent whole."
        )
    return None


def about_program(run: Computed) -> Iterator[Caution]:
    if failure := next((each for each in run.examples if each.outcome == "failed"), None):
        count = f"The program fails on {run.failed:,} of {run.total:,}, which will not be sent."
        yield Caution("edit", f"{count} Entry {failure.entry}: {failure.reason}")
    if run.changed_already:
        already = f"This program has changed {run.changed_already:,} of them already"
        yield Caution("edit", f"{already}, so those are sent as they are now.")
    if run.changed_again:
        again = f"Another program has changed {run.changed_again:,} of them already"
        yield Caution("edit", f"{again}, and this one changes that result again.")
    if run.finished and run.unchanged > run.changed_already and not run.changed:
        yield Caution("edit", "The program changes no entry.")
