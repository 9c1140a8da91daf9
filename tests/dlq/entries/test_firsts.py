from datetime import UTC, datetime, timedelta

import pytest

from dlq.entries.queries.firsts import Among, first_of
from triage.core import sql

START = datetime(2026, 3, 1, tzinfo=UTC)
PAGES_READ = """
    SELECT sum(pg_stat_get_xact_blocks_fetched(indexrelid)) FROM pg_index WHERE indrelid = 'dlq_entry'::regclass
"""
FILL = """
    INSERT INTO dlq_entry (id, source_id, group_id, failed_at, origin)
    SELECT n, 1, 1, %s + n * interval '1 second', 'orders' FROM generate_series(-10000, 16000) n
"""


def at(second):
    return START + timedelta(seconds=second)


@pytest.mark.parametrize(
    ("oldest_first", "after", "expected"),
    [
        (False, None, [3007, 3008, 3009]),
        (False, 3005, [3002, 3003, 3004]),
        (False, 5000, [3007, 3008, 3009]),
        (True, None, [3000, 3001, 3002]),
        (True, 3007, [3008, 3009]),
        (True, 100, [3000, 3001, 3002]),
    ],
)
def test_a_page_of_a_period_does_not_read_the_entries_outside_it(db, oldest_first, after, expected):
    sql.run("TRUNCATE dlq_entry")  # or the dead rows of other tests would count
    sql.run(FILL, [START])
    sql.run("ANALYZE dlq_entry")
    before = sql.rows(PAGES_READ)[0][0]

    among = Among([1], None, ["open"], since=at(3000), until=at(3010))
    found = first_of(among, after and (at(after), after), oldest_first, 3)

    assert sorted(entry.pk for entry in found) == expected
    assert sql.rows(PAGES_READ)[0][0] - before < 60
