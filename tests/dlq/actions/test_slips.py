"""An ordinary slip neither loses nor misdirects a message."""

from datetime import timedelta

import pytest
from django.utils import timezone

from dlq.actions import queries, services
from dlq.actions.engine import claiming
from dlq.actions.models import Action
from dlq.actions.preview import preview
from dlq.actions.request import ActionRequest
from dlq.entries.models import Entry
from dlq.sources import services as source_services
from dlq.sources import settings as source_settings
from tests.dlq import engine
from tests.servers.streams import StreamRig
from triage.core.problems import Problem
from triage.stack import restores

pytestmark = pytest.mark.django_db
ALL = {"source": "hooks"}


@pytest.fixture
def source(http_service):
    return engine.connect(f"{http_service.url}/old")


def run(kind, **settings):
    return engine.work(engine.request(kind, **settings))


def states():
    return list(Entry.objects.order_by("id").values_list("state", flat=True))


def change(source, **changes):
    return source_services.save(
        engine.ADMIN, source_settings.parse(source_settings.settings_of(source, changes)), source
    )


def previewed(**settings):
    return preview(engine.ADMIN, ActionRequest.parse(action="requeue", filter=ALL, **settings)).selection


def test_a_paused_action_goes_on_to_the_address_of_its_preview(source, http_service):
    engine.push(*[{"body": "x"}] * 40)
    action = engine.work(engine.request("requeue", filter=ALL, ramp=False, rate=50), steps=3)
    services.pause(engine.ADMIN, action.pk)
    assert 0 < len(http_service.requests) < 40
    change(source, url=f"{http_service.url}/new", accept_move=True)
    services.resume(engine.ADMIN, action.pk)
    while engine.work(action).state != "done":
        pass
    assert [request.path.rpartition("/")[2] for request in http_service.requests] == ["old"] * 40


def test_a_corrected_password_is_used_at_the_same_address(source, http_service):
    engine.push({"body": "x"})
    selection = previewed()
    change(source, options={"authorization": "Bearer corrected"})
    run("requeue", selection=selection)
    assert http_service.requests[0].headers["Authorization"] == "Bearer corrected"


def test_a_preview_holds_when_the_source_is_given_another_destination(redis_stream_rig):
    rig, other = redis_stream_rig, StreamRig(redis_stream_rig.url)
    source = engine.connect(rig.url, queue=rig.queue)
    engine.push({"body": "x", "origin": rig.origin})
    selection = previewed()
    change(source, requeue_to=other.origin)
    run("requeue", selection=selection)
    assert (rig.client.xlen(rig.origin), rig.client.xlen(other.origin)) == (1, 0)


def test_a_selection_carries_the_edit_that_was_previewed_and_takes_no_other(source, http_service):
    engine.push({"body": {"n": 1}})
    selection = previewed(edit={"set": {"n": 2}})
    for other in (selection, previewed()):
        with pytest.raises(Problem, match="not of this edit"):
            run("requeue", selection=other, edit={"set": {"n": 3}})
    run("requeue", selection=selection)
    assert http_service.requests[0].body == b'{"n":2}'


@pytest.mark.parametrize("how", ["undo", "reopen"])
def test_a_skipped_entry_whose_outcome_was_unknown_is_unknown_again(source, http_service, how):
    engine.push({"body": "in doubt"})
    http_service.answer = lambda handler, request: 500
    run("requeue", filter=ALL)
    engine.push({"body": "never sent"})
    skip = run("skip", filter=ALL)
    engine.work(services.undo(engine.ADMIN, skip.pk)) if how == "undo" else run("reopen", filter=ALL)
    assert states() == ["unknown", "open"]


def test_an_undo_takes_only_its_own_skip_and_says_when_there_is_nothing_to_take(source):
    engine.push(*[{"body": "x"}] * 2)
    first, second = Entry.objects.order_by("id").values_list("id", flat=True)
    old = run("skip", filter=ALL)
    run("reopen", ids=[first])
    later = run("skip", ids=[first])
    undoing = engine.work(services.undo(engine.ADMIN, old.pk))
    assert (states(), queries.counts(undoing)["done"]) == (["skipped", "open"], 1)
    assert "skipped again" in str(undoing.left_out)
    with pytest.raises(Problem, match="already"):
        services.undo(engine.ADMIN, old.pk)
    run("reopen", ids=[first])
    run("skip", ids=[first, second])
    with pytest.raises(Problem, match="nothing to undo"):
        services.undo(engine.ADMIN, later.pk)


def test_an_edit_is_kept_masked_until_its_entries_are_erased(source):
    engine.push({"body": {"n": 1}})
    action = run("requeue", filter=ALL, edit={"set": {"user.password": "quietwalrus", "n": 2}})
    assert (action.state, len(queries.edit_in_words(action))) == ("done", 2)
    assert "quietwalrus" not in str(queries.edit_in_words(action))
    run("erase", filter=ALL)
    assert not Action.objects.filter(edit__isnull=False).exists()


def test_when_a_restored_database_goes_live_nothing_unsent_is_taken_to_be_unsent(source, http_service):
    engine.push(*[{"body": "x"}] * 4)
    sent, skipped, queued, _ = Entry.objects.order_by("id").values_list("id", flat=True)
    run("requeue", ids=[sent])
    run("skip", ids=[skipped])
    unfinished = engine.work(engine.request("requeue", ids=[queued]), steps=1)
    restores.make_inert(engine.ADMIN)
    restores.go_live(engine.ADMIN)
    assert (engine.work(unfinished).state, len(http_service.requests)) == ("cancelled", 1)
    assert states() == ["requeued", "skipped", "unknown", "unknown"]
    assert run("requeue", filter=ALL).total == 0
    assert run("resend", filter=ALL).taken == 2


def test_going_live_keeps_its_progress_and_sends_nothing_until_all_is_marked(
    source, http_service, monkeypatch
):
    monkeypatch.setattr(claiming, "CHUNK", 2)
    engine.push(*[{"body": "x"}] * 5)
    restores.make_inert(engine.ADMIN)
    assert restores.go_live(engine.ADMIN, seconds=0) == 3
    assert restores.is_inert() and states().count("unknown") == 2

    meanwhile = engine.request("requeue", filter=ALL)
    engine.push({"body": "imported meanwhile"})
    assert restores.go_live(engine.ADMIN, seconds=0) == 1
    assert restores.go_live(engine.ADMIN) == 0
    assert not restores.is_inert() and states() == ["unknown"] * 6
    assert (engine.work(meanwhile).state, http_service.requests) == ("cancelled", [])


def test_going_live_marks_entries_from_a_server_whose_clock_was_ahead(source):
    engine.push({"body": "x"})
    Entry.objects.update(changed_at=timezone.now() + timedelta(hours=1))
    restores.make_inert(engine.ADMIN)
    assert (restores.go_live(engine.ADMIN), states()) == (0, ["unknown"])


def test_an_entry_that_has_changed_since_the_preview_is_left_out(source, http_service):
    engine.push({"body": "x"})
    waiting = engine.request("requeue", filter=ALL, ramp=False)
    run("skip", filter=ALL)
    run("reopen", filter=ALL)
    assert (engine.work(waiting).taken, http_service.requests, states()) == (0, [], ["open"])
