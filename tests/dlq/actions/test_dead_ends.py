"""A page offers only what can be done, and says what stands in the way."""

from dlq.actions.models import Action
from dlq.entries.models import Entry
from tests.dlq import engine
from tests.servers.forms import form_in
from triage.core.models import Heartbeat


def test_skipping_held_entries_names_their_action_and_releases_them(operator, push, act):
    push(3)
    action = engine.work(engine.request("requeue", filter={"source": "orders"}), steps=1)
    operator.post(f"/actions/{action.pk}/control/", {"verb": "pause"})
    query = "action=skip&source=orders&state=unresolved"
    page = operator.get(f"/actions/new/?{query}")
    assert f'3 are held by <a href="/actions/{action.pk}/">' in page.text
    assert "Releasing 3" in operator.get(form_in(page, "/control/").send(verb="cancel").url).text
    assert operator.get(f"/actions/{action.pk}/finished/").status_code == 204
    engine.work(action)
    assert operator.get(f"/actions/{action.pk}/finished/")["HX-Refresh"] == "true"
    act(query, note="Junk.")
    assert Entry.objects.filter(state="skipped").count() == 3


def test_an_action_under_the_kill_switch_says_that_it_is_stopped(operator, push):
    push(3)
    operator.post("/switch/all/", {"on": ""})
    action = engine.work(engine.request("requeue", filter={"source": "orders"}))
    assert action.state == "running"
    for path in ("/", "/switch/", "/actions/", f"/actions/{action.pk}/"):
        text = operator.get(path).text
        assert "stopped" in text and "running" not in text, path
    operator.post("/switch/all/", {"off": ""})
    Heartbeat.beat("worker")
    assert ">running<" in operator.get("/actions/").text


def test_an_erased_entry_offers_only_a_note(admin, push, act):
    [entry_id] = push()
    act(f"action=skip&ids={entry_id}", note="Junk.")
    offers = ("Reopen", "Erase…", "Reveal", "Download", "Annotate")
    assert all(each in admin.get(f"/entries/{entry_id}/").text for each in offers)
    act(f"action=erase&ids={entry_id}", note="Personal data.")
    assert [each for each in offers if each in admin.get(f"/entries/{entry_id}/").text] == ["Annotate"]
    assert "No error was reported" not in admin.get(f"/entries/{entry_id}/").text


def test_a_note_is_masked_on_its_actions_page_as_in_the_list(admin, push, act):
    [entry_id] = push()
    act(f"action=skip&ids={entry_id}", note="Sent with password=hunter2hunter2")
    for path in ("/actions/", f"/actions/{Action.objects.get().pk}/"):
        text = admin.get(path).text
        assert "Sent with" in text and "hunter2" not in text, path


def test_the_api_masks_an_actions_note(api, push):
    asked = api("POST", "actions", {"action": "skip", "ids": push(), "note": "It used password=quietwalrus"})
    assert api("GET", f"actions/{asked.json()['id']}").json()["note"] == "It used password=[masked]"
