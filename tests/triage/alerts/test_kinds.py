"""Which kind of channel a URL stands for. Nothing is sent."""

import pytest

from triage.alerts.transports import kind_of


@pytest.mark.parametrize(
    ("url", "kind"),
    [
        ("https://hooks.slack.com/services/T0/B0/X", "slack"),
        ("HTTPS://Hooks.Slack.com:443/services/T0/B0/X", "slack"),
        ("https://hooks.slack.com.example.org/services", "webhook"),
        ("https://hooks.slack.com@example.org/", "webhook"),
        ("https://example.org/hooks.slack.com/", "webhook"),
        ("https://[broken", "webhook"),
        ("https://events.eu.pagerduty.com/v2/enqueue", "pagerduty"),
        ("https://events.pagerduty.com.example.org/", "webhook"),
        ("slack://T0/B0/X", "apprise"),
    ],
)
def test_only_a_services_own_host_is_taken_for_it(url, kind):
    assert kind_of(url) == kind
