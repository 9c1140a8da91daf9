"""Finding each failure's group, and making the groups that are new."""

import secrets
from collections.abc import Collection, Sequence
from datetime import datetime, timedelta

import msgspec
from django.db import transaction
from django.utils import timezone

from triage import sql
from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.fingerprint import VERSION, root_of
from triage.diagnosis.masking import Masker
from triage.diagnosis.types import Error, Root
from triage.errors import policy
from triage.errors.models import Fingerprint, Group

# A flood of distinct errors must not make a group each, nor use up another reporter's allowance.
NEW_GROUPS_AN_HOUR = 1_000
_SAMPLE_CHARACTERS = 16_000


class Place(msgspec.Struct, frozen=True, gc=False):
    root: Root
    fingerprint_id: int
    group_id: int


def place(errors: Sequence[Error], times: Sequence[datetime], reporter: str) -> list[Place]:
    """Call this before the transaction that stores the failures: new groups are committed by themselves."""
    roots = [root_of(error) for error in errors]
    known = _known({root.fingerprint for root in roots})
    new: dict[str, tuple[Error, datetime]] = {}
    for root, error, at in zip(roots, errors, times, strict=True):
        if root.fingerprint not in known:
            new.setdefault(root.fingerprint, (error, at))
    if new:
        known |= _admit(new, reporter)
    return [Place(root, *known[root.fingerprint]) for root in roots]


def sample_of(fingerprint: Fingerprint) -> Error:
    return msgspec.msgpack.decode(fingerprint.sample, type=Error)


def _known(values: Collection[str]) -> dict[str, tuple[int, int]]:
    query = "SELECT value, id, group_id FROM errors_fingerprint WHERE value = ANY(%b)"
    return {value: (id_, group_id) for value, id_, group_id in sql.binary_rows(query, [list(values)])}


@transaction.atomic
def _admit(new: dict[str, tuple[Error, datetime]], reporter: str) -> dict[str, tuple[int, int]]:
    sql.lock("new groups")
    known = _known(new)
    missing = [value for value in new if value not in known]
    recent = Group.objects.filter(reporter=reporter, created_at__gt=timezone.now() - timedelta(hours=1))
    room = max(0, NEW_GROUPS_AN_HOUR - recent.count())
    known |= _create({value: new[value] for value in missing[:room]}, reporter)
    if missing[room:]:
        known |= dict.fromkeys(missing[room:], _overflow(reporter))
    return known


def _overflow(reporter: str) -> tuple[int, int]:
    value = f"overflow:{reporter}"
    words = f"Assorted errors of {reporter}, beyond its hourly allowance of new causes"
    error = Error(message=words, stated_class="unknown")
    return (_known([value]) or _create({value: (error, timezone.now())}, reporter))[value]


def _create(new: dict[str, tuple[Error, datetime]], reporter: str) -> dict[str, tuple[int, int]]:
    masker, rules = policy.masker(), policy.class_rules()
    groups = []
    for error, at in new.values():
        found = diagnose(error, rules, masker)
        groups.append(
            Group(
                title=found.title,
                error_class=found.error_class,
                rule=sql.storable(found.rule, 300),
                code=sql.storable(error.code, 200),
                dependency=sql.storable(masker.text(found.dependency), 200),
                timed_out=found.timed_out,
                reporter=reporter,
                first_seen=at,
                last_seen=at,
            )
        )
    Group.objects.bulk_create(groups)
    fingerprints = Fingerprint.objects.bulk_create(
        Fingerprint(secrets.randbits(63), value, VERSION, group.pk, _sample(error, masker))
        for (value, (error, _)), group in zip(new.items(), groups, strict=True)
    )
    return {fingerprint.value: (fingerprint.pk, fingerprint.group_id) for fingerprint in fingerprints}


def _sample(error: Error, masker: Masker) -> bytes:
    """Masked, because a sample outlives the erasure of the failure that it came from."""

    def masked(text: str) -> str:
        return masker.text(text)[:_SAMPLE_CHARACTERS]

    replace = msgspec.structs.replace
    causes = tuple(replace(cause, message=masked(cause.message)) for cause in error.causes)
    sample = replace(error, message=masked(error.message), stack=masked(error.stack), causes=causes)
    return msgspec.msgpack.encode(sample)
