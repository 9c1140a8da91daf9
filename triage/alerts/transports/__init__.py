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
# These refuse the body that a plain webhook is sent.
_KNOWN_HOST = re.compile(
    r"(?i)https?://(?:[^/?#]*@)?"
    r"(?:(?P<slack>hooks\.slack(?:-gov)?)|(?P<pagerduty>events(?:\.eu)?\.pagerduty))"
    r"\.com\.?(?::\d+)?(?:[/?#]|$)"
)


def kind_of(url: str) -> str:
    """Slack or PagerDuty for their own hosts, or else the first transport that takes the URL's scheme."""
    if known := _KNOWN_HOST.match(url):
        return str(known.lastgroup)
    scheme = url.partition(":")[0].lower()
    return next((kind for kind, transport in TRANSPORTS.items() if scheme in transport.schemes), "apprise")
