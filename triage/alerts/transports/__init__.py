"""The ways to reach people, one module each."""

import re

from triage.alerts.transports.alertmanager import Alertmanager
from triage.alerts.transports.base import Transport
from triage.alerts.transports.mail import Mail
from triage.alerts.transports.others import Apprise
from triage.alerts.transports.pagerduty import PagerDuty
from triage.alerts.transports.slack import Slack
from triage.alerts.transports.webhook import Webhook

TRANSPORTS: dict[str, type[Transport]] = {
    "webhook": Webhook,
    "slack": Slack,
    "pagerduty": PagerDuty,
    "email": Mail,
    "alertmanager": Alertmanager,
    "apprise": Apprise,
}
# Slack refuses the body that a plain webhook is sent.
_SLACK = re.compile(r"(?i)https?://(?:[^/?#]*@)?hooks\.slack(?:-gov)?\.com\.?(?::\d+)?(?:[/?#]|$)")


def kind_of(url: str) -> str:
    """Slack for its own host, or else the first transport that takes the URL's scheme."""
    if _SLACK.match(url):
        return "slack"
    scheme = url.partition(":")[0].lower()
    return next((kind for kind, transport in TRANSPORTS.items() if scheme in transport.schemes), "apprise")
