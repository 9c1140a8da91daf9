"""Choosing the runbook for a failure or an alert."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from django.db.models import Q

from runbooks import shipped, subjects
from runbooks.models import Runbook

# These say only that failures exist, so the page for their class has more to offer.
GENERAL_CONDITIONS = ("depth", "new-cause")
_EQUAL_OR_EMPTY = ("code", "source", "error_class", "condition")


class Subject(NamedTuple):
    """What a runbook is wanted for. `team_id` is called only if some team's runbook matches."""

    group: int | None = None
    code: str = ""
    source: str = ""
    error_class: str = ""
    condition: str = ""
    labels: Mapping[str, str] = {}
    team_id: Callable[[], int | None] = lambda: None


def runbook_for(**subject: Any) -> Runbook:
    """Return the runbook for the fields of one `Subject`."""
    return runbooks_for([Subject(**subject)])[0]


def runbooks_for(wanted: Sequence[Subject]) -> list[Runbook]:
    """Return for each the most specific runbook, of its team or the installation, whose every criterion is met.

    There is always one.
    """
    groups = [each.group for each in wanted if each.group]
    merged = subjects.get().merged_into(groups) if groups else []
    candidates = Runbook.objects.defer("body").filter(
        Q(group=None) | Q(group__in=groups) | Q(group__in=merged),
        **{f"{name}__in": {"", *(getattr(each, name) for each in wanted)} for name in _EQUAL_OR_EMPTY},
    )
    for_group = {
        page: page.group if page.group in groups else _merge_target(page.group) for page in candidates
    }
    return [
        _best([page for page, group in for_group.items() if group in (None, each.group)], each)
        for each in wanted
    ]


def _merge_target(group: int | None) -> int | None:
    """Return the group that takes over the runbooks of a merged one, for as long as the merge stands."""
    return group and next(iter(subjects.get().merge_targets([group])), group)


def _best(candidates: Iterable[Runbook], subject: Subject) -> Runbook:
    matching = [
        page
        for page in candidates
        if all(getattr(page, name) in ("", getattr(subject, name)) for name in _EQUAL_OR_EMPTY)
        and page.applies_to
        and page.labels.items() <= subject.labels.items()
        and (not page.team_id or page.team_id == subject.team_id())
    ]
    if not matching:
        return _fallback("external" if subject.labels else "class-unknown")
    return max(matching, key=lambda page: _specificity(page, subject.group))


def named_subjects() -> set[int | str | None]:
    """Return the groups and sources that some runbook is for. No other makes a difference to `runbook_for`."""
    named = {each for pair in Runbook.objects.values_list("group", "source") for each in pair}
    return named.union(subjects.get().merge_targets([each for each in named if isinstance(each, int)]))


def _specificity(page: Runbook, group: int | None) -> tuple[Any, ...]:
    return (
        page.group is not None,
        page.group == group,
        bool(page.code),
        bool(page.source),
        len(page.labels),
        bool(page.error_class and page.condition),
        page.team_id is not None,
        not page.built_in,
        page.condition not in ("", *GENERAL_CONDITIONS),
        bool(page.error_class),
        page.pk,
    )


def _fallback(slug: str) -> Runbook:
    if not Runbook.objects.filter(slug=slug).exists():
        shipped.install()
    return Runbook.objects.get(slug=slug)
