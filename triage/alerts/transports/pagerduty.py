"""PagerDuty's Events API, version 2."""

import hashlib
from typing import Any

import msgspec

from triage.alerts.transports.base import Failure, Notice, Reason, Transport
from triage.alerts.transports.http import post

ENDPOINT = "https://events.pagerduty.com/v2/enqueue"


class PagerDuty(Transport):
    """`pagerduty://KEY`, or another endpoint's URL with the key as the secret."""

    label = "PagerDuty"
    example = "pagerduty://INTEGRATION_KEY"
    schemes = ("pagerduty", "http", "https")
    reasons = Transport.reasons | {Reason.ACKNOWLEDGED}

    def check(self) -> None:
        super().check()
        if self.parts.scheme == "pagerduty":
            self.url, self.secret = ENDPOINT, self.parts.netloc
        if not (self.secret.isascii() and self.secret.isalnum()):
            raise Failure(
                f"it should look like {self.example}, or be an endpoint with the key as the secret."
            )

    def send(self, notice: Notice) -> None:
        if notice.reason == Reason.ACKNOWLEDGED:
            self._event("acknowledge", notice, notice.episode)
        elif notice.reason == Reason.RESOLVED:
            self._event("resolve", notice, notice.episode)
        else:
            self._event("trigger", notice, notice.episode, **_details(notice))
        # A trigger on an acknowledged incident pages nobody, so each episode is an incident of its own.
        if notice.replaces or notice.reason == Reason.TEST:
            self._event("resolve", notice, notice.replaces or notice.episode)

    def _event(self, action: str, notice: Notice, episode: int, **details: Any) -> None:
        # The time tells apart the alerts of two installations that share a key.
        mark = hashlib.sha256(notice.fired_at.isoformat().encode()).hexdigest()[:8]
        key = f"dlq-triage-{notice.alert_id}-{mark}-{episode}"
        event = {"routing_key": self.secret, "event_action": action, "dedup_key": key, **details}
        post(self.url, msgspec.json.encode(event))


def _details(notice: Notice) -> dict[str, Any]:
    return {
        "payload": {
            "summary": notice.headline[:1_024],
            "source": notice.source or notice.service or "dlq-triage",
            "severity": notice.severity,
            "class": notice.condition,
            "custom_details": notice.facts,
        },
        "client": "DLQ Triage",
        "client_url": notice.url,
        "links": [{"href": notice.url, "text": "Alert"}, {"href": notice.runbook_url, "text": "Runbook"}],
    }
