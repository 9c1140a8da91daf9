"""A round's working copy of the alerts in play, read and written in a few queries however many they are."""

from collections import defaultdict
from collections.abc import Collection
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from django.db.models import Q

from triage.alerts.causes import Causes, Telling
from triage.alerts.conditions import CONDITIONS
from triage.alerts.models import RANK, Alert, Channel, Rule, Silence, Step

# A finding that returns this soon after resolving is the same alert.
REOPENS_WITHIN = timedelta(minutes=2)
AFRESH = {"state": Alert.State.FIRING, "acknowledged_at": None, "acknowledged_by": "", "follows_id": None}
_COLUMNS = [field.name for field in Alert._meta.concrete_fields if not field.primary_key]


class Ledger:
    def __init__(self, now: datetime) -> None:
        self.now = now
        in_play = Q(resolved_at=None) | Q(resolved_at__gt=now - REOPENS_WITHIN) | Q(paged__gt=0)
        self.alerts = {alert.pk: alert for alert in Alert.objects.filter(in_play).order_by("pk")}
        self.unresolved = {alert.key: alert for alert in self.alerts.values() if not alert.resolved_at}
        self.rules: dict[int | None, Rule] = {}  # of the alerts that were found in this round
        self.silences = list(Silence.objects.filter(until__gt=now).order_by("-until"))
        self.causes = Causes(self.alerts, now)
        self._changed: dict[int, Alert] = {}
        self._steps: list[Step] = []

    def add(self, alerts: list[Alert]) -> None:
        for alert in Alert.objects.bulk_create(alerts):
            self.alerts[alert.pk] = self.unresolved[alert.key] = alert

    def change(self, alert: Alert, **values: Any) -> None:
        for name, value in values.items():
            if getattr(alert, name) != value:
                setattr(alert, name, value)
                self._changed[alert.pk] = alert

    def note(self, alert: Alert, kind: Step.Kind, text: str = "", actor: str = "") -> None:
        self._steps.append(Step(alert=alert, kind=kind, text=text, actor=actor, at=self.now))

    def join(self, alert: Alert, group_ids: Collection[int]) -> None:
        self.causes.join(alert, group_ids, heard=self.silence_of(alert) is None)

    def untold(self, alert: Alert, group_ids: Collection[int], *, lately: bool = False) -> set[int]:
        """Those of these causes that no alert has told this one's people of, ever or `lately`."""
        left = set(group_ids)
        for telling in self.causes.tellings(group_ids):
            if left and (telling.recent or not lately) and self._has_told(telling, alert):
                left -= telling.group_ids
        return left

    def _has_told(self, telling: Telling, alert: Alert) -> bool:
        """Whether it has reached `alert`'s people, or will as soon as `alert` could."""
        teller = telling.alert
        will = not teller.resolved_at and bool(self.silence_of(alert) or not self.silence_of(teller))
        return (telling.heard or will) and self.speaks_for(teller, alert)

    def silence_of(self, alert: Alert) -> Silence | None:
        return next((silence for silence in self.silences if silence.matches(alert)), None)

    def audience(self, alert: Alert) -> set[int]:
        """The ids of the channels that it notifies."""
        condition = CONDITIONS.get(alert.condition)
        return self._routes.get(alert.rule_id) or (
            self._channels if condition and condition.notifies_all else set()
        )

    def speaks_for(self, teller: Alert, alert: Alert) -> bool:
        """Whether a page from `teller` reaches everyone that `alert` would, and as loudly."""
        return RANK[teller.severity] >= RANK[alert.severity] and self.audience(teller) >= self.audience(alert)

    def save(self) -> None:
        Alert.objects.bulk_create(
            self._changed.values(), update_conflicts=True, unique_fields=["id"], update_fields=_COLUMNS
        )
        self.causes.save()
        Step.objects.bulk_create(self._steps)

    @cached_property
    def _channels(self) -> set[int]:
        return set(Channel.objects.values_list("pk", flat=True))

    @cached_property
    def _routes(self) -> dict[int | None, set[int]]:
        routes: defaultdict[int | None, set[int]] = defaultdict(set)
        for rule_id, channel_id in Rule.channels.through.objects.values_list("rule_id", "channel_id"):
            routes[rule_id].add(channel_id)
        return routes
