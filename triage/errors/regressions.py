"""Whether a failure of a resolved group means that the fix did not hold."""

import re
from datetime import datetime

from django.db.models import Min
from django.utils import timezone

from triage.access import audit
from triage.access.roles import Actor, Role
from triage.errors import policy
from triage.errors.models import Change, Group, GroupNote

WATCHER = Actor("triage", Role.OPERATOR)
_VERSION = re.compile(r"(.*@)?v?(\d{1,9}(?:\.\d{1,9})+)")


def consider(group_id: int, at: datetime, release: str) -> None:
    """Reopen a resolved group that has failed since, unless that was before its fix was running."""
    group = Group.objects.get(pk=group_id)
    if group.state != Group.State.RESOLVED or not _has_the_fix(group.resolved_in, release, at):
        return
    Group.objects.filter(pk=group_id).update(state=Group.State.OPEN, regressed_at=timezone.now())
    words = f"It failed again in {policy.masker().text(release)}." if release else "It failed again."
    GroupNote.objects.create(group=group, kind=GroupNote.Kind.REGRESSED, actor=WATCHER.name, text=words)
    audit.record(WATCHER, "reopen group", f"group {group_id}", words)


def _has_the_fix(fixed_in: str, release: str, at: datetime) -> bool:
    if fixed_in in ("", release):
        return True
    fixed, running = _VERSION.fullmatch(fixed_in), _VERSION.fullmatch(release)
    if fixed and running:
        return _numbers(running[2]) >= _numbers(fixed[2])
    # Commit hashes have no order but that of their deploys, and entries name no release at all.
    deploys = Change.objects.filter(kind=Change.Kind.DEPLOY, version__in=[fixed_in, release or fixed_in])
    first = dict(deploys.values_list("version").annotate(Min("at")))
    return fixed_in in first and first[fixed_in] <= first.get(release, at)


def _numbers(version: str) -> list[int]:
    return [int(part) for part in version.split(".")]
