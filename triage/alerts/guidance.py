"""The runbook that an alert links."""

from collections.abc import Iterable

from runbooks.matching import runbook_for
from triage.alerts.models import Alert, Rule
from triage.errors.models import Group


class Chooser:
    def __init__(self, group_ids: Iterable[int | None]) -> None:
        self.groups = Group.objects.only("code", "error_class").in_bulk([each for each in group_ids if each])

    def choose(self, alert: Alert, rule: Rule) -> int:
        """A runbook that someone picked for the rule gives way only to one for the group, code or labels."""
        group = self.groups.get(alert.group_id)
        best = runbook_for(
            group=alert.group_id,
            code=group.code if group else "",
            source=alert.source or alert.service,
            error_class=group.error_class if group else "",
            condition=alert.condition,
            labels=alert.labels,
        )
        if best.group or best.code or best.labels or best.pk == rule.runbook_id:
            return best.pk
        picked = rule.runbook.slug != rule.condition
        return rule.runbook_id if picked else best.pk
