"""A value that is masked anywhere in a message is masked in all that is derived from it, whenever it was stored."""

import base64
import gzip
import json
from uuid import uuid4

import msgspec
import pytest

from dlq.actions.engine.runner import advance
from dlq.actions.models import Action
from dlq.brokers.base import Delivery
from dlq.collecting import causes
from dlq.collecting.dead_letters import Arrival
from dlq.entries.models import Entry
from dlq.entries.revisions import save_edits
from dlq.entries.views import details
from dlq.payloads.masking import READ_CHARACTERS
from dlq.sources.models import Source
from dlq.wire.message import FailureInfo, Header, Message
from tests.dlq.engine import store
from triage.core.encryption import encrypt
from triage.diagnosis.grouping.fingerprint import root_of
from triage.diagnosis.types import Error
from triage.errors import active_rules, review
from triage.errors.models import ClassRule, Fingerprint, Group, Review

SECRET = "quietwalrus"
ERROR = {"type": "shop.Refusal", "message": f"could not sign in with {SECRET} for ORD-17"}
TITLE = "Refusal: could not sign in with <value> for <id>"


@pytest.fixture
def push(api, http_service):
    def send(body, error=ERROR, **more):
        assert (
            api("POST", "entries", {"source": "orders", "body": body, "error": error, **more}).status_code
            == 201
        )
        return Entry.objects.latest("pk")

    active_rules.forget()
    api("POST", "sources", {"name": "orders", "url": http_service.url})
    yield send
    active_rules.forget()


@pytest.fixture
def leaks(api, viewer):
    """The places that show the secret, or find something by it."""

    def look():
        entry = Entry.objects.latest("pk")
        lists = ("entries", "groups", "events", "actions", "class-rules")
        calls = [*lists, f"entries/{entry.pk}", f"groups/{entry.group_id}", "timeline?q=m-1"]
        answers = {f"api {call}": api("GET", call, role="viewer") for call in calls}
        pages = ["/", "/handover/", "/classes/", "/entries/", "/groups/", "/events/", "/actions/"]
        pages += [f"/entries/{entry.pk}/", f"/groups/{entry.group_id}/"]
        answers |= {page: viewer.get(page) for page in pages}
        assert {answer.status_code for answer in answers.values()} == {200}
        found = [f"search {kind}" for kind in lists[:2] if api("GET", f"{kind}?q={SECRET}").json()["items"]]
        return found + [place for place, answer in answers.items() if SECRET in answer.text]

    return look


def test_an_echoed_value_is_masked_and_its_cause_keeps_its_fingerprint(api, push, leaks):
    entry = push({"api_token": SECRET}, id="m-1")
    assert leaks() == [] and entry.group.title == TITLE
    assert Fingerprint.objects.get().value == root_of(Error(**ERROR)).fingerprint
    assert (
        api("GET", "entries?q=ORD-17").json()["items"][0]["error"]["message"].endswith("[masked] for ORD-17")
    )
    assert SECRET in api("GET", f"entries/{entry.pk}?reveal=true").text


def test_a_value_stays_masked_once_an_edit_has_removed_its_field(push, leaks):
    save_edits({push({"api_token": SECRET}).pk: b"{}"})
    assert leaks() == []


def test_a_mask_added_later_holds_at_once_in_titles_rules_selections_and_the_handover(api, push, leaks):
    entry = push({"nickname": SECRET})
    api("POST", f"groups/{entry.group_id}/reclassify", {"class": "domain", "save_rule": True})
    api("POST", "actions", {"action": "annotate", "filter": {"group": entry.group_id}, "note": "Seen."})
    advance(Action.objects.get().pk)
    assert {"/handover/", "/classes/", "/groups/"} <= set(
        leaks()
    ) and SECRET in Action.objects.get().description
    api("POST", "masks", {"field": "nickname"})
    assert leaks() == [] and SECRET not in Action.objects.get().description
    assert "sign" in ClassRule.objects.get().message
    probe = {"name": "probe", "class": "domain", "message": SECRET}
    assert api("POST", "class-rules/preview", probe).json()["items"] == []


def test_a_group_of_an_earlier_release_is_masked_again_and_keeps_its_failures(api, push, leaks):
    old = msgspec.msgpack.encode(Error(**ERROR))
    title = TITLE.replace("<value>", SECRET)
    group = Group.objects.create(title=title, error_class="unknown", first_fingerprint=7, **_SEEN)
    Fingerprint.objects.create(
        id=7, value=root_of(Error(**ERROR)).fingerprint, version=1, group=group, sample=old
    )
    assert push({"api_token": SECRET}).group == group and "/groups/" in leaks()
    Review.objects.create()
    review.step()
    assert leaks() == [] and Group.objects.get().title == TITLE
    assert bytes(Fingerprint.objects.get().sample) == old, "Rows are compressed against it"


_SEEN = dict.fromkeys(("first_seen", "last_seen"), "2026-01-01T00:00:00Z")


def test_an_event_that_explains_an_entry_shares_its_secrets(api, push, leaks):
    api("POST", "events", {"service": "billing", "error": ERROR, "message_id": "m-1"})
    push({"api_token": SECRET}, None, id="m-1")
    while causes.keep_up():
        pass
    assert Entry.objects.get().group.title == TITLE and leaks() == []


def test_a_secret_far_into_a_long_body_is_masked(push, leaks):
    push({"filler": "a " * READ_CHARACTERS, "api_token": SECRET})
    assert leaks() == []


def test_a_list_that_cannot_read_a_body_shows_the_title_in_place_of_the_error(api, push, monkeypatch):
    monkeypatch.setattr(details, "LIST_BYTES", 100)
    push({"api_token": SECRET, "filler": "a" * 100})
    push({"api_token": SECRET})
    messages = [item["error"]["message"] for item in api("GET", "entries").json()["items"]]
    assert messages == ["could not sign in with [masked] for ORD-17", TITLE]


def test_a_row_that_has_been_listed_follows_an_edit_and_an_erasure(api, push, viewer):
    entry = push({"colour": "crimson"})
    assert "crimson" in viewer.get("/entries/").text
    save_edits({entry.pk: b'{"colour": "indigo"}'})
    Entry.objects.update(revision=1)
    assert "indigo" in viewer.get("/entries/").text
    for action in ("skip", "erase"):
        api("POST", "actions", {"action": action, "ids": [entry.pk], "note": "Junk."})
        advance(Action.objects.latest("pk").pk)
    page = viewer.get("/entries/?state=any").text
    assert f"entry-{entry.pk}" in page and "indigo" not in page and "could not sign in" not in page


# In Avro, a string of 30 bytes starts with "<".
AVRO = b"<" + b"x" * 30 + bytes([2 * len(SECRET)]) + SECRET.encode()
FRAME = b"\0\0\0\0\1"
IN_CLOUD_EVENT = {"specversion": "1.0", "data_base64": base64.b64encode(FRAME + AVRO).decode()}


NEED_A_SCHEMA = {
    "framed": Message(FRAME + AVRO),
    "gzip": Message(gzip.compress(FRAME + AVRO)),
    "schema in a header": Message(AVRO, headers=[Header("__value_schema_id", FRAME)]),
    "cloud event": Message(json.dumps(IN_CLOUD_EVENT).encode()),
}


@pytest.mark.parametrize("name", NEED_A_SCHEMA)
def test_the_words_of_a_body_are_masked_while_its_schema_is_unknown(api, push, http_service, name):
    http_service.answer = lambda *_: 503
    Source.objects.update(credentials=with_registry(http_service))
    store(Source.objects.get(), [Arrival(Delivery(NEED_A_SCHEMA[name]), FailureInfo(error=Error(**ERROR)))])
    assert Group.objects.get().title == TITLE and SECRET not in api("GET", "entries").text


def test_a_title_keeps_no_word_of_a_body_whose_registry_is_not_given_yet(push):
    store(
        Source.objects.get(), [Arrival(Delivery(NEED_A_SCHEMA["framed"]), FailureInfo(error=Error(**ERROR)))]
    )
    assert Group.objects.get().title == TITLE


def with_registry(server):
    return encrypt({"url": server.url, "options": {"schema_registry_url": f"{server.url}/{uuid4()}"}})


@pytest.mark.parametrize("name", ["schema in a header", "cloud event"])
def test_a_secret_that_only_a_schema_shows_is_masked_though_the_body_starts_like_text(
    api, push, http_service, name
):
    fields = [{"name": each, "type": "string"} for each in ("order", "api_token")]

    def answer(handler, request):
        handler.send_response(200)
        handler.end_headers()
        schema = json.dumps({"type": "record", "name": "Order", "fields": fields})
        handler.wfile.write(json.dumps({"schema": schema}).encode())

    http_service.answer = answer
    store(Source.objects.get(), [Arrival(Delivery(NEED_A_SCHEMA[name]), FailureInfo(error=Error(**ERROR)))])
    assert SECRET in api("GET", "entries").text  # nothing says yet that it is a secret
    Source.objects.update(credentials=with_registry(http_service))
    assert "with [masked] for" in api("GET", "entries").text


def test_a_secret_in_the_key_is_masked_in_the_error(push, leaks):
    push("text", key=f"token={SECRET}")
    assert leaks() == []


def test_a_secret_of_the_explaining_event_is_masked_in_the_entry(api, push, leaks):
    event = {"service": "billing", "error": ERROR, "message_id": "m-1", "context": {"api_token": SECRET}}
    assert api("POST", "events", event).status_code in (201, 202)
    push({"note": f"sent {SECRET}"}, None, id="m-1")
    assert "/entries/" in leaks()  # until the event has been matched, nothing says that it is a secret
    while causes.keep_up():
        pass
    assert Entry.objects.get().group.title == TITLE and leaks() == []
