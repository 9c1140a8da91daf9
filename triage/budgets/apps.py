from django.apps import AppConfig


class BudgetsConfig(AppConfig):
    name = "triage.budgets"

    def ready(self) -> None:
        from triage.alerts import conditions
        from triage.budgets import burn, intake
        from triage.errors import signals

        conditions.register(burn.CONDITION)
        signals.spans_counted.connect(intake.receive_spans)
