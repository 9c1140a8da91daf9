"""What each kind of channel is sent."""

import base64
import email
import email.policy
import hmac
import json
import socketserver
import ssl
import threading
from datetime import timedelta

import pytest
from django.conf import settings
from django.utils import timezone

from dlq.models import Entry
from runbooks.models import Runbook
from tests.servers.stack import wait_for
from triage.access import tokens
from triage.access.roles import Role
from triage.alerts import upkeep
from triage.alerts.models import Alert, Channel, Notification
from triage.errors.models import Group

KEY = "R" * 32
DISK = {"labels": {"alertname": "DiskFull", "severity": "critical"}, "annotations": {"summary": "95% used"}}


def another_cause(on_call):
    on_call.push(type="TimeoutError", message="late")
    Group.objects.update(created_at=timezone.now() - timedelta(days=9))


def test_the_webhook_is_signed_masked_and_says_what_a_person_needs(on_call):
    on_call.create("changes", service="billing", kind="deploy", version="1.42")
    on_call.push(3, type="LoginFailed", message="password=hunter2 for ann@example.com")
    (page,) = on_call.round()
    (request,) = on_call.service.requests
    stamp, signature = (part.partition("=")[2] for part in request.headers["Triage-Signature"].split(","))
    secret = on_call.channel["signing_secret"].encode()
    assert signature == hmac.new(secret, f"{stamp}.".encode() + request.body, "sha256").hexdigest()
    assert b"hunter2" not in request.body and b"ann@" not in request.body
    notes = page["alerts"][0]["annotations"]
    assert (page["version"], page["status"], notes["depth"]) == ("4", "firing", "3")
    assert notes["top_causes"].startswith("3 × LoginFailed") and notes["oldest_age"].endswith(" s")
    assert notes["change"] == "began just after deploy 1.42 of billing"
    assert notes["alert_url"] == f"{settings.BASE_URL}/alerts/{on_call.alert().pk}/"


def test_slack_shows_a_mention_as_text(unheard):
    unheard.create("channels", name="slack", kind="slack", url=unheard.service.url)
    Group.objects.filter(pk=unheard.push().pk).update(title="<!channel> & *friends*")
    (message,) = unheard.round()
    assert "&lt;!channel&gt; &amp; *friends*" in message["text"] and "<!" not in json.dumps(message)
    assert [block["text"]["type"] for block in message["blocks"] if "friends" in str(block)] == [
        "plain_text"
    ] * 2


def test_pagerduty_is_triggered_acknowledged_paged_afresh_and_resolved(unheard):
    unheard.create("channels", name="pd", kind="pagerduty", url=unheard.service.url, secret=KEY)
    unheard.push()
    events = unheard.round()
    unheard.acknowledge()
    another_cause(unheard)
    events += unheard.round()
    Entry.objects.update(state="skipped")
    events += unheard.round() + unheard.round(7)
    keys = list(dict.fromkeys(event["dedup_key"] for event in events))
    assert [(event["event_action"], keys.index(event["dedup_key"])) for event in events] == [
        ("trigger", 0),
        ("acknowledge", 0),
        ("trigger", 1),
        ("resolve", 0),
        ("resolve", 1),
    ]
    assert {event["routing_key"] for event in events} == {KEY}
    assert (events[0]["payload"]["source"], events[0]["payload"]["severity"]) == ("orders", "critical")


class Smtp(socketserver.StreamRequestHandler):
    """It takes a login only under TLS, and knows no address at gone.example.com."""

    def handle(self):
        self.say("220 ready")
        while not (line := self.rfile.readline()).upper().startswith(b"QUIT") and line:
            secure = isinstance(self.request, ssl.SSLSocket)
            match line.split()[0].upper():
                case b"EHLO":
                    self.say("250-hello\r\n250 " + ("AUTH PLAIN" if secure else "STARTTLS"))
                case b"STARTTLS":
                    self.say("220 go on")
                    self.request = self.server.tls.wrap_socket(self.request, server_side=True)
                    self.setup()
                case b"AUTH":
                    self.server.login = base64.b64decode(line.split()[2])
                    self.say("235 welcome")
                case b"DATA":
                    self.say("354 go on")
                    self.server.letter = b"".join(iter(self.rfile.readline, b".\r\n"))
                    self.say("250 ok")
                case _:
                    self.say("550 who?" if b"@gone." in line else "250 ok")
        self.say("221 bye")
        self.request.close()

    def say(self, words):
        self.wfile.write(f"{words}\r\n".encode())


@pytest.fixture
def smtp():
    with socketserver.TCPServer(("127.0.0.1", 0), Smtp) as server:
        server.address = f"127.0.0.1:{server.server_address[1]}"
        threading.Thread(target=server.handle_request, daemon=True).start()
        yield server


def test_an_error_cannot_add_a_header_to_an_email(unheard, smtp):
    url = f"smtp://{smtp.address}?to=on+call@example.com,b@example.com"
    assert unheard.create("channels", name="mail", url=url)["kind"] == "email"
    Group.objects.filter(pk=unheard.push().pk).update(title="é\r\nBcc: x =?utf-8?q?=0ACc:_y?=")
    unheard.round()
    letter = email.message_from_bytes(smtp.letter, policy=email.policy.default)
    assert (letter["To"], letter["Bcc"], letter["Cc"]) == ("on+call@example.com, b@example.com", None, None)
    assert letter["Subject"].startswith("[Critical] orders holds 1 entry: é Bcc")
    assert "/runbooks/class-programmer/?alert=" in letter.get_content() and smtp.letter.isascii()


def test_one_refused_recipient_shows_as_a_failure_and_the_rest_hear_once(unheard, smtp):
    unheard.create("channels", name="mail", url=f"smtp://{smtp.address}?to=a@example.com,b@gone.example.com")
    unheard.push()
    unheard.round()
    assert smtp.letter and Channel.objects.get().problem == "The mail server refused 1 of 2 recipients."
    assert Notification.objects.get().state == "failed"


@pytest.mark.parametrize("trusted", [True, False])
def test_the_password_goes_only_over_tls_to_a_trusted_server(
    unheard, smtp, certificates, monkeypatch, trusted
):
    smtp.login, smtp.tls = None, ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    smtp.tls.load_cert_chain(certificates.server, certificates.server_key)
    if trusted:
        monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))
    channel = unheard.create(
        "channels", name="mail", url=f"smtp+tls://ann:p%40ss@{smtp.address}?to=a@example.com"
    )
    delivered = unheard.api("POST", f"channels/{channel['id']}/test").json()["delivered"]
    assert (delivered, smtp.login) == ((True, b"\0ann\0p@ss") if trusted else (False, None))


def test_other_urls_go_through_apprise(unheard):
    channel = unheard.create("channels", name="other", url=unheard.service.url.replace("http", "json"))
    assert (channel["kind"], channel["address"]) == ("apprise", "json://")
    Group.objects.filter(pk=unheard.push().pk).update(title="@everyone <!here>")
    (message,) = unheard.round()
    assert (
        "Depth: 1" in message["message"] and "@everyone" not in str(message) and "<!here" not in str(message)
    )


def test_a_real_alertmanager_holds_our_alert_until_it_resolves(unheard, alertmanager):
    server = alertmanager(unheard.service.url)
    unheard.create("channels", name="am", kind="alertmanager", url=server.url)
    unheard.push()
    unheard.round()
    (first,) = server.alerts()
    assert first["labels"]["source"] == "orders" and "/runbooks/" in first["annotations"]["runbook_url"]
    wait_for(lambda: unheard.service.requests)
    echo = json.loads(unheard.service.requests[0].body)
    assert unheard.api("POST", "alertmanager", echo, role="ingest").json() == {"received": 0}
    unheard.acknowledge()
    upkeep.resend()
    unheard.round()
    assert server.alerts()[0]["endsAt"] > first["endsAt"] and Notification.objects.count() == 1
    another_cause(unheard)
    unheard.round()
    assert [alert["labels"]["episode"] for alert in server.alerts()] == ["2"]
    Entry.objects.update(state="skipped")
    unheard.round(), unheard.round(7)
    assert server.alerts() == [] and Channel.objects.get().failures == 0


def test_a_real_alertmanagers_alert_lands_with_a_runbook_matched_by_label(on_call, alertmanager, client):
    Runbook.objects.create(slug="disk", title="Disk", labels={"alertname": "DiskFull"})
    server = alertmanager(on_call.service.url, tokens.issue("alertmanager", Role.INGEST))

    def pass_on(alert):
        """The test's database is seen by this thread alone, so it hands over the request as it was sent."""
        server.post(alert)
        request = wait_for(lambda: on_call.service.requests and on_call.service.requests.pop())
        headers = {"Authorization": request.headers["Authorization"]}
        response = client.post("/api/v1/alertmanager", request.body, "application/json", headers=headers)
        assert response.json() == {"received": 1}

    pass_on(DISK)
    assert on_call.pages() == []
    alert = Alert.objects.get()
    assert (alert.summary, alert.severity, alert.runbook.slug) == ("DiskFull: 95% used", "critical", "disk")
    pass_on(DISK | {"endsAt": timezone.now().isoformat()})
    on_call.pages(1, 7)
    assert on_call.states() == {"external": "resolved"}


def test_a_received_alert_is_masked_and_ends_when_word_of_it_stops(on_call, viewer):
    labels = {"alertname": "<b>Odd\0", "token": "abc123", "items": "x"}
    alert = {"status": "firing", "labels": labels, "generatorURL": "javascript:alert(1)"}
    assert on_call.api("POST", "alertmanager", {"alerts": [alert]}, role="ingest").status_code == 200
    on_call.pages()
    page = viewer.get(f"/alerts/{on_call.alert('external').pk}/").text
    assert "&lt;b&gt;Odd" in page and "abc123" not in page and "javascript:" not in page
    on_call.pages(86_401, 7)
    assert on_call.states() == {"external": "resolved"}


@pytest.mark.parametrize(
    ("url", "kind", "address"),
    [
        ("https://user:s3cret@hooks.example.com/s3cret?s3cret", "webhook", "https://hooks.example.com"),
        ("pagerduty://s3cret", "pagerduty", "https://events.pagerduty.com"),
        ("smtps://u:s3cret@mail.example.com?to=a@example.com", "email", "smtps://mail.example.com"),
    ],
)
def test_the_scheme_picks_the_kind_and_credentials_are_write_only(api, admin, url, kind, address):
    made = api("POST", "channels", {"name": "c", "url": url}).json()
    assert (made["kind"], made["address"]) == (kind, address)
    assert api("PATCH", f"channels/{made['id']}", {"name": "d"}).json()["signing_secret"] is None
    pages = [admin.get(path).text for path in ("/channels/", f"/channels/{made['id']}/", "/audit/")]
    assert "s3cret" not in str([made, api("GET", "channels").json(), pages, vars(Channel.objects.get())])
