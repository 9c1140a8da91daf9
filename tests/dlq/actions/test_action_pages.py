"""Text that pages and commands take from actions, and the links that carry a cause along."""

import re

import pytest
from django.core.management import call_command

from dlq.actions import attempts
from dlq.actions.models import Action, Attempt
from dlq.brokers.base import PERHAPS_TWICE, Result
from dlq.entries.models import Entry
from dlq_client.commands import actions as action_commands

ADDRESS = "otter@example.com"


@pytest.mark.parametrize("state", ["pending", "running", "halted", "paused", "cancelled"])
def test_an_actions_reason_is_masked_on_every_page(admin, push, act, state):
    push()
    action = act("action=requeue&source=orders")
    Action.objects.update(state=state, finished_at=None, reason=f"There is no queue {ADDRESS}")
    for path in ("/", "/switch/", f"/actions/{action.pk}/"):
        assert "There is no queue [masked]" in admin.get(path).text, path


def test_a_preview_masks_the_origins_that_it_names(admin, api, redis_stream_rig):
    assert api("POST", "sources", redis_stream_rig.source()).status_code == 201
    assert api("POST", "entries", [{"source": "orders", "body": "pay", "origin": ADDRESS}]).status_code == 201
    page = admin.get("/actions/new/?action=requeue&source=orders").text
    call = api("POST", "actions", {"action": "requeue", "filter": {"source": "orders"}, "dry_run": True}).text
    for text in (page, call):
        assert "[masked]" in text and ADDRESS not in text


def test_a_runbook_opened_from_a_cause_or_an_entry_knows_the_group(admin, push):
    entry = Entry.objects.get(pk=push()[0])
    for path in ("/", "/sources/orders/", f"/entries/{entry.pk}/"):
        link = re.search(r'href="([^"]*)">Runbook<', admin.get(path).text)[1]
        assert f'href="/groups/{entry.group_id}/"' in admin.get(link).text, path


@pytest.mark.parametrize("state", ["paused", "cancelled"])
def test_a_command_fails_if_someone_stops_its_action(push, monkeypatch, capsys, state):
    monkeypatch.setattr(action_commands.time, "sleep", lambda _: Action.objects.update(state=state))
    with pytest.raises(SystemExit, match="1"):
        call_command("requeue", *push(), "--yes")
    assert "Requeue 1 entry " in capsys.readouterr().err


def test_an_action_says_what_may_have_arrived_twice_even_after_a_receipt(admin, api, push, act):
    first, _ = push(2)
    action = act("action=requeue&source=orders")
    as_in_0_1_0 = "The broker's client repeated a request of its batch, so it may have arrived twice."
    Attempt.objects.filter(entry=first).update(reason=as_in_0_1_0)
    for _ in range(2):
        assert admin.get(f"/actions/{action.pk}/").text.count("may have arrived twice") == 1
        assert api("POST", "receipts", {"attempt": action.attempt_id(first)}).status_code < 300


@pytest.mark.parametrize("outcome", ["confirmed", "bounced"])
def test_it_says_so_too_if_the_consumer_answered_before_the_send_was_recorded(admin, push, act, outcome):
    (entry,) = push()
    action = act("action=requeue&source=orders")
    Attempt.objects.update(outcome=outcome)
    attempts.record(action.pk, action.source_ids[0], {entry: Result("sent", PERHAPS_TWICE)})
    assert Attempt.objects.get().outcome == outcome
    assert "may have arrived twice" in admin.get(f"/actions/{action.pk}/").text
