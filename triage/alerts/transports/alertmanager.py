"""Alertmanager's API, version 2."""

from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from triage.alerts.transports.base import Notice, Reason, Transport
from triage.alerts.transports.http import post
from triage.alerts.transports.webhook import as_alert

# Alertmanager ends an alert at this time unless it hears of it again, so a few resends can be missed.
LIFETIME = timedelta(minutes=5)


class Alertmanager(Transport):
    label = "Alertmanager"
    example = "http://alertmanager:9093"
    reasons = {Reason.FIRING, Reason.AGAIN, Reason.RESEND, Reason.RESOLVED}

    @classmethod
    def takes(cls, notice: Notice) -> bool:
        return super().takes(notice) and notice.condition != "external"

    def send(self, notice: Notice) -> None:
        now = datetime.now(UTC)
        alerts = [
            _episode(notice, notice.episode, now if notice.reason == Reason.RESOLVED else now + LIFETIME)
        ]
        if notice.replaces:
            alerts.append(_episode(notice, notice.replaces, now))
        path = self.parts.path.rstrip("/").removesuffix("/api/v2/alerts") + "/api/v2/alerts"
        headers = {"Authorization": f"Bearer {self.secret}"} if self.secret else {}
        post(self.parts._replace(path=path).geturl(), msgspec.json.encode(alerts), headers)


def _episode(notice: Notice, episode: int, ends_at: datetime) -> dict[str, Any]:
    """Alertmanager notifies again only for new labels."""
    alert = as_alert(notice)
    alert["labels"]["episode"] = str(episode)
    return alert | {"startsAt": min(notice.fired_at, ends_at), "endsAt": ends_at}
