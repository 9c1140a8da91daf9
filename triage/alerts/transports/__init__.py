"""The ways to reach people, one module each."""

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


def kind_of(url: str) -> str:
    """The first transport that takes the URL's scheme."""
    scheme = url.partition(":")[0].lower()
    return next((kind for kind, transport in TRANSPORTS.items() if scheme in transport.schemes), "apprise")
