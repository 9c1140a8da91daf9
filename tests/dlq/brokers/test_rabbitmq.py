import struct
from contextlib import closing

import pika
import pytest

from dlq import brokers, conventions
from dlq.brokers.base import BrokerError
from dlq.brokers.rabbitmq import receiver as receiving
from dlq.testing.rigs import collect, gather, unique
from dlq.testing.sending import collected, fresh, inspected, outcomes, outgoing, sent
from dlq.wire import amqp
from dlq.wire.message import Header
from tests.servers import free_port
from tests.servers.rabbitmq import ROUTING_KEY
from tests.servers.relay import Relay


@pytest.fixture
def rig(rabbitmq_classic_rig):
    return rabbitmq_classic_rig


def limited_user(rig, configure, write, read):
    name = unique("user")
    rig.server.manage("PUT", f"users/{name}", password="secret", tags="")
    rig.server.manage("PUT", f"permissions/%2F/{name}", configure=configure, write=write, read=read)
    return rig.url.replace("guest:guest", f"{name}:secret")


def through(relay, rig):
    return brokers.connect(rig.url.replace(str(rig.server.port), str(relay.port)), rig.queue, {})


def test_headers_and_properties_go_back_with_the_same_type_and_value(rig):
    odd = (
        b"\x05shorts" + struct.pack(">h", 300) + b"\x06doubled" + struct.pack(">d", 1.1)
        + b"\x04textS\0\0\0\2\xc3\x28" + b"\x02\xff\xfeb\xff" + b"\x02msT" + struct.pack(">Q", 1714532520000)
    )  # fmt: skip

    class Raw(pika.BasicProperties):
        def encode(self):
            return [b"\x20\x80", len(odd).to_bytes(4), odd, b"\x02\xff\x00"]

    def expiring(queue):
        # pika would fail on these headers, so the consumer is a queue that lets the message expire.
        arguments = {"x-message-ttl": 0, "x-dead-letter-exchange": "", "x-dead-letter-routing-key": rig.queue}
        return rig.channel.queue_declare(queue, durable=True, arguments=arguments).method.queue

    rig.channel.basic_publish("", expiring(unique("expiring")), b"odd", Raw())
    [first] = collected(rig.broker(), 1)
    assert outcomes(sent(rig.broker(), [outgoing(first)])) == ["sent"]
    [second] = collected(rig.broker(), 1)
    assert set(amqp.split(odd)) <= set(second.message.headers)
    assert second.message.properties["_message_id"] == b"\xff\x00"
    assert conventions.show(second.message.header("short")) == ("300", "int16")


def test_only_the_queue_that_failed_gets_it_with_its_routing_key(rig):
    rig.dead_letter(
        [b"order"], headers={"CC": ["order.copy"]}, expiration="60000", message_id="m-1", priority=3
    )
    mail = rig.channel.queue_declare(unique("mail"), durable=True).method.queue
    rig.channel.queue_bind(mail, rig.exchange, "#")
    sent(rig.broker(), [outgoing(*collected(rig.broker(), 1))])
    [(method, properties, _)] = rig.receive(rig.origin, 1)
    assert (method.routing_key, properties.message_id, properties.priority) == (ROUTING_KEY, "m-1", 3)
    assert (set(properties.headers), properties.expiration) == ({"triage-attempt", "CC"}, None)
    assert rig.depth(mail) == 0


def test_an_imported_message_gets_amqp_types_and_no_foreign_user_id(rig):
    headers = [Header("a", b"x", "text"), Header("b", b'{"c": [1, true]}', "json"), Header("d", None)]
    batch = [fresh(rig.origin, b"", headers, content_type="text/plain", user_id="alice", expiration="1")]
    assert outcomes(sent(rig.broker(), batch)) == ["sent"]
    [(_, got, _)] = rig.receive(rig.origin, 1)
    assert got.headers == {"a": "x", "b": {"c": [1, True]}, "d": None, "triage-attempt": batch[0].attempt}
    assert (got.content_type, got.delivery_mode, got.user_id, got.expiration) == ("text/plain", 2, None, None)


@pytest.mark.parametrize("route", ["own-exchange", "default-exchange", "original-exchange"])
def test_each_route_reaches_the_origin_and_a_redirect_does_not(rig, route):
    rig.dead_letter([b"back", b"elsewhere"])
    other = rig.channel.queue_declare(unique("other"), durable=True).method.queue
    broker, (back, elsewhere) = rig.broker(route=route), collected(rig.broker(), 2)
    assert outcomes(sent(broker, [outgoing(back), outgoing(elsewhere, other)])) == ["sent", "sent"]
    [(method, _, body)] = rig.receive(rig.origin, 1)
    exchanges = {"own-exchange": f"triage.requeue.{rig.origin}", "original-exchange": rig.exchange}
    assert (body, method.exchange, rig.depth(rig.origin)) == (b"back", exchanges.get(route, ""), 0)
    assert rig.receive(other, 1)[0][2] == b"elsewhere"
    assert len(inspected(broker, rig.origin).warnings) == 1 + (route != "own-exchange")


def test_a_returned_message_is_refused_among_those_that_were_routed(rig):
    rig.dead_letter([b"1", b"2", b"3", b"4"])
    batch = [outgoing(delivery) for delivery in collected(rig.broker(), 4)]
    batch[2].info.routing_key = "bound.to.nothing"
    assert outcomes(sent(rig.broker(route="original-exchange"), batch)) == ["sent", "sent", "refused", "sent"]


def full_queue(rig, length):
    arguments = {"x-max-length": length, "x-overflow": "reject-publish"}
    return rig.channel.queue_declare(unique("full"), durable=True, arguments=arguments).method.queue


def test_a_nack_is_unknown_because_the_message_may_have_been_delivered(rig):
    rig.dead_letter([b"order"])
    rig.channel.queue_bind(full_queue(rig, 0), rig.exchange, "#")
    [result] = sent(rig.broker(route="original-exchange"), [outgoing(*collected(rig.broker(), 1))])
    assert (result.outcome, rig.depth(rig.origin)) == ("unknown", 1)


def test_a_full_queue_refuses_what_it_has_no_room_for(rig):
    full = full_queue(rig, 2)
    assert outcomes(sent(rig.broker(), [fresh(full) for _ in range(4)])) == ["sent"] * 2 + ["refused"] * 2


def test_a_nack_from_a_queue_with_a_consumer_is_unknown_and_puts_nothing_more_in_doubt(rig):
    full = full_queue(rig, 1)
    rig.channel.basic_qos(prefetch_count=1)
    rig.channel.basic_consume(full, lambda *_: None)
    results = sent(rig.broker(), [fresh(full), fresh(full), fresh(full), fresh(full, b"x" * 10_000)])
    assert outcomes(results) == ["sent", "sent", "unknown", "refused"]
    assert results[3].reason.startswith("Not sent")


def test_headers_larger_than_a_frame_do_not_break_the_connection(rig):
    # Other protocols have no such limit, and RabbitMQ delivers the headers in one frame all the same.
    message = {"payload": "{}", "payload_encoding": "string", "properties": {"headers": {"a": "x" * 2**21}}}
    rig.server.manage("POST", "exchanges/%2F/amq.default/publish", routing_key=rig.queue, **message)
    [delivery] = collected(rig.broker(), 1)
    assert len(delivery.message.header("a").value) == 2**21


def test_what_is_too_large_is_refused_and_leaves_no_neighbour_in_doubt(rig):
    batch = [
        *(fresh(rig.origin), fresh(rig.origin), fresh(rig.origin, b"x" * (16 * 2**20 + 1))),
        *(fresh(rig.origin, headers=[Header("big", b"x" * 2**17)]), fresh(rig.origin, message_id="m" * 256)),
        fresh(rig.origin, b"x" * 16 * 2**20),
    ]
    results = sent(rig.broker(), batch)
    assert outcomes(results) == ["sent", "sent", "refused", "refused", "refused", "sent"]
    assert all(result.harmless for result in results[2:5])
    assert rig.depth(rig.origin) == 3


def test_the_documented_permissions_are_enough(rig):
    own = r"^triage\.requeue\."
    url = limited_user(rig, own, f"{own}|^{rig.origin}$", f"{own}|^{rig.queue}$")
    broker = brokers.connect(url, rig.queue, {})
    rig.dead_letter([b"order"])
    broker.check()
    assert outcomes(sent(broker, [outgoing(*collected(broker, 1))])) == ["sent"]
    assert inspected(broker, rig.origin).consumers == 0


@pytest.mark.parametrize(
    ("route", "words"),
    [("own-exchange", "configure access to exchange"), ("default-exchange", "write access to exchange")],
)
def test_a_missing_permission_is_named(rig, route, words):
    broker = brokers.connect(limited_user(rig, "^$", "^$", ".*"), rig.queue, {"route": route})
    for result in sent(broker, [fresh(rig.origin), fresh(rig.origin)]):
        assert result.outcome == "refused"
        assert words in result.reason and "another requeue route" in result.reason


def test_a_queue_that_was_made_again_between_batches_is_reached(rig):
    with closing(rig.broker().sender()) as sender:
        sender.send([fresh(rig.origin)])
        rig.channel.queue_delete(rig.origin)
        assert outcomes(sender.send([fresh(rig.origin)])) == ["refused"]
        rig.channel.queue_declare(rig.origin, durable=True)
        assert outcomes(sender.send([fresh(rig.origin), fresh(rig.origin)])) == ["sent", "sent"]
    assert rig.depth(rig.origin) == 2


def test_a_lost_confirm_is_unknown_and_what_never_left_is_refused(rig):
    with closing(Relay(rig.server.port, mute_after=b"doomed")) as relay:
        batch = [fresh(rig.origin), fresh(rig.origin, b"doomed"), fresh(rig.origin, b"x" * 10_000)]
        assert outcomes(sent(through(relay, rig), batch)) == ["sent", "unknown", "refused"]
    assert rig.depth(rig.origin) == 2


def test_a_connection_that_died_between_batches_is_replaced(rig):
    with closing(Relay(rig.server.port)) as relay, closing(through(relay, rig).sender()) as sender:
        sender.send([fresh(rig.origin)])
        relay.cut()
        assert outcomes(sender.send([fresh(rig.origin)])) == ["sent"]


def test_holding_outlasts_the_heartbeat_without_a_redelivery(rabbitmq_quorum_rig):
    rig = rabbitmq_quorum_rig
    # From a quorum origin, a dead letter would be flagged as redelivered from the start.
    for body in (b"held", b"prefetched"):
        rig.channel.basic_publish("", rig.queue, body)
    with closing(brokers.connect(f"{rig.url}?heartbeat=1", rig.queue, {}).receiver()) as receiver:
        held = receiver.fetch(1, 10)
        receiver.hold(3.5)
        receiver.acknowledge(held)
        assert [delivery.redelivered for delivery in held + collect(receiver, 1)] == [False, False]
    assert rig.depth(rig.queue) == 0


def test_a_connection_lost_while_holding_is_not_made_again(rig):
    rig.dead_letter([b"held"])
    with closing(Relay(rig.server.port)) as relay, closing(through(relay, rig).receiver()) as receiver:
        held = receiver.fetch(1, 10)
        relay.cut()
        receiver.hold(0.1)
        receiver.hold(0.1)
        with pytest.raises(BrokerError):
            receiver.acknowledge(held)
    assert collected(rig.broker(), 1)[0].redelivered


@pytest.mark.parametrize("kind", ["classic", "quorum"])
def test_large_messages_come_in_small_batches_and_each_once(request, monkeypatch, kind):
    rig = request.getfixturevalue(f"rabbitmq_{kind}_rig")
    monkeypatch.setattr(receiving, "BATCH_BYTES", 2**19)
    bodies = [b"%d" % number + b"x" * (2**18 if 300 <= number < 330 else 0) for number in range(600)]
    rig.dead_letter(bodies)
    with closing(rig.broker().receiver()) as receiver:

        def step(_):
            deliveries = receiver.fetch(100, 0.2)
            assert sum(len(delivery.message.body) for delivery in deliveries) < 2**20
            receiver.acknowledge(deliveries)
            return deliveries

        deliveries = gather(step, 600, 30)
    got = [delivery.message.body for delivery in deliveries]
    assert got[:300] == bodies[:300]
    assert sorted(got) == sorted(bodies)
    assert rig.depth(rig.queue) == 0


def test_deleting_the_queue_is_noticed(rig):
    with closing(rig.broker().receiver()) as receiver, pytest.raises(BrokerError, match="deleted"):
        rig.channel.queue_delete(rig.queue)
        receiver.fetch(1, 10)


def test_a_header_can_be_the_key(rig):
    rig.dead_letter([b"order"], headers={"customer": "7"})
    assert collected(rig.broker(key_header="customer"), 1)[0].message.key == b"7"


@pytest.mark.parametrize("login", ["guest:guest@", ""])
def test_tls_with_a_password_or_with_the_certificate_alone(rig, certificates, login):
    broker = brokers.connect(
        f"amqps://{login}127.0.0.1:{rig.server.tls_port}", rig.queue, certificates.options
    )
    rig.dead_letter([b"x" * 500_000])
    assert outcomes(sent(broker, [outgoing(*collected(broker, 1))])) == ["sent"]
    assert rig.take(1)[0].body == b"x" * 500_000


@pytest.mark.parametrize(
    ("url", "given", "field", "words"),
    [
        ("amqp://guest:hunter2@127.0.0.1:{port}", 0, "url", "user name or password"),
        ("amqp://127.0.0.1:{port}/shop", 0, "url", "no virtual host “shop”"),
        ("amqp://127.0.0.1:{closed}", 0, "url", "Nothing is listening"),
        ("amqp://127.0.0.1:{management_port}", 0, "url", "management page"),
        ("amqp://127.0.0.1:{tls_port}", 0, "url", "amqps://"),
        ("amqps://127.0.0.1:{port}", 1, "url", "speaks TLS"),
        ("amqps://127.0.0.1:{tls_port}", 0, "ca_certificate", "not trusted"),
        ("amqps://localhost:{tls_port}", 3, "ca_certificate", "mismatch"),
        ("amqps://127.0.0.1:{tls_port}", 1, None, "client certificate"),
        ("amqps://127.0.0.1:{tls_port}", 2, "client_key", "matching pair"),
        ("amqp://127.0.0.1:{port}", 1, "url", "only with TLS"),
        ("amqp://guest:hunter2/x@127.0.0.1:{port}", 0, "url", "Percent-encode"),
        ("amqp://", 0, "url", "should look like"),
    ],
)
def test_a_wrong_setting_is_explained(rabbitmq_server, certificates, monkeypatch, url, given, field, words):
    if "management" in url:
        monkeypatch.setattr("dlq.brokers.rabbitmq.connection.CONNECT_SECONDS", 0.3)  # it stays silent
    options = dict(list(certificates.options.items())[:given])
    with pytest.raises(BrokerError, match=words) as raised:
        brokers.connect(url.format(closed=free_port(), **vars(rabbitmq_server)), "dlq", options).check()
    assert field in (None, raised.value.field)
    assert "hunter2" not in str(raised.value)
