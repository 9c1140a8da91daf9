import io
import json
from datetime import UTC, datetime

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from hypothesis import given, settings
from hypothesis import strategies as st

from dlq.entries.models import Entry, Revision
from dlq.files import formats, importing, json_objects, views
from dlq.files.json_objects import BadLine
from dlq.sources.models import Source
from dlq.wire import amqp
from dlq.wire.message import Header
from triage.access.models import AuditRecord
from triage.core.problems import Problem

CSV = 'id,body,origin,failed_at,error_type\n1,"{""a"": ""é;,""}",orders,2026-03-21T03:02:00Z,Oops\n'
LINE = '{"id": "1", "body": {"a": 1.10}, "origin": "orders"}'
KCAT = (
    b'{"topic":"orders.DLT","partition":1,"offset":7,"tstype":"create","ts":1772334120000,"broker":1,"headers":'
    b'["a","1","a",null,"kafka_dlt-original-topic","orders","kafka_dlt-original-offset",'
    b'"\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\\u0000\xc8"],"key":null,"payload":"\xc3(\\u0000"}\n'
)
SQS = {
    "MessageId": "m-1",
    "ReceiptHandle": "r",
    "MD5OfBody": "5d41402abc4b2a76b9719d911017c592",
    "Body": "hello",
    "Attributes": {
        "SentTimestamp": "1772334120000",
        "DeadLetterQueueSourceArn": "arn:aws:sqs:eu-west-1:1:orders.fifo",
        "MessageGroupId": "g",
        "SequenceNumber": "1",
    },
    "MessageAttributes": {"b": {"BinaryValue": "/w==", "DataType": "Binary"}},
}
DEATH = {"count": 1, "exchange": "shop", "queue": "billing", "reason": "rejected", "routing-keys": ["paid"]}
RABBIT = {
    "payload_bytes": 2,
    "redelivered": True,
    "exchange": "dlx",
    "routing_key": "paid",
    "message_count": 0,
    "properties": {
        "delivery_mode": 2,
        "headers": {"x-death": [DEATH | {"time": 1772334120}], "raw": "Not UTF-8, base64 is: /w=="},
    },
    "payload": "/wA=",
    "payload_encoding": "base64",
}
MOMENT = datetime(2026, 3, 1, 3, 2, tzinfo=UTC)


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace("\n", "\r"),
        CSV.encode("utf-16"),
        "Dead letters, March\n\n" + CSV.replace("\n", "\n,,,,\n\n"),
        'sep=;\nID; Body ;Origin;Failed At;Error-Type\n1;"{""a"": ""é;,""}";orders;21.03.2026 03:02;Oops',
        'error_type\tid\tbody\torigin\tfailed_at\t\nOops\t1\t{"a": "é;,"}\torders\t3/21/2026 3:02 AM\t\n',
    ],
)
def test_a_table_as_people_save_it_gives_the_same_entry_as_a_clean_one(load, saved):
    assert load(saved).stored == 1
    assert Revision.objects.get().message.body == '{"a": "é;,"}'.encode()
    assert Entry.objects.get().failed_at == MOMENT.replace(day=21)
    assert load(CSV).duplicates == 1


@pytest.mark.parametrize(
    "saved", [LINE, f"\ufeff\r\n{LINE}\r\n\r\n", f"[\n  {LINE}\n]", LINE.encode("utf-16")]
)
def test_json_keeps_its_body_as_written(load, saved):
    assert load(saved).stored == 1
    assert Revision.objects.get().message.body == b'{"a": 1.10}'


def test_equal_lines_are_two_entries_and_the_same_file_stores_nothing_twice(load, monkeypatch):
    monkeypatch.setattr(importing, "BATCH", 2)
    lines = '{"body": "x"}\n' * 5
    first = load(lines)
    assert (first.stored, first.doubtful) == (5, 0)
    assert (load(lines).duplicates, load("\ufeff" + lines.replace("\n", "\r\n")).duplicates) == (5, 5)


def test_an_equal_entry_from_another_file_is_kept_and_marked(load):
    load('{"body": "x"}')
    assert "possible duplicates" in load('{"body": "x"}\n{"body": "y"}').remarks[0]
    assert list(Entry.objects.order_by("pk").values_list("possible_duplicate", flat=True)) == [
        False,
        True,
        False,
    ]


def test_an_import_that_was_cut_off_is_finished_by_running_it_again(load, sources, operator, monkeypatch):
    monkeypatch.setattr(importing, "BATCH", 2)
    data = b'{"body": "x"}\n' * 5
    steps = importing.import_file(operator.user.actor, sources["orders"], io.BytesIO(data), "file")
    next(step for step in steps if step.stored)
    assert (load(data).stored, Entry.objects.count()) == (3, 5)


def test_kcat_output_keeps_its_bytes_and_repeated_headers(load):
    assert load(KCAT + b"% Reached end of topic orders.DLT [1] at offset 8: exiting\n" + KCAT).stored == 1
    revision = Revision.objects.get()
    assert (revision.message.body, revision.message.key) == (b"\xc3(\0", None)
    assert revision.message.headers[:2] == [Header("a", b"1"), Header("a", None)]
    assert revision.message.headers[3].value == (200).to_bytes(8)
    assert (revision.entry.origin, revision.entry.failed_at) == ("orders", MOMENT)


def test_several_answers_of_the_aws_cli_may_share_a_file(load):
    answers = [
        {"Messages": [SQS]},
        {"Messages": []},
        {"Messages": [SQS, SQS | {"MessageId": "2", "Body": "?"}]},
    ]
    result = load("\n".join(json.dumps(each, indent=4) for each in answers))
    assert (result.stored, result.duplicates) == (2, 1) and "MD5OfBody" in result.remarks[0]
    revision = Revision.objects.get(message_id="m-1")
    assert (revision.message.key, revision.message.headers) == (b"g", [Header("b", b"\xff", "sqs:Binary")])
    assert (revision.entry.origin, revision.entry.failed_at) == ("orders.fifo", MOMENT)


def test_rabbitmq_messages_get_their_route_and_types_back(load):
    assert load(json.dumps([RABBIT, RABBIT | {"properties": []}])).stored == 2
    revision = Revision.objects.order_by("entry").first()
    assert (revision.message.body, revision.message.header("raw").value) == (b"\xff\0", b"\xff")
    assert (revision.info.origin, revision.info.routing_key) == ("billing", "paid")
    assert amqp.decode(revision.message.header("x-death"))[0]["time"] == revision.entry.failed_at == MOMENT


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (f'{LINE}\n\n{{"body": }}\n{LINE}', "Line 3: this is not valid JSON"),
        (f'{LINE}\n{{"body": "cut', "Line 2: the file ends"),
        (f"[{LINE},\n", "Line 2: the file ends before the array"),
        (f"{LINE}\n17", "Line 2: an entry must be a JSON object"),
        (f'{LINE}\n{{"bdy": 1}}', "Line 2: .*`bdy`"),
        (b'{"body": "\xe9"}', "Line 1: this is not UTF-8"),
        ('{"body":' + "[" * 5000, "Line 1: .*nested too deeply"),
        (json.dumps([RABBIT | {"payload_bytes": 60_000}]), "Line 1: RabbitMQ truncated"),
        (json.dumps({"Messages": [{"MessageId": "1", "Body": ""}, {}]}, indent=1), "Line 7: .*`MessageId`"),
        ('{"topic":"t","partition":0,"offset":1,"payload":{"a":1}}', "without -s"),
        (CSV.encode("cp1252"), "Line 2: this is not UTF-8"),
        (CSV + "2,a,b,c,d,e", "Line 3: this row has 6 cells"),
        (CSV + '2,"open\n', "Line 3: a quote is not closed"),
        (CSV + "2,a,b,01/02/2026,c", "Line 3: .*either number may be the month"),
        (CSV + "2,a,b,46082.5,c", "Line 3: .*not a time"),
        (CSV.replace("origin", "orign"), "Line 1: .*Is it `origin`"),
        (f"Dead letters\n{LINE}", "Line 1: JSON starts on line 2"),
        ("```json\n[\n  {\n", "Line 1: JSON starts on line 3"),
        (b"PK\x03\x04", "Line 1: .*workbook"),
        ('{"triage_export":1,"headers":[{"name":"a","type":"Text"}]}', "Line 1: .*headers.0..type"),
        ("a,b\n1,2", "Line 1: .*column named body"),
    ],
    ids=lambda value: value[:30],
)
def test_a_broken_file_stores_nothing_and_names_the_line_and_the_cause(load, data, words, monkeypatch):
    monkeypatch.setattr(importing, "BATCH", 1)
    with pytest.raises(Problem, match=words):
        load(data)
    assert not Entry.objects.exists()


@pytest.mark.parametrize("data", ["", "[]", "id,body\n"])
def test_a_file_without_entries_gets_a_warning(load, data):
    assert "no entries" in load(data).remarks[0]


def test_a_column_that_is_left_out_is_named(load):
    assert load("body,owner\nx,ada").remarks == ["The column “owner” is not known, and was left out."]


def test_the_command_imports_and_says_what_is_wrong(sources, tmp_path, capsys):
    (tmp_path / "in.csv").write_text(CSV, "utf-8")
    call_command("import", "--source", "orders", str(tmp_path / "in.csv"))
    assert capsys.readouterr().out == "Stored 1 entry; 0 already there.\n"
    with pytest.raises(CommandError, match="cannot be read"):
        call_command("import", "--source", "orders", str(tmp_path / "absent"))


def upload(client, data):
    return client.post("/entries/import/", {"source": "orders", "file": SimpleUploadedFile("<b>.csv", data)})


def test_an_operator_uploads_a_file_and_a_viewer_may_not(sources, operator, viewer):
    assert upload(viewer, CSV.encode()).status_code == 403
    broken = upload(operator, b"{")
    assert broken.status_code == 422 and "Line 1" in broken.text
    assert "Stored 1 entry" in upload(operator, CSV.encode()).text
    assert AuditRecord.objects.get(verb="import").actor == "operator"


@pytest.mark.parametrize(("data", "outcome"), [(CSV.encode(), "Stored 1 entry"), (b"{", "Line 1")])
def test_a_large_upload_streams_its_progress(sources, operator, monkeypatch, data, outcome):
    monkeypatch.setattr(views, "QUICK_BYTES", 0)
    page = b"".join(upload(operator, data).streaming_content).decode()
    assert outcome in page and ("Storing: 100%" in page) == Entry.objects.exists()


def read(data):
    source = Source(name="orders", pushed=True)
    source.options = {}
    return [contents for _, contents in formats.items(io.BytesIO(data), source, set())]


@pytest.mark.parametrize("chunk", [1, 2, 7])
def test_where_the_reading_window_ends_makes_no_difference(chunk, monkeypatch):
    data = json.dumps([RABBIT, {"body": "é\U0001f600", "key": 12345}, SQS]).encode()
    expected = read(data)
    monkeypatch.setattr(json_objects, "CHUNK", chunk)
    assert read(data) == expected


SAMPLES = [
    CSV.encode(),
    LINE.encode(),
    KCAT,
    json.dumps({"Messages": [SQS]}).encode(),
    json.dumps(RABBIT).encode(),
]
NOISE = st.sampled_from(
    [b"", b'"', b"\n", b"\r", b"\0", b"\xff", b"\\ud800", b"null", b"[]", b"9" * 30, b","]
)


@settings(max_examples=500)
@given(st.sampled_from(SAMPLES), st.integers(0, 400), st.integers(0, 12), NOISE)
def test_a_damaged_file_is_read_or_refused_with_a_line(sample, at, length, noise):
    at %= len(sample)
    data = sample[:at] + noise + sample[at + length :]
    try:
        assert len(read(data)) <= 2
    except BadLine as error:
        assert str(error).encode().startswith(b"Line ")


def test_an_imported_wrapper_gives_its_error_and_origin(load):
    wrapper = {"topic": "payments", "error": "No currency", "message": "{}"}
    load(json.dumps({"MessageId": "m-1", "Body": json.dumps(wrapper)}))
    entry = Entry.objects.get()
    assert (entry.origin, entry.revisions.get().error_message) == ("payments", "No currency")
