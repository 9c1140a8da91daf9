"""PagerDuty's Events API, version 2."""

import hashlib
import re
from typing import Any

import msgspec

from triage.alerts.transports.base import Failure, Notice, Page, Reason, Transport
from triage.alerts.transports.http import post

ENDPOINT = "https://events.pagerduty.com/v2/enqueue"
EU_ENDPOINT = "https://events.eu.pagerduty.com/v2/enqueue"
_REGIONS = {"": ENDPOINT, "region=us": ENDPOINT, "region=eu": EU_ENDPOINT}
_KEY = re.compile(r"[A-Za-z0-9]{32}")


class PagerDuty(Transport):
    """`pagerduty://KEY`, or another endpoint's URL with the key as the secret."""

    label = "PagerDuty"
    example = "pagerduty://INTEGRATION_KEY"
    schemes = ("pagerduty", "http", "https")
    reasons = Transport.reasons | {Reason.ACKNOWLEDGED}

    def check(self) -> None:
        super().check()
        if self.parts.scheme == "pagerduty":
            if self.parts.query not in _REGIONS:
                raise Failure(
                    f"it should look like {self.example}, with ?region=eu for an account in the EU."
                )
            self.url, self.secret = _REGIONS[self.parts.query], self.parts.netloc
        if not _KEY.fullmatch(self.secret):
            raise Failure(
                f"it should look like {self.example}, or be an endpoint with the key as the secret. "
                "An integration key has 32 letters and digits, unlike a key for the REST API."
            )

    def send(self, notice: Notice) -> None:
        if notice.reason == Reason.ACKNOWLEDGED:
            self._event("acknowledge", notice, notice.page)
        elif notice.reason == Reason.RESOLVED:
            self._event("resolve", notice, notice.page)
        else:
            self._event("trigger", notice, notice.page, **_details(notice))
        # A trigger on an acknowledged incident pages nobody, so each episode is an incident of its own.
        if notice.replaces or notice.reason == Reason.TEST:
            self._event("resolve", notice, notice.replaces or notice.page)

    def _event(self, action: str, notice: Notice, page: Page, **details: Any) -> None:
        # The time tells apart the alerts of two installations that share a key.
        mark = hashlib.sha256(notice.fired_at.isoformat().encode()).hexdigest()[:8]
        key = f"dlq-triage-{notice.alert_id}-{mark}-{page.episode}"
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
