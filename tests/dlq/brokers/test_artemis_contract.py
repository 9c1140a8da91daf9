"""The contract suite on ActiveMQ Artemis, and what is particular to it, with AMQP and JMS consumers."""

import socket
from contextlib import closing
from xml.etree import ElementTree

import proton
import pytest

from dlq import brokers, conventions
from dlq.brokers.artemis.link import NotAllowed, put
from dlq.brokers.artemis.management import Management
from dlq.brokers.base import BrokerError
from dlq.brokers.topology import classify
from dlq.testing.rigs import collect, gather, unique, wait_for
from dlq.testing.sending import checked, collected, fresh, inspected, outcomes, outgoing, sent
from dlq.wire.message import Header
from tests.dlq.brokers.contract import *
from tests.dlq.wire.test_amqp1 import BODIES as AMQP_BODIES
from tests.dlq.wire.test_amqp1 import TYPED_PROPERTIES
from tests.servers.relay import Relay


@pytest.fixture
def rig(artemis_rig):
    return artemis_rig


def as_login(rig, user):
    return brokers.connect(rig.url.replace("admin:", f"{user}:"), rig.queue, {})


def test_a_jms_consumer_gets_back_what_it_failed_on(rig):
    produced = [described for described, _ in rig.server.jms("send", rig.origin)]
    assert len(rig.server.jms("fail", rig.origin)) == len(produced) == 4
    for _ in range(2):  # Artemis converts these from its own format the first time, and the second from AMQP.
        batch = [outgoing(each) for each in collected(rig.broker(), 4)]
        assert batch[0].message.body == '{"name": "Zoë"}'.encode()
        assert {(each.destination, each.info.error.type) for each in batch} == {
            (rig.origin, "artemis.undelivered")
        }
        assert outcomes(sent(rig.broker(), batch)) == ["sent"] * 4
        assert rig.server.jms("fail", rig.origin) == [
            (was, each.attempt) for was, each in zip(produced, batch, strict=True)
        ]


def test_typed_properties_and_body_sections_are_kept(rig):
    with closing(Management(rig.broker().endpoint)) as raw:
        link = raw.connection.sender(rig.origin)
        last = [put(link, TYPED_PROPERTIES + body) for body in AMQP_BODIES][-1]
        raw.connection.expect(lambda: last.settled)
    wait_for(lambda: rig.server.manage("sendMessagesToDeadLetterAddress", "", resource=f"queue.{rig.origin}"))
    batch = [outgoing(each) for each in collected(rig.broker(), len(AMQP_BODIES))]
    assert set(outcomes(sent(rig.broker(), batch))) == {"sent"}
    for data, body in zip(rig.encoded(len(batch)), AMQP_BODIES, strict=True):
        assert data.endswith(body) and TYPED_PROPERTIES[12:] in data


def test_a_requeue_reaches_only_the_subscription_that_failed(rig):
    topic, billing, audit = unique("events"), unique("billing"), unique("audit")
    for name in (billing, audit):
        rig.server.create(name, address=topic, routing_type="MULTICAST")
    rig.server.configure(topic, deadLetterAddress=rig.queue, maxDeliveryAttempts=1)
    rig.publish(
        topic, [proton.Message("event", annotations={proton.symbol("x-opt-jms-dest"): proton.byte(1)})]
    )
    assert rig.messages(1, fail=True, queue=f"{topic}::{billing}")
    [dead] = collected(rig.broker(), 1)
    assert outcomes(sent(rig.broker(), [outgoing(dead), outgoing(dead, rig.origin)])) == ["sent"] * 2
    depths = {each.name: each.depth for each in rig.broker().topology().queues}
    assert [depths[name] for name in (billing, audit, rig.origin)] == [1, 1, 1]


def test_duplicate_detection_never_drops_a_requeue(rig):
    rig.dead_letter([b"order"], headers={"_AMQ_DUPL_ID": "order-7"})
    assert outcomes(sent(rig.broker(), [outgoing(*collected(rig.broker(), 1))])) == ["sent"]
    assert [each.body for each in rig.take(1)] == [b"order"]


def test_an_expired_message_says_so_and_does_not_expire_at_once_again(rig):
    rig.server.configure(rig.origin, expiryAddress=rig.queue)
    rig.publish(rig.origin, [proton.Message(b"late", inferred=True, expiry_time=1)])
    assert rig.take(1, 0.2) == []
    attempt = outgoing(*collected(rig.broker(), 1))
    assert (attempt.info.error.type, attempt.destination) == ("artemis.expired", rig.origin)
    assert outcomes(sent(rig.broker(), [attempt])) == ["sent"]
    assert [each.body for each in rig.take(1)] == [b"late"]


def test_closing_uses_up_no_deliveries_and_a_limit_that_drops_is_reported(rig):
    dead = unique("undefended")
    rig.server.create(dead)
    rig.server.configure(dead, deadLetterAddress="", maxDeliveryAttempts=2)
    rig.publish(dead, [proton.Message("only copy")])
    broker = brokers.connect(rig.url, dead, {})
    for _ in range(4):
        with closing(broker.receiver()) as receiver:
            assert gather(lambda _, receiver=receiver: receiver.fetch(1, 0.5), 1, 20)
    assert "max-delivery-attempts to -1" in broker.survey(first=False).loss_warning
    assert "max-delivery-attempts to -1" in broker.survey(first=True).risks[-1]
    rig.server.configure(dead, deadLetterAddress="", maxDeliveryAttempts=-1)
    assert not broker.survey(first=False).loss_warning


def test_a_sample_is_whole_and_can_be_taken_again_and_again(rig):
    bodies = [b"%d" % number * 20_000 * (number % 9) for number in range(25)]
    rig.dead_letter(bodies)
    with closing(rig.broker().watcher()) as watcher:
        for limit in (3, 10, 25, 100) * 3:
            assert [each.message.body for each in watcher.sample(limit)] == bodies[:limit]


def test_a_send_whose_answer_is_lost_is_unknown_and_made_once(rig):
    attempt = fresh(rig.origin, b"in doubt")
    with closing(Relay(rig.server.port, mute_after=b"in doubt")) as relay:
        url = rig.url.replace(str(rig.server.port), str(relay.port))
        with closing(brokers.connect(url, rig.queue, {}).sender()) as sender:
            mark = sender.mark([attempt])
            assert outcomes(sender.send([attempt])) == ["unknown"]
    assert wait_for(lambda: rig.broker().find(mark, [attempt.attempt])) == {attempt.attempt: ""}
    assert len(rig.take(2, 0.5)) == 1


def test_queues_that_would_drop_a_message_are_refused_or_limited(rig):
    purged, disabled, ring, full = (unique(name) for name in ("purged", "disabled", "ring", "full"))
    rig.server.create(purged, purge_on_no_consumers=True)
    rig.server.create(disabled, enabled=False)
    rig.server.create(ring, ring_size=5, filter_string="region = 'eu'")
    rig.server.configure(full, addressFullMessagePolicy="FAIL", maxSizeMessages=2)
    rig.server.create(full)
    unfit = fresh(rig.origin, headers=[Header("name", b"\xff", "text")])
    results = sent(rig.broker(), [fresh(purged), fresh(disabled), unfit])
    assert [(each.outcome, each.harmless) for each in results] == [("refused", True)] * 3
    found = inspected(rig.broker(), ring)
    assert found.max_length == 5 and "region = 'eu'" in found.warnings[0]
    assert inspected(rig.broker(), full).max_length == 2
    results = outcomes(sent(rig.broker(), [fresh(full) for _ in range(6)]))
    assert "refused" in results and "unknown" not in results
    assert len(rig.messages(6, 0.5, queue=full)) == results.count("sent")


def test_an_address_that_drops_at_its_limit_for_paging_is_warned_of(rig):
    rig.server.configure(rig.origin, pageLimitMessages=1_000, pageFullMessagePolicy="DROP")
    assert any("limit for paging" in each for each in inspected(rig.broker(), rig.origin).warnings)


def test_the_shared_default_queue_is_found_and_a_work_queue_is_questioned(rig):
    rig.server.configure(rig.origin, maxDeliveryAttempts=1)
    rig.dead_letter([b"order"])
    broker = brokers.connect(rig.url, "DLQ", {})
    found = {each.name: each for each in classify(broker.topology().queues)}
    assert found["DLQ"].kind == "dead-letter" and rig.origin in found["DLQ"].origins
    assert rig.origin in {
        conventions.read(each.message).origin for each in collected(broker, found["DLQ"].depth)
    }
    [risk] = brokers.connect(rig.url, rig.origin, {}).survey(first=True).risks
    assert "go to DLQ" in risk


def test_the_dead_letter_address_is_read_under_its_older_name(rig, monkeypatch):
    with closing(Management(rig.broker().endpoint)) as management:
        monkeypatch.setattr(management, "call", lambda *_: '{"DLA":"DLQ","maxDeliveryAttempts":10}')
        assert management.settings(rig.origin).dead_letter_address == "DLQ"


def test_the_printed_grant_is_what_a_login_needs(rig):
    rig.dead_letter([b"order"])
    broker = as_login(rig, "dlq-triage")
    held, grant = checked(broker, [rig.origin])
    assert [each.action for each, answer in held.items() if answer is False] == ["manage"]
    with pytest.raises(BrokerError, match="needs the “manage” permission"):
        broker.check()
    for setting in ElementTree.fromstring(f"<all>{grant}</all>"):
        rig.server.allow(setting.get("match"), "dlq-triage", [each.get("type") for each in setting])
    assert set(checked(broker, [rig.origin])[0].values()) == {True}
    assert outcomes(sent(broker, [outgoing(*collected(broker, 1))])) == ["sent"]
    assert False in checked(broker, ["DLQ"])[0].values()


def test_a_login_that_can_change_nothing_can_watch(rig):
    rig.dead_letter([b"order"])
    broker = as_login(rig, "nobody")
    with closing(broker.permissions()) as permissions:
        grant = permissions.grant([each for each in permissions.needed([]) if each.purpose == "watch"])
    settings = {
        each.get("match"): [it.get("type") for it in each]
        for each in ElementTree.fromstring(f"<a>{grant}</a>")
    }
    for address in sorted(settings, key=lambda address: address.startswith("mops.")):
        if address == "mops.broker.listQueues":
            with pytest.raises(BrokerError, match="needs the “view” permission"):
                broker.check()
        rig.server.allow(address, "nobody", settings[address])
    with closing(broker.watcher()) as watcher, closing(Management(broker.endpoint)) as management:
        assert (watcher.read().depth, len(watcher.sample(5))) == (1, 1) and watcher.survey().identities
        assert management.call("countMessages", "", resource=f"queue.{rig.queue}") == 1
        with pytest.raises(NotAllowed):
            management.call("removeAllMessages", resource=f"queue.{rig.queue}")
    with pytest.raises(NotAllowed):
        broker.receiver()


def test_tls_and_wrong_settings(rig, certificates):
    secure = f"amqp1s://admin:secret@127.0.0.1:{rig.server.tls_port}"
    rig.dead_letter([b"x" * 300_000])
    trusting = {"ca_certificate": certificates.options["ca_certificate"]}
    with closing(brokers.connect(secure, rig.queue, trusting).receiver()) as receiver:
        assert len(collect(receiver, 1)[0].message.body) == 300_000
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for url, words in {
            secure: "not trusted",
            rig.url.replace("secret", "wrong"): "refused the user name or the password",
            f"amqp1://127.0.0.1:{closed.getsockname()[1]}": "Nothing is listening",
        }.items():
            with pytest.raises(BrokerError, match=words):
                brokers.connect(url, rig.queue, {}).check()
