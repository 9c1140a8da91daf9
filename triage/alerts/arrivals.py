"""Causes that are new to a source's alerts, and may be no news.

A dead letter with no error lies in the group of the broker's reason, such as "rejected", until an event gives
it its true cause. Paging for both groups would page twice for one failure.
"""

from collections import defaultdict
from dataclasses import replace
from datetime import timedelta

from triage.alerts import sources
from triage.alerts.causes import SAME_INCIDENT
from triage.alerts.conditions import Finding
from triage.alerts.ledger import Ledger
from triage.alerts.models import Alert

WAIT_FOR_EVENT = timedelta(seconds=4)
# More than this at once are news whatever their past, and each costs a look at the entries.
MOST_EXAMINED = 10


class Arrivals:
    def __init__(self, ledger: Ledger, findings: list[Finding]) -> None:
        self.ledger = ledger
        self.standing: defaultdict[str, list[Alert]] = defaultdict(list)
        for alert in ledger.unresolved.values():
            self.standing[alert.source].append(alert)
        self.awaited: defaultdict[str, set[int]] = defaultdict(set)
        self.moved_from: defaultdict[str, dict[int, int]] = defaultdict(dict)
        for (source, group_id), past in sources.get().provenance(self._fresh(findings)).items():
            if past.awaiting is not None and past.awaiting < WAIT_FOR_EVENT:
                self.awaited[source].add(group_id)
            elif past.moved_from:
                self.moved_from[source][group_id] = past.moved_from

    def without_awaited(self, findings: list[Finding]) -> list[Finding]:
        """A finding that has no other cause begins no alert yet."""
        kept = []
        for finding in findings:
            if awaited := self.awaited[finding.source] & finding.causes.keys():
                causes = {id_: count for id_, count in finding.causes.items() if id_ not in awaited}
                if causes or finding.identity in self.ledger.unresolved:
                    kept.append(replace(finding, causes=causes))
            else:
                kept.append(finding)
        return kept

    def explaining(self, alert: Alert) -> set[int]:
        """The true causes of what its people have just been paged for under the broker's reason."""
        if not (moved_from := self.moved_from[alert.source]):
            return set()
        paged_for = {
            each.group_id
            for each in self.standing[alert.source]
            if each.paged_at
            and self.ledger.now - each.paged_at < SAME_INCIDENT
            and self.ledger.speaks_for(each, alert)
        }
        return {group_id for group_id, former in moved_from.items() if former in paged_for}

    def _fresh(self, findings: list[Finding]) -> list[sources.Held]:
        found: defaultdict[str, set[int]] = defaultdict(set)
        for finding in (each for each in findings if each.source):
            found[finding.source].update(finding.causes)
        for source, group_ids in found.items():
            for alert in self.standing[source]:
                group_ids &= self.ledger.causes.fresh(alert, group_ids)
        return [(source, id_) for source, ids in found.items() if len(ids) <= MOST_EXAMINED for id_ in ids]
