"""When an incident pages, and when it ends."""

from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from triage.alerts.models import RANK, Step
from triage.alerts.transitions.alerts import Holding, dependencies, is_widening
from triage.alerts.transitions.state import (
    ACKNOWLEDGED,
    CLOSED,
    FIRING,
    RELATED_WITHIN,
    REOPENS_WITHIN,
    RESOLVED,
    AlertState,
    Cause,
    Effects,
    Facts,
    IncidentState,
    Origin,
    Record,
    peak_order,
)
from triage.core.amounts import counted

# What joins an unanswered incident this soon after a page is sent as an update to that page.
GATHER_FOR = timedelta(seconds=15)
# After this many unanswered pages, further causes wait and page together.
PROMPT_PAGES = 3
GROWTH_FACTOR, LEAST_GROWTH = 10, 100
LONGEST_WAIT_FOR_BOUNCES = timedelta(minutes=5)
NO_CHANNEL = "Its alerts had no notification channel."
News = list[tuple[Holding, set[Cause]]]


def advance(facts: Facts, incident: IncidentState, holding: list[Holding], effects: Effects) -> None:
    """Start a new episode if the incident has a reason to page, or end it if its alerts have resolved."""
    incident.depth = depth_of(incident.alerts, facts.depths)
    incident.peak = max(incident.peak, incident.depth)
    if not (unresolved := incident.unresolved):
        _end_when_settled(facts, incident, effects)
        return
    if all(alert.condition not in facts.failed for alert in unresolved):
        _forget_causes(facts, incident, holding)
    if audible := [each for each in holding if not each.alert.silence_id]:
        _page_for_news(facts, incident, audible, effects)
    _move_baseline(facts, incident)
    describe(incident, facts.depths)


def describe(incident: IncidentState, depths: Mapping[str, int]) -> None:
    """Derive an open incident's summary from its alerts, and their state from its own."""
    lead, unresolved = incident.lead, incident.unresolved
    incident.summary, incident.group_id = summarise(lead, unresolved, depths), lead.group_id
    incident.severity = max([alert.severity for alert in unresolved or [lead]], key=RANK.__getitem__)
    incident.silenced = bool(unresolved) and all(alert.silence_id for alert in unresolved)
    for alert in unresolved:
        alert.state = incident.state
        alert.acknowledged_at, alert.acknowledged_by = incident.acknowledged_at, incident.acknowledged_by


def depth_of(alerts: Collection[AlertState], depths: Mapping[str, int]) -> int:
    return sum([depths.get(source, 0) for source in {alert.source for alert in alerts}])


def summarise(lead: AlertState, alerts: Collection[AlertState], depths: Mapping[str, int]) -> str:
    others = {alert.subject for alert in alerts} - {lead.subject}
    if not others:
        return lead.summary
    filled = {alert.source for alert in alerts if depths.get(alert.source)}
    if lead.group_id and len(filled) > 1:
        return f"{len(filled):,} sources hold {depth_of(alerts, depths):,} entries"
    return f"{lead.summary} (and {len(others):,} more affected)"


def _forget_causes(facts: Facts, incident: IncidentState, holding: list[Holding]) -> None:
    """Forget causes that left a while ago, so that their return is news."""
    memory = incident.memory
    absent = memory.causes.difference(*[each.finding.all_causes for each in holding])
    if absent or memory.gone:
        since = {cause: at for cause, at in memory.gone if cause in absent}
        since |= dict.fromkeys(absent - since.keys(), facts.now)
        forgotten = {cause for cause, at in since.items() if facts.now - at >= RELATED_WITHIN}
        memory.gone = tuple(pair for pair in since.items() if pair[0] not in forgotten)
        if forgotten:
            memory.causes -= forgotten
            memory.severity = min(memory.severity, incident.severity, key=RANK.__getitem__)


def _page_for_news(facts: Facts, incident: IncidentState, audible: list[Holding], effects: Effects) -> None:
    memory, first = incident.memory, incident.memory.paged_at is None
    news = _new_causes(facts, incident, audible)
    if first:
        reason, bringing = "The incident began.", [max(audible, key=lambda each: each.alert.urgency)]
    else:
        reason, bringing = _reason_to_page(facts, incident, audible, news)
    if bringing or _is_gathering(facts, incident):
        for holding, causes in news:
            _learn(facts, incident, holding, causes, leads=bool(bringing))
    if not bringing:
        return
    memory.paged_at = facts.now
    memory.severity = max([each.alert.severity for each in audible], key=RANK.__getitem__)
    if first and incident.state == ACKNOWLEDGED:  # under a silence, which has now ended
        return
    memory.episode, memory.unanswered = memory.episode + 1, memory.unanswered + 1
    incident.state, incident.acknowledged_at, incident.acknowledged_by = FIRING, None, ""
    for each in bringing:
        each.alert.episode = memory.episode
    memory.lead = max(bringing, key=lambda each: each.alert.urgency).alert.key
    # A channel is paged for its own alerts' news, or if it has not heard of the incident yet.
    if _channels(facts, bringing) or _channels(facts, audible) - memory.told.keys():
        effects.records.append(Record(incident, Step.Kind.PAGED, reason))
    else:
        effects.records.append(Record(incident, Step.Kind.NOT_PAGED, f"{reason} {NO_CHANNEL}"))


def _channels(facts: Facts, holding: list[Holding]) -> set[int]:
    return {channel_id for each in holding for channel_id in facts.channels[each.finding.rule.pk]}


def _reason_to_page(
    facts: Facts, incident: IncidentState, audible: list[Holding], news: News
) -> tuple[str, list[Holding]]:
    """Say why an incident that has paged must page again, and which alerts bring that. None may."""
    memory = incident.memory
    if news and not _must_wait(facts, incident):
        return "It has a new cause.", [holding for holding, _ in news]
    if louder := [each for each in audible if RANK[each.alert.severity] > RANK[memory.severity]]:
        return "Its severity rose.", louder + [holding for holding, _ in news]
    if incident.state == ACKNOWLEDGED and (more := [each for each in audible if each.counted_more]):
        return "It has further failures that each need a person.", more
    grown = max(memory.depth * GROWTH_FACTOR, memory.depth + LEAST_GROWTH)
    if incident.depth >= grown and not _was_just_paged(facts, incident):
        depth = depth_of([each.alert for each in audible], facts.depths)
        filled = [each for each in audible if facts.depths.get(each.alert.source)]
        return f"Its depth grew from {memory.depth:,} to {depth:,}.", filled if depth >= grown else []
    return "", []


def _is_gathering(facts: Facts, incident: IncidentState) -> bool:
    return _was_just_paged(facts, incident, GATHER_FOR)


def _was_just_paged(facts: Facts, incident: IncidentState, within: timedelta = RELATED_WITHIN) -> bool:
    """Whether a recent page has yet to be answered."""
    paged_at = incident.memory.paged_at
    return incident.state == FIRING and paged_at is not None and facts.now - paged_at < within


def _must_wait(facts: Facts, incident: IncidentState) -> bool:
    flooded = incident.memory.unanswered >= PROMPT_PAGES and _was_just_paged(facts, incident)
    return flooded or _is_gathering(facts, incident)


def _new_causes(facts: Facts, incident: IncidentState, audible: list[Holding]) -> News:
    """Return the causes that are news. Those that are a known one under another name are learned here."""
    memory, news = incident.memory, []
    for holding in audible:
        if not memory.causes.issuperset(holding.finding.all_causes):
            fresh = set(holding.finding.all_causes) - memory.causes
            if known := {cause for cause in fresh if _is_known(facts, incident, holding, cause)}:
                memory.causes |= known
            if fresh - known:
                news.append((holding, fresh - known))
    return news


def _is_known(facts: Facts, incident: IncidentState, holding: Holding, cause: Cause) -> bool:
    memory, finding = incident.memory, holding.finding
    if isinstance(cause, str) and holding.alert.group_id:  # its groups have aged out, and it goes on
        return True
    origin = facts.origins.get((finding.subject, cause)) if isinstance(cause, int) else None
    origin = origin or Origin(finding.dependency)
    recent = memory.paged_at is not None and facts.now - memory.paged_at < RELATED_WITHIN
    if isinstance(cause, int) and recent and origin.explains and origin.explains == incident.group_id:
        # It is a true cause of what was just paged for. A first page is about the largest of those.
        if memory.episode > 1 or finding.causes[cause] == max(finding.causes.values()):
            holding.alert.group_id = incident.group_id = cause
        return True
    same_dependency = origin.dependency in memory.dependencies and is_widening(facts, incident)
    return same_dependency or not origin.aliases.isdisjoint(memory.causes)


def _learn(facts: Facts, incident: IncidentState, holding: Holding, causes: set[Cause], leads: bool) -> None:
    """Note that channels are being told of these causes. If they `lead`, the page is about the largest."""
    memory, counts = incident.memory, holding.finding.causes
    if not causes <= memory.causes:  # a copy for each of a thousand sources would be slow
        memory.causes |= causes
    memory.dependencies |= dependencies(facts, holding.finding)
    memory.widened_at = holding.alert.news_at = facts.now
    if leads and counts:
        holding.alert.group_id = max(
            (id_ for id_ in counts if id_ in causes), key=lambda id_: (counts[id_], id_)
        )


def _move_baseline(facts: Facts, incident: IncidentState) -> None:
    """Growth counts from the least depth since a person last looked. A requeue that may bounce does not lower it."""
    memory = incident.memory
    unseen = memory.paged_at is None or _was_just_paged(facts, incident)
    if unseen or (incident.depth < memory.depth and not _may_bounce(facts, incident)):
        memory.depth = incident.depth


def _may_bounce(facts: Facts, incident: IncidentState) -> bool:
    return any(alert.source in facts.requeuing and alert.peak_causes for alert in incident.alerts)


def _end_when_settled(facts: Facts, incident: IncidentState, effects: Effects) -> None:
    """The all-clear waits while the trouble may well come back: it has before, or a requeue can still bounce."""
    quiet = min(facts.now - alert.resolved_at for alert in incident.alerts if alert.resolved_at)
    if incident.reopened and quiet < REOPENS_WITHIN:
        return
    if quiet < LONGEST_WAIT_FOR_BOUNCES and _may_bounce(facts, incident):
        return
    # An alert about a source's entries has truly ended once the source is empty, whatever became of its rule.
    unwatched = [alert for alert in incident.alerts if alert.ending and not _is_emptied(facts, alert)]
    incident.state, incident.ended_at = CLOSED if unwatched else RESOLVED, facts.now
    incident.summary, incident.group_id = recap(incident.alerts, incident.peak), _top_cause(incident.alerts)
    incident.memory.lead = _largest(incident.alerts).key
    incident.severity = max([alert.severity for alert in incident.alerts], key=RANK.__getitem__)
    if unwatched:
        left = depth_of(unwatched, facts.depths)
        rest = (
            f"{counted(left, 'entry is', 'entries are')} still waiting." if left else "The trouble may go on."
        )
        incident.ending = f"{unwatched[0].ending} {rest}"
    effects.records.append(Record(incident, Step.Kind.ENDED, incident.ending))


def _is_emptied(facts: Facts, alert: AlertState) -> bool:
    is_ours = alert.subject not in facts.handed_away
    return bool(alert.source and alert.peak_causes) and is_ours and not facts.depths.get(alert.source)


def recap(alerts: Sequence[AlertState], peak: int) -> str:
    """Summarise resolved alerts in the past tense."""
    filled = {alert.source for alert in alerts if alert.source and alert.peak_causes}
    if len(filled) > 1:
        return f"{len(filled):,} sources held {peak:,} entries at their peak"
    return summarise(_largest(alerts), alerts, {})


def _largest(alerts: Sequence[AlertState]) -> AlertState:
    return max(alerts, key=lambda it: (bool(it.source and it.peak_causes), RANK[it.severity], it.peak_count))


def _top_cause(alerts: Sequence[AlertState]) -> int | None:
    """The group that was largest over all sources and services. Two alerts of one source count it once."""
    counts: Counter[int] = Counter()
    for alert in {alert.subject: alert for alert in sorted(alerts, key=peak_order)}.values():
        counts.update(dict(alert.peak_causes))
    return counts.most_common(1)[0][0] if counts else None
