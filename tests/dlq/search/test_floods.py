"""A flood's digits are noted as it is stored, so an id is found without reading the flood."""

import gzip

import pytest

from dlq.search import digits, jobs, stored
from dlq.search.models import IndexedEntry, Pending
from dlq.wire.message import Header, Message
from tests.dlq.search.stages import found, reach
from triage.core import sql

pytestmark = pytest.mark.django_db
OTHERS = [b'{"order": "ref%d"}' % number for number in range(5_000, 5_300)]
LONG_BACKLOG = """
    INSERT INTO search_pending (entries, count, digits, due_at)
    SELECT int8multirange(int8range(-n, 1 - n)), 1, '', now() - interval '1 hour' FROM generate_series(1, 20000) n
"""
ROWS_READ = """
    SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class WHERE oid = 'search_pending'::regclass
        OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid = 'search_pending'::regclass)
"""


def test_an_id_in_a_flood_is_found_by_reading_only_those_with_its_digits(collect, monkeypatch):
    reach("pending")
    holding = [b"<a>ref77&#48;0123</a>", gzip.compress(b"ref7700123"), Message(b"", b"ref7700123")]
    ids = collect(holding[0], *OTHERS, *holding[1:])
    assert not Pending.objects.filter(digits=None).exists()
    loaded, load = [], stored.load
    monkeypatch.setattr(stored, "load", lambda ids, settings: loaded.extend(ids) or load(ids, settings))
    assert found("ref7700123") == sorted(loaded) == [ids[0], *ids[-2:]]


@pytest.mark.parametrize(
    "framed",
    [Message(b"\0\0\0\0\1\x02"), Message(b"\x02a", headers=[Header("__value_schema_id", b"\0\0\0\0\1")])],
)
def test_what_a_schema_might_read_differently_is_left_for_later(collect, framed):
    *_, last = collect(*OTHERS, framed)
    (waiting,) = Pending.objects.filter(digits=None).extra(where=[f"entries @> {last}::int8"])
    assert waiting.count <= 256


def test_storing_and_indexing_a_batch_do_not_read_the_whole_backlog(collect):
    reach("pending")
    sql.run("TRUNCATE search_pending")  # or the dead rows of other tests would count
    sql.run(LONG_BACKLOG)
    sql.run("ANALYZE search_pending")
    before = sql.rows(ROWS_READ)[0][0]

    ids = collect(*OTHERS)
    assert not digits.note_backlog(stored.Settings.current(), seconds=1)
    assert jobs.build_index()

    assert sql.rows(ROWS_READ)[0][0] - before < 2_000
    assert IndexedEntry.objects.filter(pk__in=ids).count() == len(ids)
