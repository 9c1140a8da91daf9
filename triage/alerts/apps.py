from typing import Any

from django.apps import AppConfig


class AlertsConfig(AppConfig):
    name = "triage.alerts"

    def ready(self) -> None:
        from triage.alerts import causes, conditions, external, failures
        from triage.errors import signals

        conditions.register(*failures.CONDITIONS, external.CONDITION)
        signals.service_created.connect(_add_rules)
        signals.groups_merged.connect(causes.inherit)


def _add_rules(service: Any, **_: Any) -> None:
    from triage.alerts import rules

    rules.add_defaults(service=service.name)
