"""What rules can watch for. An app adds a condition by calling `register` in its `ready()`."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from enum import Enum
from typing import Literal

from triage.alerts.models import Rule, Severity

Scope = Literal["source", "service"]


@dataclass(slots=True)
class Finding:
    """A rule's condition holds now. An alert lasts for as long as each round finds it again."""

    rule: Rule
    summary: str  # one line, with no unmasked text in it
    source: str = ""
    service: str = ""
    key: str = ""  # tells apart several findings of one rule and subject
    causes: Mapping[int, int] = field(default_factory=dict)  # failures, by group id
    count: int = 0  # failures, where they have no causes
    link: str = ""  # the page that shows the trouble itself
    severity: str = ""  # in place of the rule's
    labels: Mapping[str, str] = field(default_factory=dict)
    recap: str = ""  # the summary in the past tense, should this turn out to be the peak
    level: float = 0  # the figure in the recap

    @property
    def identity(self) -> str:
        return "\x1f".join((str(self.rule.pk), self.source, self.service, self.key))


class Overlap(Enum):
    """What an alert does when another has already paged for its causes."""

    PAGES = "pages all the same"
    FOLLOWS = "shows on screen, and leaves the paging to the other while that one is firing"
    YIELDS = "leaves those causes out, and does not fire if there are no others"


@dataclass(frozen=True)
class Condition:
    name: str  # also the slug of its built-in runbook
    label: str
    threshold: float
    meaning: str  # what the threshold counts
    scopes: tuple[Scope, ...]
    # Takes all of its enabled rules at once, and the time. It only reads, in a few queries.
    evaluate: Callable[[Sequence[Rule], datetime], Iterable[Finding]]
    severity: Severity = Severity.CRITICAL
    for_seconds: int = 0
    by_default: bool = True  # each new source or service in its scopes gets a rule
    overlap: Overlap = Overlap.PAGES
    each_counts: bool = False  # a rise in its count undoes an acknowledgement
    notifies_all: bool = True  # a rule that names no channel notifies every one


CONDITIONS: dict[str, Condition] = {}


def register(*conditions: Condition) -> None:
    CONDITIONS.update({condition.name: condition for condition in conditions})


class Watchers:
    """Finds the rules that apply to a source or service."""

    def __init__(self, rules: Collection[Rule]) -> None:
        self._rules: defaultdict[tuple[str, str], list[Rule]] = defaultdict(list)
        for rule in rules:
            self._rules[rule.source, rule.service].append(rule)

    def of(self, source: str = "", service: str = "") -> list[Rule]:
        return [*self._rules.get((source, service), ()), *self._rules.get(("", ""), ())]
