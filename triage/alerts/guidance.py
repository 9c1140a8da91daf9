"""The runbook that an alert links."""

from collections.abc import Collection
from functools import cached_property

from runbooks.matching import runbook_for
from runbooks.models import Runbook
from triage.alerts.models import Alert, Rule
from triage.errors.models import Group


class Chooser:
    """An outage fires many alerts at once, and most of them ask the same question."""

    def __init__(self, group_ids: Collection[int | None]) -> None:
        self.groups = Group.objects.only("code", "error_class").in_bulk([each for each in group_ids if each])
        self.answers: dict[str, Runbook] = {}

    def choose(self, alert: Alert, rule: Rule) -> int:
        """A runbook that someone picked for the rule gives way only to one for the group, code or labels."""
        best = self._match(alert)
        picked = self._slugs.get(rule.runbook_id, rule.condition) != rule.condition
        return rule.runbook_id if picked and not (best.group or best.code or best.labels) else best.pk

    def _match(self, alert: Alert) -> Runbook:
        group, subject = self.groups.get(alert.group_id), alert.source or alert.service
        code, error_class = (group.code, group.error_class) if group else ("", "")
        group_id = alert.group_id if alert.group_id in self._named else None
        source = subject if subject in self._named else ""
        question = repr((group_id, code, source, error_class, alert.condition, alert.labels))
        if question not in self.answers:
            self.answers[question] = runbook_for(
                group=group_id,
                code=code,
                source=source,
                error_class=error_class,
                condition=alert.condition,
                labels=alert.labels,
            )
        return self.answers[question]

    @cached_property
    def _slugs(self) -> dict[int, str]:
        return dict(Runbook.objects.values_list("pk", "slug"))

    @cached_property
    def _named(self) -> set[int | str | None]:
        """The groups and sources that some runbook is for."""
        return {each for pair in Runbook.objects.values_list("group", "source") for each in pair}
