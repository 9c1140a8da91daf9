"""From findings to alerts: firing, taking in causes, resolving and coming back."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import timedelta
from heapq import nlargest
from typing import Any

from triage import sql
from triage.alerts.causes import SAME_INCIDENT
from triage.alerts.conditions import CONDITIONS, Finding, Overlap
from triage.alerts.guidance import Chooser
from triage.alerts.ledger import Ledger
from triage.alerts.models import RANK, Alert, Step

CLEAR_FOR = timedelta(seconds=6)
# Beyond this many pages that nobody has answered, further causes wait and are sent together.
PROMPT_EPISODES = 3
TOP_CAUSES = 5
_AFRESH = {"state": Alert.State.FIRING, "acknowledged_at": None, "acknowledged_by": "", "follows_id": None}


class Round:
    def __init__(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.now = ledger.now
        self.aimed: dict[int, tuple[Alert, Finding]] = {}

    def apply(self, findings: list[Finding], failed: Collection[str]) -> None:
        """The order decides who pages: an alert that begins, then a new cause's own, then one that it joins."""
        self.ledger.rules = {each.rule.pk: each.rule for each in findings}
        plain = [each for each in findings if not _does(each, Overlap.YIELDS)]
        plain.sort(key=lambda each: -RANK[each.severity or each.rule.severity])  # the loudest leads
        begun = self._begin(plain)
        self._regroup(plain)
        yielding = [each for each in findings if _does(each, Overlap.YIELDS)]
        arriving = [self._fresh(*pair) for pair in self._pairs(plain)]
        self.ledger.causes.recall(set().union(*arriving, *(each.causes for each in yielding)))
        news = self._untold(yielding)
        begun += self._begin(news)
        self._continue(news)
        self._continue(plain)
        self._follow(begun)
        self._clear({each.identity for each in plain + news}, failed)
        chooser = Chooser({alert.group_id for alert, _ in self.aimed.values()})
        for alert, finding in self.aimed.values():
            self.ledger.change(alert, runbook_id=chooser.choose(alert, finding.rule))

    def _begin(self, findings: list[Finding]) -> list[tuple[Alert, Finding]]:
        ledger = self.ledger
        resolved = {alert.key: alert for alert in ledger.alerts.values() if alert.resolved_at}
        begun = []
        for finding in (each for each in findings if each.identity not in ledger.unresolved):
            earlier = resolved.get(finding.identity)
            if earlier and finding.causes.keys() <= ledger.causes.of(earlier).keys():
                self._reopen(earlier, finding)
            else:
                begun.append((self._draft(finding), finding))
        ledger.add([alert for alert, _ in begun])
        for alert, finding in begun:
            ledger.note(alert, Step.Kind.FIRED, alert.summary)
            self._aim(alert, finding, finding.causes)
        return begun

    def _draft(self, finding: Finding) -> Alert:
        return Alert(
            rule=finding.rule,
            condition=finding.rule.condition,
            key=finding.identity,
            source=finding.source,
            service=finding.service,
            fired_at=self.now,
            **_described(finding),
        )

    def _reopen(self, alert: Alert, finding: Finding) -> None:
        ledger = self.ledger
        ledger.unresolved[alert.key] = alert
        ledger.change(alert, resolved_at=None, reopened=alert.reopened + 1, **_described(finding))
        ledger.note(alert, Step.Kind.REOPENED, alert.summary)
        if alert.paged:  # no channel heard that it had resolved, so it carries on as it was
            ledger.change(
                alert, state=Alert.State.ACKNOWLEDGED if alert.acknowledged_at else Alert.State.FIRING
            )
        else:
            ledger.change(alert, **_AFRESH | {"follows_id": alert.follows_id}, episode=alert.episode + 1)
            self._aim(alert, finding, finding.causes)

    def _aim(self, alert: Alert, finding: Finding, group_ids: Collection[int]) -> None:
        """Take in causes, and make the largest of them the one that its page and runbook are about."""
        self.ledger.join(alert, group_ids)
        largest = max(group_ids, key=lambda id_: (finding.causes[id_], id_), default=None)
        self.ledger.change(alert, group_id=largest)
        self.aimed[alert.pk] = alert, finding

    def _regroup(self, findings: list[Finding]) -> None:
        """Failures that only moved to a truer cause, before anyone answered their page, are no news."""
        for alert, finding in self._pairs(findings):
            fresh = self._fresh(alert, finding)
            if fresh and alert.state == Alert.State.FIRING and _count(finding) <= alert.count:
                self._aim(alert, finding, fresh)

    def _untold(self, findings: list[Finding]) -> list[Finding]:
        """With only the causes that no other alert has paged for."""
        kept = []
        for finding in findings:
            alert = self.ledger.unresolved.get(finding.identity) or self._draft(finding)
            own = finding.causes.keys() & self.ledger.causes.of(alert).keys()
            if ids := own | self.ledger.untold(alert, finding.causes.keys() - own):
                kept.append(replace(finding, causes={id_: finding.causes[id_] for id_ in ids}))
        return kept

    def _continue(self, findings: list[Finding]) -> None:
        ledger = self.ledger
        for alert, finding in self._pairs(findings):
            before, rank, receding = alert.count, RANK[alert.severity], _receding(alert, finding)
            ledger.change(alert, clear_since=None, **_described(finding))
            if finding.level >= alert.peak and finding.recap != alert.recap:
                ledger.change(alert, peak=finding.level, recap=finding.recap)
            if fresh := self._fresh(alert, finding):
                self._take_in(alert, finding, fresh)
            elif RANK[alert.severity] > rank or (
                CONDITIONS[alert.condition].each_counts and alert.acknowledged_at and alert.count > before
            ):
                ledger.change(alert, **_AFRESH, episode=alert.episode + 1)
                ledger.note(alert, Step.Kind.FIRED, alert.summary)
            ledger.causes.mark(alert, finding.causes, fresh)
            if finding.causes and (alert.group_id not in finding.causes or (receding and not fresh)):
                ledger.change(alert, group_id=alert.top_causes[0][0])
                self.aimed[alert.pk] = alert, finding

    def _take_in(self, alert: Alert, finding: Finding, fresh: set[int]) -> None:
        ledger = self.ledger
        unanswered = alert.state == Alert.State.FIRING and alert.episode >= PROMPT_EPISODES
        if unanswered and alert.paged_at and self.now - alert.paged_at < SAME_INCIDENT:
            # Left uncounted while they wait, or the next round would take them for a regrouping.
            ledger.change(alert, count=alert.count - sum(finding.causes[each] for each in fresh))
            return
        untold = ledger.untold(alert, fresh, lately=True)
        ledger.join(alert, fresh - untold)
        named = ", ".join(f"group {group_id}" for group_id in sorted(fresh)[:10])
        ledger.note(alert, Step.Kind.CAUSE, named if untold else f"{named}, which another alert paged for")
        if untold:
            ledger.change(alert, **_AFRESH, episode=alert.episode + 1)
            self._aim(alert, finding, untold)

    def _fresh(self, alert: Alert, finding: Finding) -> set[int]:
        return self.ledger.causes.fresh(alert, finding.causes)

    def _follow(self, begun: list[tuple[Alert, Finding]]) -> None:
        """Put each new alert behind an older one that is already paging for all of its causes."""
        ledger, leaders = self.ledger, defaultdict(list)
        for alert in ledger.unresolved.values() if begun else ():
            if alert.state == Alert.State.FIRING and not ledger.silence_of(alert):
                leaders[alert.source, alert.service].append(alert)
        for alert, finding in begun:
            for leader in leaders[alert.source, alert.service] if _does(finding, Overlap.FOLLOWS) else ():
                same = finding.causes.keys() <= ledger.causes.of(leader).keys()
                if (
                    same
                    and leader.pk < alert.pk
                    and not leader.follows_id
                    and ledger.speaks_for(leader, alert)
                ):
                    ledger.change(alert, follows_id=leader.pk)
                    break

    def _clear(self, found: set[str], failed: Collection[str]) -> None:
        for key, alert in list(self.ledger.unresolved.items()):
            if key in found or alert.condition in failed:
                continue
            since = alert.clear_since or self.now
            self.ledger.change(alert, clear_since=since)
            if self.now - since >= CLEAR_FOR:
                summary = alert.recap or alert.summary
                self.ledger.change(alert, state=Alert.State.RESOLVED, resolved_at=self.now, summary=summary)
                self.ledger.note(alert, Step.Kind.RESOLVED, "" if alert.rule_id else "Its rule was deleted.")
                del self.ledger.unresolved[key]

    def _pairs(self, findings: list[Finding]) -> Iterable[tuple[Alert, Finding]]:
        return [(self.ledger.unresolved[each.identity], each) for each in findings]


def _does(finding: Finding, overlap: Overlap) -> bool:
    return CONDITIONS[finding.rule.condition].overlap is overlap


def _count(finding: Finding) -> int:
    return finding.count or sum(finding.causes.values())


def _receding(alert: Alert, finding: Finding) -> bool:
    """Its cause is being dealt with and another is now larger. A small cause that is new keeps the lead."""
    left = finding.causes.get(alert.group_id or 0, 0)
    return left < dict(alert.top_causes).get(alert.group_id, 0) and left < max(
        finding.causes.values(), default=0
    )


def _described(finding: Finding) -> dict[str, Any]:
    top = nlargest(TOP_CAUSES, finding.causes.items(), key=lambda pair: (pair[1], pair[0]))
    return {
        "rule_name": finding.rule.name,
        "summary": sql.storable(" ".join(finding.summary.split()), 500),
        "severity": finding.severity or finding.rule.severity,
        "link": finding.link,
        "labels": dict(finding.labels),
        "count": _count(finding),
        "top_causes": [list(pair) for pair in top],
    }
