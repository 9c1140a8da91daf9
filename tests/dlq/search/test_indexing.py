"""The index follows edits, masks and erasing, and a search is exact however far it has come."""

import json
from datetime import timedelta
from uuid import uuid4

import pytest
from django.db.models import F

from dlq.entries.models import Entry, Revision
from dlq.entries.revisions import save_edits
from dlq.search import index, jobs, language, masked, queries
from dlq.search.models import IndexedEntry, Pending, SharedTokens
from dlq.search.stored import Settings
from dlq.sources.models import Source
from tests.dlq.search.stages import STAGES, catch_up, found, reach
from triage.core import sql
from triage.core.encryption import encrypt
from triage.core.problems import Problem
from triage.diagnosis.types import Error
from triage.errors.models import MaskRule


def test_a_new_mask_holds_at_once_and_so_does_lifting_it(collect):
    ids = collect(b'{"flavour":"walnut"}')
    catch_up()
    MaskRule.objects.create(field="flavour")
    for stage in STAGES:
        reach(stage)
        assert found("walnut OR wal* OR flavour=walnut") == []
        assert found("-walnut") == ids
    MaskRule.objects.all().delete()
    for stage in STAGES:
        reach(stage)
        assert found("walnut") == ids


def test_an_edited_entry_is_found_by_its_new_body_only(collect):
    ids = collect(b'{"currency":null}')
    catch_up()
    save_edits({ids[0]: b'{"currency":"EUR"}'})
    for stage in STAGES:
        reach(stage)
        assert (found("currency=null"), found("currency=EUR")) == ([], ids)


def test_an_edit_made_while_its_entry_is_being_indexed_is_not_lost(collect, monkeypatch):
    ids = collect(b"before")

    def editing(*arguments):
        entries = list(masked.mask(*arguments))
        save_edits({ids[0]: b"after"})
        return entries

    with monkeypatch.context() as patch:
        patch.setattr(index, "mask", editing)
        jobs.build_index()
    assert (found("before"), found("after")) == ([], ids)


def test_indexing_in_the_middle_of_a_search_changes_nothing(collect):
    catch_up()
    trace = Error(stack="Oops\n\tat shop.Ledger.post(Ledger.java:7)")
    early = collect(b"a", error=trace)
    having, lacking = queries.Search(language.parse("ledger")), queries.Search(language.parse("-ledger"))
    late = collect(b"b", error=trace)
    catch_up()
    assert sorted(having.all(Entry.objects.all())) == early + late
    assert lacking.all(Entry.objects.all()) == []


def test_what_is_erased_or_deleted_leaves_the_index(collect):
    erased, deleted = collect(b"alpha", b"beta", error=Error(stack="Oops\n\tat shop.Ledger.post(L.java:7)"))
    catch_up()
    Revision.objects.filter(entry=erased).update(body=None)
    assert (found("alpha"), found("beta")) == ([], [deleted])
    Revision.objects.all().delete()
    catch_up()
    assert not any(model.objects.exists() for model in (IndexedEntry, SharedTokens, Pending))


def test_the_digits_of_an_erased_entry_do_not_wait_for_the_backlog(collect):
    erased, _ = collect(b"7700123", b"x")
    reach("digits noted")
    assert Pending.objects.filter(digits__contains="7700123").exists()
    Revision.objects.filter(entry=erased).update(body=None)
    index.index_next(Settings.current(), 1)
    assert Pending.objects.exists()
    assert not Pending.objects.filter(digits__contains="7700123").exists()


def test_an_entry_that_cannot_be_read_stops_neither_search_nor_indexing(collect):
    damaged, sound = collect(b"word", b"word")
    Revision.objects.filter(entry=damaged).update(packed=b"damaged")
    for stage in STAGES:
        reach(stage)
        assert found("word") == found("-other") == [sound]


def test_entries_that_wait_for_a_schema_registry_are_not_passed_over(collect, source, http_service):
    http_service.answer = lambda handler, request: 503
    options = {"schema_registry_url": f"{http_service.url}/{uuid4()}"}
    Source.objects.update(credentials=encrypt({"url": source.url, "options": options}))
    _, text = collect(b"\0\0\0\0\1\2", b"7700123")
    for stage in STAGES:
        reach(stage)
        with pytest.raises(Problem, match=r"orders cannot be searched while its Schema Registry"):
            found("7700123")
        assert queries.Search(language.parse("7700123")).all(Entry.objects.filter(pk=text)) == [text]


def test_an_entry_that_commits_after_later_ones_were_indexed_is_found(collect):
    sql.rows("SELECT setval('dlq_entry_id_seq', 5000)")
    collect(b"early")
    catch_up()
    sql.rows("SELECT setval('dlq_entry_id_seq', 4990)")
    collect(b"late")
    assert found("late") == [4991]


def test_in_a_flood_indexing_waits_and_then_goes_on_slowly(collect, monkeypatch):
    collect(*[b"x"] * 900)
    monkeypatch.setattr(jobs, "FLOOD", -1)
    assert not (jobs.build_index() or IndexedEntry.objects.exists())
    Pending.objects.update(due_at=F("due_at") - timedelta(minutes=5))
    assert not jobs.build_index()
    assert 0 < IndexedEntry.objects.count() < 900


def test_entries_are_read_again_once_their_source_has_a_schema_registry(collect, source, http_service):
    ids = collect(b"\0\0\0\0\1\x0cwalnut")
    catch_up()
    schema = {"type": "record", "name": "Nut", "fields": [{"name": "flavour", "type": "string"}]}

    def answer(handler, request):
        handler.send_response(200)
        handler.end_headers()
        handler.wfile.write(json.dumps({"schema": json.dumps(schema)}).encode())

    http_service.answer = answer
    options = {"schema_registry_url": f"{http_service.url}/{uuid4()}"}
    Source.objects.update(credentials=encrypt({"url": source.url, "options": options}))
    for stage in STAGES:
        reach(stage)
        assert found("flavour=walnut") == ids
