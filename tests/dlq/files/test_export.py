import csv
import io
import json
from datetime import UTC, datetime

import pytest
from django.core.management import CommandError, call_command

from dlq.actions.models import Attempt
from dlq.brokers.base import Delivery
from dlq.collecting.dead_letters import Arrival
from dlq.entries.models import Entry
from dlq.entries.revisions import save_edits
from dlq.wire import amqp
from dlq.wire.message import FailureInfo, Header, Message
from tests.dlq import engine
from tests.dlq.engine import store
from triage.access.models import AuditRecord
from triage.diagnosis.types import Cause, Error, Frame

HEADERS = [
    Header("a", b"1"),
    Header("a", b"\xc3("),
    Header("null", None),
    Header("empty", b"", "text"),
    Header("\ufffd", b"x", raw_name=b"\xff"),
    amqp.header("double", 1.1),
]
MESSAGES = [
    Message(bytes(range(256)), b"\xff", HEADERS, {"priority": 3, "_raw": b"\xff"}),
    Message(b"", b""),
    Message(None, None, properties={"content_type": "text/plain"}),
    Message('=HYPERLINK("é")\r\n\u2028 '.encode(), b"007"),
    Message(b"'quoted", b"-1"),
    Message(b"same"),
    Message(b"same"),
]
READING = FailureInfo(
    "rabbitmq",
    "billing",
    exchange="",
    routing_key="paid",
    error=Error("@Oops", "+it broke", "trace\n\tat x", (Cause("Inner", "why", (Frame("f", "a.py", 1),)),)),
    failed_at=datetime(2026, 3, 1, 3, 2, 0, 123456, UTC),
)


@pytest.fixture
def export(sources, api):
    store(sources["orders"], [Arrival(Delivery(message), READING) for message in MESSAGES])

    def export(**query):
        return b"".join(api("GET", "entries/export", role="operator", query_params=query).streaming_content)

    return export


def contents(name):
    entries = Entry.objects.filter(source__name=name).order_by("pk")
    revisions = [entry.revisions.get(number=entry.revision) for entry in entries]
    return [(r.message, r.info, r.entry.state, r.entry.failed_at, r.entry.group_id) for r in revisions]


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_an_export_comes_back_without_loss_and_never_twice(export, load, file_format):
    first, second, *_ = Entry.objects.order_by("pk")
    Entry.objects.filter(pk=first.pk).update(state="skipped")
    Entry.objects.filter(pk=second.pk).update(state="requeued")
    data = export(source="orders", format=file_format)
    assert load(data, "copy").resolved == 2
    assert contents("copy") == contents("orders")
    assert load(data, "copy").stored == load(data, "orders").stored == 0


def test_an_entry_that_was_edited_between_two_exports_is_still_one_entry(export, load):
    before = export(source="orders")
    load(before, "copy")
    save_edits({Entry.objects.earliest("pk").pk: b"edited"})
    after = export(source="orders")
    assert json.loads(after.splitlines()[0])["body"] == "edited"
    assert load(after, "copy", apply_edits=True).stored == load(before, "orders").stored == 0


def histories(data):
    names = ("revision", "revisions", "attempts", "notes", "body", "properties")
    return [{name: json.loads(line).get(name) for name in names} for line in data.splitlines()]


@pytest.mark.parametrize("file_format", ["jsonl", "csv"])
def test_history_is_exported_and_survives_an_import(sources, api, load, http_service, file_format):
    def export(source, file_format="jsonl"):
        query = {"source": source, "format": file_format}
        return b"".join(api("GET", "entries/export", query_params=query).streaming_content)

    engine.push({"source": "orders", "body": "first", "error": "before"})
    ids = [Entry.objects.get().pk]
    save_edits({ids[0]: b"second"})
    engine.work(engine.request("requeue", ids=ids))
    headers = {"triage-attempt": Attempt.objects.get().public_id}
    engine.push({"source": "orders", "body": "second", "error": "after", "headers": headers})
    engine.work(engine.request("skip", ids=ids))
    (past,) = histories(export("orders"))
    assert [
        (r["kind"], r.get("body"), r.get("body_of"), r["error"]["message"]) for r in past["revisions"]
    ] == [
        ("received", "first", None, "before"),
        ("edited", "second", None, "before"),
        ("returned", None, 1, "after"),
    ]
    assert [(a["actor"], a["outcome"], a["revision"]) for a in past["attempts"]] == [("admin", "bounced", 1)]
    assert [(note["kind"], note["note"]) for note in past["notes"]] == [("skip", "A reason.")]
    assert b"admin: skip. A reason." in export("orders", "csv")

    assert not load(export("orders", file_format), "copy").warnings
    assert histories(export("copy")) == [past] and Attempt.objects.count() == 1

    copy = Entry.objects.get(source=sources["copy"]).pk
    shown = api("GET", f"entries/{copy}").json()["imported"]
    assert [(step["kind"], step["outcome"]) for step in shown] == [
        ("received", ""),
        ("edited", ""),
        ("requeue", "bounced"),
        ("returned", ""),
        ("skip", ""),
    ]
    engine.work(engine.request("reopen", ids=[copy]))
    engine.work(engine.request("requeue", ids=[copy]))
    save_edits({copy: b"third"})
    (later,) = histories(export("copy"))
    assert (later["revision"], later["revisions"][:3], later["revisions"][3]["number"]) == (
        3,
        past["revisions"],
        3,
    )
    assert [attempt["revision"] for attempt in later["attempts"]] == [1, 1]
    assert [note["kind"] for note in later["notes"]] == ["skip", "reopen"]


def test_what_may_have_been_sent_comes_back_as_a_possible_duplicate(export, load):
    Entry.objects.update(state="unknown")
    load(export(), "copy")
    assert set(Entry.objects.filter(source__name="copy").values_list("state", "possible_duplicate")) == {
        ("open", True)
    }


def test_no_cell_is_a_formula_or_a_number(export):
    rows = list(csv.DictReader(io.StringIO(export(format="csv").decode("utf-8-sig"), newline="")))
    assert (rows[3]["key"], rows[3]["body"][:3]) == ("'007", "'=H")
    assert not any(cell.startswith(tuple("=+-@\t\r0123456789")) for row in rows for cell in row.values())


def test_an_export_follows_its_filter_needs_an_operator_and_is_audited(export, api, operator, viewer):
    assert api("GET", "entries/export", role="viewer").status_code == 403
    assert viewer.get("/entries/export/").status_code == 403
    assert api("GET", "entries/export", query_params={"sorce": "orders"}).status_code == 422
    assert not AuditRecord.objects.filter(verb="export").exists()
    answer = operator.get("/entries/export/?q=same&state=open")
    assert len(b"".join(answer.streaming_content).splitlines()) == 2
    assert AuditRecord.objects.get(verb="export").details == {
        "filter": "open entries, matching “same”",
        "format": "jsonl",
    }


def test_the_command_writes_json_lines_and_refuses_an_unknown_source(export, capsysbinary):
    call_command("export", "--source", "orders")
    assert capsysbinary.readouterr().out == export()
    with pytest.raises(CommandError, match="no source"):
        call_command("export", "--source", "ordrs")


def test_a_copy_of_an_entry_that_is_still_here_is_marked_unless_that_was_skipped(export, load, viewer):
    data = export(source="orders")
    Entry.objects.filter(pk=Entry.objects.earliest("pk").pk).update(state="skipped")
    assert load(data, "copy").doubtful == len(MESSAGES) - 1
    assert "possible duplicate" in viewer.get(f"/entries/{Entry.objects.latest('pk').pk}/").text


def test_an_entry_that_returns_under_another_id_is_marked_but_equal_lines_of_one_file_are_not(
    export, load, monkeypatch
):
    monkeypatch.setattr("dlq.files.importing.BATCH", 1)
    records = [json.loads(line) for line in export(source="orders").splitlines()]

    def file(**changed):
        return "\n".join(json.dumps(each | {"id": each["id"] + 10**9} | changed) for each in records)

    assert load(file(), "orders").doubtful == len(MESSAGES)
    assert load(file(failed_at="2026-03-02T00:00:00Z"), "orders").doubtful == 0


def test_imported_history_is_shown_with_the_secrets_of_its_earlier_revisions_masked(export, load, viewer):
    record, at = json.loads(export().splitlines()[-1]), "2026-03-01T00:00:00"
    record["revisions"] = [
        {"number": 0, "kind": "received", "at": at, "key": None, "body": '{"password": "opensesame77"}'},
        {
            "number": 1,
            "kind": "returned",
            "at": at,
            "key": None,
            "body_of": 0,
            "error": {"message": "bad opensesame77"},
        },
    ]
    record["notes"] = [
        {"action": 1, "kind": "annotate", "actor": "<ann>", "at": at, "note": "Tried opensesame77"}
    ]
    load(json.dumps(record), "copy")
    page = viewer.get(f"/entries/{Entry.objects.latest('pk').pk}/").text
    assert "&lt;ann&gt;" in page and "Tried" in page and "opensesame77" not in page

    del record["revisions"][0]["key"]
    load(json.dumps(record | {"id": 10**9}), "copy")
    page = viewer.get(f"/entries/{Entry.objects.latest('pk').pk}/").text
    assert "cannot be masked" in page and "opensesame77" not in page
