import random
import re
import tracemalloc
from unittest import mock

import pytest

from tests.triage.diagnosis.test_stacks import TRACES, printed, raise_while_handling
from triage.diagnosis import moulds, stacks

ID = "0f8fad5b-d9cb-469f-a165-70867728950e"
QUOTING = f"""java.lang.RuntimeException: java.lang.IllegalStateException: order {ID}
\tat com.shop.Orders.a(Orders.java:41)
Caused by: java.lang.IllegalStateException: order {ID}
\tat com.shop.Orders.b(Orders.java:52)"""
PYTHON = printed(lambda: raise_while_handling(KeyError(ID), RuntimeError(f"KeyError: '{ID}'")))
ALL = [*TRACES, QUOTING, PYTHON, QUOTING.replace("\n", "\r\n"), QUOTING.replace("\n", " "), "", "no trace"]


@pytest.mark.parametrize("trace", ALL)
def test_a_mould_never_changes_what_a_trace_says(trace):
    chance = random.Random(trace)
    places = [found.start() for found in re.finditer("[0-9a-fA-F]", trace)]
    for _ in range(300):
        changed = list(trace)
        for place in chance.sample(places, min(len(places), chance.randint(1, 3))):
            changed[place] = chance.choice("0123456789abcdefABCDEF")
        moulds.parse(trace)
        assert moulds.parse("".join(changed)) == stacks.parse("".join(changed))


@pytest.mark.parametrize("trace", [QUOTING, PYTHON, QUOTING.replace("\n", "\r\n")])
def test_a_trace_with_other_ids_is_not_parsed_again(trace):
    other = trace.replace(ID, "7c9e6679-7425-40de-944b-e07fc1f90ae7")
    expected = stacks.parse(other)
    moulds.parse(trace)[0][0].type = "changed by a caller"
    with mock.patch.object(stacks, "parse", side_effect=AssertionError):
        assert moulds.parse(other) == expected


def test_a_message_that_lists_many_ids_is_not_remembered():
    traces = [f"KeyError: no stock for {list(range(count))}" for count in range(2_500, 2_510)]
    stacks.parse(traces[0])
    tracemalloc.start()
    try:
        assert all(moulds.parse(trace) == stacks.parse(trace) for trace in traces)
        kept, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert kept < 2 * sum(map(len, traces))
