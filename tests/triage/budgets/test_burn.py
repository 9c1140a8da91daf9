from datetime import timedelta

import pytest

from triage.alerts import evaluation
from triage.alerts.models import Alert


def burn_alerts(minutes_later=0):
    evaluation.run(timedelta(minutes=minutes_later))
    return list(Alert.objects.unresolved().filter(condition="burn"))


@pytest.mark.parametrize(
    ("history", "severity"),
    [
        pytest.param({0: (1_000, 20)}, "critical", id="fast"),
        pytest.param({0: (1_000, 7), 200: (1_000, 7)}, "critical", id="six times for six hours"),
        pytest.param({0: (10_000, 20), 2_000: (10_000, 20)}, "warning", id="slow"),
        pytest.param({0: (1_000, 20), 40: (100_000, 0)}, None, id="a blip"),
        pytest.param({0: (1_000, 0), 400: (1_000, 500)}, None, id="over"),
        pytest.param({0: (10, 1)}, None, id="one error on a quiet night"),
    ],
)
def test_both_windows_must_burn(count, history, severity):
    for minutes_ago, (total, failed) in history.items():
        count(total, minutes_ago, failed=failed)
    assert [alert.severity for alert in burn_alerts()] == ([severity] if severity else [])


def test_the_alert_names_its_rate_and_cause_and_resolves(count, fail):
    count(1_000_000, minutes_ago=5_000)
    count(1_000)
    fail(20)
    fail(90, "domain")
    [alert] = burn_alerts()
    assert alert.summary == "billing is burning its 99.9% error budget at 20.0× over 1 h; 98% is left"
    assert (alert.group.error_class, alert.count, alert.service) == ("programmer", 20, "billing")
    assert alert.runbook
    burn_alerts(370)
    assert burn_alerts(371) == []


def test_a_slow_burn_that_turns_fast_is_one_alert_that_fires_again(api, count):
    count(10_000, failed=20)
    [slow] = burn_alerts()
    api("POST", f"alerts/{slow.pk}/acknowledge")
    count(1_000, failed=900)
    [fast] = burn_alerts()
    assert (fast.pk, fast.severity, fast.state) == (slow.pk, "critical", "firing")


def test_each_slo_of_a_service_has_its_own_alert(api, count):
    api("POST", "slos", {"service": "billing", "dependency": "bank"})
    count(100, failed=50)
    count(100, failed=50, dependency="bank")
    assert {alert.labels.get("dependency") for alert in burn_alerts()} == {None, "bank"}


def test_a_stray_error_does_not_undo_an_acknowledgement(api, count, fail):
    count(1_000)
    fail(50)
    [alert] = burn_alerts()
    api("POST", f"alerts/{alert.pk}/acknowledge")
    fail(1, "transient")
    assert [alert.state for alert in burn_alerts()] == ["acknowledged"]
    fail(40, "resource")
    assert [alert.state for alert in burn_alerts()] == ["firing"]
