"""What dead letters add to `triage.alerts`: conditions, figures and metrics."""

from typing import Any

from dlq import signals
from dlq.alerting.conditions import CONDITIONS
from dlq.alerting.metrics import read
from dlq.alerting.standing import Standings
from dlq.models import Source
from triage.alerts import conditions, metrics, rules, sources


def register() -> None:
    conditions.register(*CONDITIONS)
    metrics.register(read)
    sources.provide(Standings())
    signals.source_created.connect(_add_rules)
    signals.source_deleted.connect(_forget_rules)


def _add_rules(source: Source, **_: Any) -> None:
    rules.add_defaults(source=source.name)


def _forget_rules(source: Source, **_: Any) -> None:
    rules.forget_source(source.name)
