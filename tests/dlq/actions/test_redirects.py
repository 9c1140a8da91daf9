import pytest

from dlq.actions import redirects
from dlq.sources.models import Source
from triage.core.problems import Problem

SQS = "sqs://test:test@eu-west-1"
SERVICE_BUS = "servicebus://user:a2V5@127.0.0.1:1?tls=off"


@pytest.mark.parametrize(
    ("ours", "theirs", "name"),
    [
        (SQS, SQS, "arn:aws:sqs:eu-west-1:1:payments"),
        (SQS, SQS, "http://127.0.0.1:1/1/payments"),
        ("pubsub://shop", "pubsub://shop", "projects/shop/subscriptions/payments"),
        ("nats://127.0.0.1:1", "tls://127.0.0.1:1", "payments"),
        ("amqp1://127.0.0.1:1", "amqp1://127.0.0.1:1", "money::payments"),
        (SERVICE_BUS, SERVICE_BUS, "/Payments/Subscriptions/audit"),
    ],
)
def test_another_teams_queue_is_known_in_each_spelling(api, team, member, ours, theirs, name):
    options = {"endpoint_url": "http://127.0.0.1:1"} if ours.startswith(("sqs", "pubsub")) else {}
    for url, queue in ((ours, "orders-dlq"), (theirs, "payments-dlq")):
        made = api(
            "POST", "sources?check=false", {"name": queue, "url": url, "queue": queue, "options": options}
        )
        assert made.status_code == 201, made.content
    source = Source.objects.get(name="orders-dlq")
    team("shop", source)
    ana = member("ana", shop="operator").user.actor
    redirects.check_destinations(ana, source, [name.lower().replace("payments", "orders")], "to")
    with pytest.raises(Problem, match="not your team's queue"):
        redirects.check_destinations(ana, source, [name], "to")
