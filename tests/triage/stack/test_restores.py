"""What a restored copy does and says, and how it goes live. `test_copies.py` makes real copies."""

import io
import threading
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from dlq.sources import switches
from triage.access.bearer import INGEST
from triage.access.models import AuditRecord
from triage.access.roles import COMMAND_LINE
from triage.api import api as ninja
from triage.core import scheduling, sql
from triage.core.models import Heartbeat
from triage.stack import health, restores
from triage.stack.models import DatabaseIdentity

NOTICE = "This is a restored copy"
DECLARE = "/status/live/declare/"


@pytest.fixture
def restored(db):
    DatabaseIdentity.objects.update(identity="the original")
    return restores.restored_at()


@pytest.fixture
def listen():
    receivers = []

    def connect(receiver):
        receivers.append(receiver)
        restores.going_live.connect(receiver)

    yield connect
    for receiver in receivers:
        restores.going_live.disconnect(receiver)


def test_a_new_database_is_live(admin):
    assert switches.stopped_among([1, 2]) == []
    assert NOTICE not in admin.get("/").text
    assert "This is the live database" in admin.get("/status/live/").text


def test_a_copy_stops_every_source_and_remembers_when_it_was_noticed(restored):
    assert switches.stopped_among([1, 2]) == [1, 2]
    assert restored and restores.restored_at() == restored


def test_rows_loaded_into_a_database_that_was_migrated_first_make_it_a_copy(db):
    DatabaseIdentity.objects.create(identity="the original", live=True, since="2020-01-01T00:00Z")
    assert restores.is_inert()


@pytest.mark.parametrize("copied_ago, inert", [(0, True), (120, False)])
def test_a_folder_from_the_first_release_is_a_copy_until_it_has_been_used(db, copied_ago, inert):
    now = timezone.now() + timedelta(hours=1)  # well after this database was migrated
    DatabaseIdentity.objects.all().delete()
    Heartbeat.objects.create(role="scheduler", at=now - timedelta(seconds=60))
    sql.run(f"SET LOCAL triage.folder_created = {int(now.timestamp()) - copied_ago}")
    assert restores.is_inert() == inert


def test_every_page_of_a_copy_says_so(restored, viewer, client):
    for path in ("/", "/entries/", "/groups/", "/alerts/", "/runbooks/", "/handover/", "/no-such-page/"):
        assert NOTICE in viewer.get(path, follow=True).text, path
    assert NOTICE in client.get("/login/").text
    assert "triage live" in viewer.get("/status/").text
    assert health.is_ready()  # or a load balancer would hide the page on which it is declared live


def test_a_copy_refuses_what_services_push_and_can_push_again(restored, api, client):
    paths = [
        f"/api/v1/{path}"
        for _, router in ninja._routers
        for path, view in router.path_operations.items()
        if any(INGEST in operation.auth_callbacks for operation in view.operations)
    ]
    assert "/api/v1/entries" in paths
    for path in [*paths, "/v1/logs", "/v1/traces"]:
        answer = client.post(path, "{}", content_type="application/json")
        assert (answer.status_code, answer.json()["code"]) == (503, "restored_copy"), path
        assert answer["Retry-After"]
    assert api("GET", "entries").status_code == 200


def test_a_copy_does_not_even_send_a_test_notification(restored, api, http_service):
    channel = api("POST", "channels", {"name": "pager", "url": http_service.url}).json()
    assert api("POST", f"channels/{channel['id']}/test").json()["code"] == "restored_copy"
    assert http_service.requests == []


def test_a_copy_runs_only_the_jobs_that_are_marked(transactional_db, monkeypatch):
    restores.make_inert(COMMAND_LINE)
    stop, ran = threading.Event(), []

    def marked():
        ran.append("marked")
        if len(ran) >= 10:
            stop.set()

    monkeypatch.setattr(scheduling, "autodiscover_modules", lambda name: None)
    monkeypatch.setattr(scheduling, "JOBS", [])
    scheduling.every(0.01)(lambda: ran.append("ordinary"))
    scheduling.every(0.01, while_inert=True)(marked)
    scheduling.run_until(stop, restores.is_inert)
    assert set(ran) == {"marked"}


def test_only_an_admin_who_confirms_can_declare_it_live(restored, operator, admin, listen):
    heard = []
    listen(lambda actor, restored_at, **_: heard.append((actor.name, restored_at)))
    assert "outcome unknown" in admin.get("/status/live/").text
    assert operator.post(DECLARE, {"original_stopped": "on"}).status_code == 403
    assert "Confirm that the original" in admin.post(DECLARE, follow=True).text
    assert restores.is_inert()

    page = admin.post(DECLARE, {"original_stopped": "on", "reason": "disk died"}, follow=True).text
    assert NOTICE not in page and not restores.is_inert()
    assert "the live one already" in admin.post(DECLARE, {"original_stopped": "on"}, follow=True).text
    assert heard == [("admin", restored)]
    record = AuditRecord.objects.get(verb="database.go_live")
    assert (record.actor, record.reason) == ("admin", "disk died")


def test_it_stays_inert_if_its_entries_cannot_be_marked(restored, listen):
    listen(lambda **_: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        restores.go_live(COMMAND_LINE)
    assert restores.restored_at() == restored


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize("command", ["live", "inert"])
def test_the_commands_say_what_follows_and_wait_for_a_yes(db, command, monkeypatch, capsys):
    monkeypatch.setattr("triage.stack.children.on_stop_signals", lambda handler: None)
    if was_inert := command == "live":
        restores.make_inert(COMMAND_LINE)
    for refusing in (io.StringIO("y\n"), Terminal("\n"), Terminal("")):
        monkeypatch.setattr("sys.stdin", refusing)
        with pytest.raises(CommandError, match="Nothing was changed"):
            call_command(command)
        assert "unknown" in capsys.readouterr().out
        assert restores.is_inert() == was_inert
    monkeypatch.setattr("sys.stdin", Terminal("Y\n"))
    call_command(command)
    call_command(command)  # A repeat asks nothing and changes nothing.
    assert restores.is_inert() != was_inert
