"""Properties of the function that decides incidents, over seeded random histories and without a database."""

import random
from collections import Counter
from datetime import UTC, datetime, timedelta
from itertools import count

import msgspec
import pytest

from triage.alerts.conditions import Finding
from triage.alerts.inheritance import Family
from triage.alerts.models import Rule, Silence
from triage.alerts.transitions import decide, manual
from triage.alerts.transitions.state import Effects, Facts, IncidentState, Origin
from triage.alerts.transitions.teams import Setup

SOURCES, GROUPS = "abc", range(1, 5)
PAGES = ("firing", "again")
SETTLED = timedelta(minutes=5, seconds=1)


class World:
    """Sources that fill and empty, people who answer, and what the one channel believes."""

    def __init__(self, seed):
        self.dice, self.now, self.ids = random.Random(seed), datetime(2030, 1, 1, tzinfo=UTC), count(1)
        self.rules = [
            Rule(
                pk=pk,
                name=name,
                condition=name,
                threshold=1,
                severity=severity,
                default=True,
                repeat_seconds=0,
            )
            for pk, (name, severity) in enumerate(
                (("depth", "critical"), ("age", "warning"), ("gap", "critical"))
            )
        ]
        self.entries = {name: Counter() for name in SOURCES}
        self.old, self.gaps, self.requeuing, self.silences, self.incidents = set(), set(), set(), [], []
        self.owners, self.channels = {}, {None: frozenset([1])}
        self.origins = {}
        self.open_pages = set()
        self.sent = []
        self.news = 0  # reasons to page that the world has given, less the pages that were sent

    def change(self):
        dice, source = self.dice, self.dice.choice(SOURCES)
        match dice.choice(
            ["fail"] * 4 + ["clear", "mend", "age", "gap", "requeue", "silence", "rule"] + ["person"] * 3
        ):
            case "fail":
                group, size = dice.choice(GROUPS), dice.choice((1, 1, 5, 500))
                self.news += not self.entries[source][group] or size == 500
                self.entries[source][group] += size
            case "clear":
                self.entries[source], self.old, self.gaps = (
                    Counter(),
                    self.old - {source},
                    self.gaps - {source},
                )
            case "mend":
                del self.entries[source][dice.choice(GROUPS)]
            case "age":
                self.old.add(source)
            case "gap":
                self.news += source not in self.gaps
                self.gaps.add(source)
            case "requeue":
                self.requeuing ^= {source}
            case "silence" if dice.random() < 0.4:
                self.silences.append(
                    Silence(pk=next(self.ids), source=source, until=self.now + timedelta(minutes=3))
                )
                self.news += 1
            case "rule" if dice.random() < 0.4:
                rule = dice.choice(self.rules)
                rule.enabled = not rule.enabled
                self.news += len(SOURCES)
            case "person":
                self.act()

    def act(self):
        effects = Effects(self.now, [each.copy() for each in self.incidents])
        if not (chosen := [each for each in effects.incidents if not each.ended_at]):
            return
        self.dice.shuffle(chosen)
        first, verb = chosen[0], self.dice.choice(["acknowledge"] * 4 + ["merge", "split"])
        if verb == "acknowledge" and first.state == "firing":
            manual.acknowledge(first, "sam", "", self.depths, effects)
        elif verb == "merge" and len(chosen) > 1 and first.team_id == chosen[1].team_id:
            manual.merge(first, chosen[1], "sam", self.depths, effects)
        elif verb == "split" and len({alert.source for alert in first.unresolved}) > 1:
            ids = [alert.id for alert in first.alerts if alert.source == first.unresolved[0].source]
            manual.split(first, ids, "sam", self.depths, effects)
            self.news += 2
        self.apply(effects)

    @property
    def depths(self):
        return {name: held.total() for name, held in self.entries.items() if held}

    def findings(self):
        depth, age, gap = self.rules
        for name, held in self.entries.items():
            for rule, holds in ((depth, held), (age, held and name in self.old), (gap, name in self.gaps)):
                if holds and rule.enabled:
                    yield Finding(rule, "trouble", name, causes={} if rule is gap else dict(held))

    def round(self, after):
        self.now += after
        self.silences = [each for each in self.silences if each.until > self.now]
        before = msgspec.json.encode(self.incidents)
        facts = Facts(
            self.now,
            self.incidents,
            list(self.findings()),
            silences=self.silences,
            depths=self.depths,
            requeuing=self.requeuing,
            origins=self.origins,
        )
        effects = decide(facts, Setup(Family(self.rules, self.owners), self.channels, {}))
        assert msgspec.json.encode(self.incidents) == before, "it changed what it was given"
        self.apply(effects)
        return effects.notifications

    def apply(self, effects):
        for each in effects.incidents:
            for row in (each, *each.alerts):
                row.id = row.id or next(self.ids)
        for sent in effects.notifications:
            self.hear(sent)
        recent = self.now - timedelta(minutes=2)
        kept = [it for it in effects.incidents if it.alerts and (it.ended_at or self.now) > recent]
        self.incidents = msgspec.json.decode(
            msgspec.json.encode(kept), type=list[IncidentState]
        )  # as if stored

    def hear(self, sent):
        self.sent.append(sent)
        key = (sent.page.key, sent.page.fired_at)
        if sent.reason in PAGES:
            self.news -= 1
            assert self.news >= 0, "it paged twice for one reason"
            self.open_pages.add(key)
        elif sent.reason in ("resolved", "closed"):
            self.open_pages.discard(key)
        if sent.reason == "resolved":
            holding = {each.identity for each in self.findings()}
            for alert in sent.alerts:
                full = alert.condition == "depth" and self.entries[alert.source] and not self.rules[0].enabled
                assert alert.key not in holding and not (full and alert.ending), "the all-clear is false"

    def assert_all_trouble_is_known(self):
        """Each unsilenced finding is in an incident that has paged for its causes, or that a person has taken."""
        for finding in self.findings():
            (incident,) = (it for it in self.incidents if finding.identity in {a.key for a in it.unresolved})
            if all(silence.source != finding.source for silence in self.silences):
                assert incident.memory.causes >= set(finding.all_causes)
                paged = {
                    (page.key, page.fired_at) for told in incident.memory.told.values() for page in told.pages
                }
                assert incident.state == "acknowledged" or paged & self.open_pages
                depth, seen = self.depths.get(finding.source, 0), incident.memory.depth
                assert depth < max(10 * seen, seen + 100)


class Company(World):
    """The same world, in which one team owns a, another b and c, and each has its own channel."""

    def __init__(self, seed):
        super().__init__(seed)
        self.owners = {("a", ""): 1, ("b", ""): 2, ("c", ""): 2}
        self.channels = {None: frozenset([0]), 1: frozenset([1]), 2: frozenset([2])}

    def quiet_team(self, team_id):
        """A member acknowledges all that they can, or silences everything."""
        if self.dice.random() < 0.3:
            until = self.now + timedelta(minutes=3)
            self.silences.append(Silence(pk=next(self.ids), team_id=team_id, until=until))
        effects = Effects(self.now, [each.copy() for each in self.incidents])
        for each in effects.incidents:
            if (each.team_id, each.state) == (team_id, "firing"):
                manual.acknowledge(each, "sam", "", self.depths, effects)
        self.apply(effects)

    def heard_by(self, channel_id):
        found = (each for each in self.sent if each.channel_id == channel_id)
        return [(it.reason, it.page, it.incident.summary, it.incident.depth) for it in found]


def test_a_team_hears_the_same_whatever_happens_to_another_and_whatever_that_one_does():
    for seed in range(40):
        dice, alone, shared = random.Random(seed), Company(seed), Company(seed)
        alone.news = shared.news = 10**6
        for _ in range(50):
            source, group, size = dice.choice(SOURCES), dice.choice(GROUPS), dice.choice((0, 1, 1, 500))
            for world in (shared,) if source == "a" else (alone, shared):
                world.entries[source] = world.entries[source] + Counter({group: size}) if size else Counter()
            if dice.random() < 0.3:
                shared.quiet_team(1)
            after = timedelta(seconds=dice.choice((1, 1, 7, 20, 130)))
            for world in (alone, shared):
                world.round(after)
        assert shared.heard_by(2) == alone.heard_by(2) != [], f"seed {seed}"
        for sent in shared.sent:
            assert {shared.owners[alert.subject] for alert in sent.alerts} == {sent.channel_id}


@pytest.mark.parametrize("with_teams", [False, True])
@pytest.mark.parametrize("first_seed", range(0, 120, 30))
def test_no_trouble_goes_unpaged_nothing_pages_twice_and_no_all_clear_is_false(first_seed, with_teams):
    for seed in range(first_seed, first_seed + 30):
        world = Company(seed) if with_teams else World(seed)
        for _ in range(60):
            world.change()
            world.round(timedelta(seconds=world.dice.choice((1, 1, 7, 20, 130))))
            if world.dice.random() < 0.15:
                for _ in range(3):
                    world.round(SETTLED)
                world.assert_all_trouble_is_known()
                assert world.round(SETTLED) == [], f"seed {seed}: nothing changed, and yet it spoke"
        world.entries, world.gaps = {name: Counter() for name in SOURCES}, set()
        for _ in range(3):
            world.round(SETTLED)
        assert all(each.ended_at for each in world.incidents), f"seed {seed}"


@pytest.mark.parametrize("history", [[{1: 50, 2: 10}], [{1: 63}, {1: 60, 3: 3}], [{1: 63}]])
def test_the_largest_cause_leads_in_whatever_order_events_explain_the_entries(history):
    world = World(0)
    world.origins = {(("a", ""), group): Origin(explains=1) for group in (2, 3)}
    for held in [*history, {2: 60, 3: 3}]:
        world.entries["a"], world.news = Counter(held), 1
        world.round(timedelta(seconds=1))
    assert [incident.group_id for incident in world.incidents] == [2]
