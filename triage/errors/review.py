"""Bringing existing groups in line with changed rules and masks, the newest first and a batch at a time."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from triage import sql
from triage.diagnosis.diagnose import diagnose
from triage.diagnosis.types import Error, UserRule
from triage.errors import grouping, policy, tallies
from triage.errors.models import Group, Review, Rollup

BATCH = 200


def begin() -> None:
    """Call this in the transaction that changes a rule. It does the first batch, and a job does the rest."""
    tallies.lock()
    Review.objects.all().delete()
    Review.objects.create()
    step()
    # Other processes may make groups by the old rules for a moment longer, so the job starts from the top.
    Review.objects.all().delete()
    Review.objects.create()
    policy.forget()
    transaction.on_commit(policy.forget)


@transaction.atomic
def step() -> bool:
    """Review one batch, and say whether there are more."""
    tallies.lock()
    review = Review.objects.first()
    if review is None:
        return False
    groups = list(
        Group.objects.filter(pk__lt=review.before_group).order_by("-pk").select_for_update()[:BATCH]
    )
    masker, rules, samples = policy.read_masker(), policy.read_class_rules(), grouping.samples_of(groups)
    for group in groups:
        wanted = {name: masker.text(getattr(group, name)) for name in ("title", "dependency", "rule")}
        if group.pk in samples:
            wanted |= _class_by_rules(group, samples[group.pk], rules)
        if wanted.get("error_class", group.error_class) != group.error_class:
            tallies.unfold(Rollup.objects.filter(group=group))
        if changed := {name: value for name, value in wanted.items() if value != getattr(group, name)}:
            Group.objects.filter(pk=group.pk).update(**changed)
    if len(groups) < BATCH:
        review.delete()
        return False
    Review.objects.update(before_group=groups[-1].pk)
    return True


def is_due() -> bool:
    """Not before every process has read the new rules."""
    return Review.objects.filter(
        began_at__lt=timezone.now() - timedelta(seconds=2 * policy.FRESH_SECONDS)
    ).exists()


def _class_by_rules(group: Group, sample: Error, rules: list[UserRule]) -> dict[str, str]:
    if group.class_by == Group.ClassBy.PERSON:
        return {}
    rules = policy.worth_trying(rules, sample)
    by = Group.ClassBy.RULE if grouping.by_rule(sample, rules) else Group.ClassBy.BUILT_IN
    if by == group.class_by == Group.ClassBy.BUILT_IN:
        return {}  # that class was read from the whole error, and a sample is masked and cut
    found = diagnose(sample, rules)
    return {"error_class": found.error_class, "rule": sql.storable(found.rule, 300), "class_by": by}
