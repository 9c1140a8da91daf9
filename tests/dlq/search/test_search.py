"""What a search finds, what it never finds, and when it refuses."""

import base64
import gzip
import json
from types import SimpleNamespace

import msgspec
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from dlq.entries.models import Entry
from dlq.entries.revisions import save_edits
from dlq.payloads import view
from dlq.search import language, listing, masked, queries, stored, tokens
from dlq.search.filters import Filter
from dlq.wire.message import FailureInfo, Header, Message
from tests.dlq.search.stages import STAGES, catch_up, found, reach
from triage.access.scope import EVERYTHING
from triage.core import sql
from triage.core.problems import Problem
from triage.diagnosis.masking import DEFAULT_MASKER
from triage.diagnosis.types import Error

UUID = "3f2a9c1e-77b0-4d1c-9e55-0a1b2c3d4e5f"
BODIES = {
    "order": b'{"id":"ORD-2041","currency":null,"total":10.50,"items":[{"sku":"Ab"}],"password":"hunter2",'
    b'"ref":"orders/%s","at":"2026-03-01T03:02:00Z","host":"10.0.0.1"}' % UUID.encode(),
    "near": b'{"id":"ORD-7","n":2041,"currency":"null","total":"10.50","host":"10.0.0.2 127.0.0.1",'
    b'"note":"refused, no connection","to":"ada@example.org"}',
    "words": '{"pet name":"Zo\\u00eb","note":"Connection refused","city":"東京都"}'.encode(),
    "gzip": gzip.compress(b'{"id":"ZIP-5","token":"hunter2"}'),
    "event": b'{"specversion":"1.0","id":"e","data_base64":"eyJhIjoiQ0UtNCJ9"}',
    "msgpack": msgspec.msgpack.encode({"count": 70001}),
    "xml": b'<order id="X-9"><currency>EUR</currency><password>hunter2</password></order>',
    "keyed": Message(
        None, b"cust-88", [Header("tenant", b"acme"), Header("authorization", b"hunter2")], {"partition": 3}
    ),
}
SEARCHES = {
    "ord-2041": "order", "2041": "order near", "ORD-2041 10.50": "order", "ORD-2041 acme": "", "ORD-204": "",
    UUID.upper(): "order", UUID[:8]: "order", "2026-03-01": "order", "10.0.0.1": "order",
    '"connection refused"': "words", "connection refused": "near words", "ZOË": "words", "東京": "words",
    "currency=null": "order", 'currency="null"': "near", "total=10.50": "order near", 'total="10.50"': "near",
    "items.sku=aB": "order", 'items[].sku="Ab"': "order", 'items.sku="ab"': "", "sku=Ab": "",
    '"pet name"=zoë': "words", "zip-5": "gzip", "ce-4": "event",
    "count=70001": "msgpack", "order.currency=EUR": "xml",
    "order.id=X-9": "xml", "@key=cust-88": "keyed", "cust-88": "keyed", "@header.tenant=acme": "keyed",
    "acme": "keyed", "@partition=3": "keyed", "TimeoutException": "failed", "pay-33": "failed",
    "java.util.concurrent.TimeoutException": "failed", "java.util.concurrent.Other": "",
    "Ledger.post": "failed", "???": "", "a\0b": "", "%": "",
    "hunter2": "", "password=hunter2": "", "ada@example.org": "", "ada": "", "masked": "", "s3cret": "",
    "currency:null": "order", "currency = null": "order", "currency==null": "order", "Ledger.java:7": "failed",
    "shop.Ledger.post(Ledger.java:7)": "failed", "TimeoutException: pay-33": "failed", "03:02": "",
    "acme OR zip-5": "gzip keyed", "acme or zip-5": "", "2041 -ORD-7": "order", "2041 NOT ORD-7": "order",
    "2041 AND ORD-7": "near", "(acme OR 2041) -(total=10.50 n=2041)": "order keyed", "-2041": "order near",
    "acme OR 2041 ORD-7": "near keyed", 'refused -"connection refused"': "near", "id:(ORD-7 OR zip-5)": "near gzip",
    "currency!=null": "near", "id!=ORD-7": "order gzip event", "n>2040": "near", "n>2041": "", "n >= 2041": "near",
    "total<11": "order near", "count:>7e4": "msgpack", "at>2026-02-28": "order", "at<2026-02-28": "",
    "ORD-2*": "order", "ORD-*": "order near", "timeoutexc*": "failed", "id=ord*": "order near",
    UUID[:21] + "*": "order", "java.util.concurrent.Time*": "failed",
    "has:currency": "order near", "has:@key": "keyed", "n=*": "near",
    "has:total -has:n": "order", "type(total)=string": "near", "type(total):number": "order",
    "type(currency)!=null": "near", "error.type=TimeoutException": "failed", "@error.type:java.util.*": "failed",
    "has:password": "order", "type(items)=array": "order", "type(password)=string": "", "has:order": "xml",
    '"sku":"Ab",': "order", '{"sku":"Ab"}': "", "dGhpcyBpcyBhbiBpZCE=": "", "List<String>": "", "n=***": "",
    'id="ORD-7"': "near", 'id="Ord-7"': "", 'id="ord-7"': "", 'note="Connection refused"': "words",
    'note="Connection Refused"': "", 'note="CONNECTION REFUSED"': "", "note=connection*": "words",
    "hunt*": "", "password=hunt*": "", 'password>"a"': "", "s3c*": "", "it's": "", "a\\b*": "",
}  # fmt: skip


@pytest.mark.parametrize("stage", STAGES)
def test_a_search_finds_exactly_what_can_be_seen(collect, stage):
    names = dict(zip(collect(*BODIES.values()), BODIES, strict=True))
    stack = (
        "java.util.concurrent.TimeoutException: pay-33 password=s3cret\n\tat shop.Ledger.post(Ledger.java:7)"
    )
    names[collect(b"", error=Error(stack=stack))[0]] = "failed"
    reach(stage)
    assert {q: " ".join(names[each] for each in found(q)) for q in SEARCHES} == SEARCHES


@pytest.mark.parametrize("stage", STAGES)
def test_an_id_is_found_however_it_was_written(collect, stage):
    """A long backlog is narrowed down by its raw text and its digits, which must hide none of these."""
    word = "ref7700123"
    escaped = "".join(f"\\u{ord(each):04x}" for each in word)
    messages = [
        word.upper().encode(),
        f'{{"a":"{escaped}"}}'.encode(),
        b"<a>ref77&#48;0123</a>",
        b"a=ref77%300123&b=1",
        word.encode("utf-16"),
        gzip.compress(word.encode()),
        msgspec.msgpack.encode({"a": word}),
        b"1 " * 20_000 + word.encode(),
        b"&#" + b"9" * 5_000 + b"; " + word.encode(),
        Message(b"", word.encode()),
        Message(b"", headers=[Header(word, b"")]),
        Message(b"", headers=[Header("long", b"x " * 200 + word.encode())]),
        Message(b"", properties={"message_id": word}),
    ]
    holding = [collect(b"other", each)[1] for each in messages]
    trace = "Oops: it broke\n\tat shop.Ledger.post(Ledger.java:7)\n\tat lib.{}(Lib.java:1)"
    collect(b"", error=Error(stack=trace.format("run")))
    holding += collect(b"", error=Error(stack=trace.format(word)))
    reach(stage)
    assert found(word) == holding


def test_a_viewer_finds_a_skipped_entry_by_its_id_and_nothing_by_a_masked_value(collect, api):
    wanted, _ = collect(BODIES["order"], BODIES["near"])
    Entry.objects.filter(pk=wanted).update(state="skipped")
    for q, ids in (("ORD-2041", [wanted]), ("hunter2", [])):
        answer = api("GET", "entries", role="viewer", query_params={"q": q}).json()
        assert [item["id"] for item in answer["items"]] == ids


def test_a_secret_that_an_edit_removed_is_not_found_in_the_error_that_quotes_it(collect):
    ids = collect(b'{"api_token":"quietwalrus"}', error=Error("Oops", "could not sign in with quietwalrus"))
    save_edits({ids[0]: b"{}"})
    for stage in STAGES:
        reach(stage)
        assert (found("quietwalrus OR quiet*"), found("sign")) == ([], ids)


def test_pages_and_counts_agree_with_selections(collect):
    ids = collect(*(b'{"n":%d,"kind":"%s"}' % (n, b"usual" if n % 100 else b"rare") for n in range(700)))
    Entry.objects.filter(pk__in=ids[::7]).update(state="skipped")
    expected = {"kind=rare": ids[::100], "n<9": ids[:9], "n=123": [ids[123]], "n>690 usual": ids[691:]}
    for stage in ("not begun", "partly indexed", "indexed"):
        reach(stage)
        for q, wanted in expected.items():
            assert paged(q, oldest_first=True) == paged(q, oldest_first=False)[::-1] == found(q) == wanted
            assert queries.Search(language.parse(q)).count(Entry.objects.all(), most=1000, seconds=20) == (
                len(wanted),
                True,
            )
    assert queries.Search(language.parse("usual")).count(Entry.objects.all(), most=100, seconds=20) == (
        100,
        False,
    )


def paged(q, oldest_first):
    ids, cursor = [], None
    while True:
        page = listing.page(EVERYTHING, Filter(q=q), 4, cursor, oldest_first=oldest_first)
        ids += [entry.pk for entry in page.items]
        if not (cursor := page.next):
            return ids


def test_reading_stops_before_the_time_limit_however_large_the_bodies(collect, monkeypatch):
    """The clock is the test's own, and each body takes three of its seconds."""
    collect(*[b"word " * 60_000] * 12)
    clock, mask = SimpleNamespace(now=0), masked.mask

    def slowly(*arguments):
        for entry in mask(*arguments):
            clock.now += 3
            yield entry

    monkeypatch.setattr(masked, "mask", slowly)
    monkeypatch.setattr(queries, "time", SimpleNamespace(monotonic=lambda: clock.now))
    with pytest.raises(Problem, match="exactly within 20 seconds") as refusal:
        found("word")
    assert refusal.value.code == "search_too_broad"
    assert clock.now <= 20


def test_a_count_does_not_begin_a_body_that_would_outlast_it(collect):
    collect(b"word " * 200_000)
    assert queries.Search(language.parse("word")).count(Entry.objects.all(), most=10, seconds=0.5) == (
        0,
        False,
    )


def test_a_slow_statement_is_refused_too_and_the_caller_keeps_its_own_limit(collect):
    collect(b"word")
    before = sql.rows("SHOW statement_timeout")
    slow = Entry.objects.extra(where=["pg_sleep(30) IS NOT NULL"])
    with pytest.raises(Problem, match="exactly"):
        queries.Search(language.parse("word"), seconds=1).all(slow)
    assert found("word")
    assert sql.rows("SHOW statement_timeout") == before


def test_the_first_mebibyte_of_a_huge_body_is_searched_however_many_words_it_has(collect):
    fill = " ".join(f"word{n}-{n}" for n in range(70_000))
    ids = collect(json.dumps({"first": "alpha", "n": 7, "fill": fill, "last": "omega"}).encode())
    for _ in range(2):
        assert (found("first=alpha word40000 n>6 -omega"), found("omega")) == (ids, [])
        catch_up()


NAMES = st.sampled_from(["a", "password", "name", "value", "loc", "input", "hunter2@example.org", "x_base64"])
VALUES = st.recursive(
    NAMES | st.just("hunter2") | st.none(),
    lambda each: st.lists(each, max_size=3) | st.dictionaries(NAMES, each, max_size=3),
    max_leaves=8,
)


def as_searched(document):
    message = Message(json.dumps(document).encode())
    (entry,) = masked.mask(
        [stored.StoredEntry(1, 1, "", False, message, FailureInfo(), "", "", {})], DEFAULT_MASKER
    )
    return message, entry


@settings(max_examples=300)
@given(st.dictionaries(NAMES, VALUES, max_size=3))
def test_nothing_is_indexed_that_the_preview_masks(document):
    message, entry = as_searched(document)
    if "hunter2" not in view(message, DEFAULT_MASKER, {}).text:
        assert not any("hunter2" in token for token in set().union(*entry.all_tokens()))


ANY_TEXT = st.text(st.characters() | st.sampled_from("\0'\"\\\t\ud800"), min_size=1, max_size=6)


@settings(max_examples=20, suppress_health_check=list(HealthCheck))
@given(st.dictionaries(ANY_TEXT, ANY_TEXT | st.integers() | st.none() | st.just("é" * 499), max_size=3))
def test_any_visible_field_is_found_by_the_query_that_spells_it(collect, document):
    message, entry = as_searched(document)
    (entry_id,) = collect(message)
    fields = [field for field in entry.fields if tokens.is_findable(field[1])]
    for _ in range(2):
        assert all(entry_id in found(language.spell(*field)) for field in fields)
        catch_up()


@pytest.mark.parametrize("stage", ["not begun", "indexed"])
def test_a_secret_is_found_nowhere_in_its_entry(collect, stage):
    body, quoted = b'{"api_token":"quietwalrus"}', base64.b64encode(b"I tried quietwalrus, twice").decode()
    collect(body, error=Error("quietwalrus", "it broke"))
    collect(Message(b"", properties={"password": "quietwalrus"}))
    collect(body, error=Error("Oops", f"refused {quoted}"))
    reach(stage)
    searches = ["quietwalrus", "error.type=quietwalrus", "@property.password=quiet*", quoted[:20] + "*"]
    assert {q: found(q) for q in searches} == {q: [] for q in searches}


@pytest.mark.parametrize("stage", ["not begun", "indexed"])
def test_a_masked_stretch_is_neither_a_gap_in_a_phrase_nor_part_of_a_value(collect, stage):
    ids = collect(b'{"note":"wrote ada@example.org today"}')
    reach(stage)
    assert (found("wrote today"), found('"wrote today"'), found("note=wrote*")) == (ids, [], [])
