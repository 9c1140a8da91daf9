"""E-mail, for alerts and for links, against a server on loopback."""

import base64
import email
import email.policy
import socketserver
import ssl
import threading
from contextlib import suppress

import environ
import pytest

from triage.access import mail
from triage.access.models import User
from triage.alerts.models import Channel, Notification
from triage.errors.models import Group


class Smtp(socketserver.StreamRequestHandler):
    """It takes a login only under TLS, and knows no address at gone.example.com."""

    def handle(self):
        with suppress(OSError):  # a client that does not trust it hangs up
            self.converse()
        self.request.close()

    def secure(self):
        self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        self.setup()

    def converse(self):
        if self.server.implicit:
            self.secure()
        self.say("220 ready")
        while not (line := self.rfile.readline()).upper().startswith(b"QUIT") and line:
            secure = isinstance(self.request, ssl.SSLSocket)
            match line.split()[0].upper():
                case b"EHLO":
                    self.say("250-hello\r\n250 " + ("AUTH PLAIN" if secure else "STARTTLS"))
                case b"STARTTLS":
                    self.say("220 go on")
                    self.secure()
                case b"AUTH":
                    self.server.login = base64.b64decode(line.split()[2])
                    self.say("235 welcome")
                case b"DATA":
                    self.say("354 go on")
                    self.server.letter = b"".join(iter(self.rfile.readline, b".\r\n"))
                    self.say(self.server.verdict)
                case _:
                    self.say("550 who?" if b"@gone." in line else "250 ok")
        self.say(self.server.farewell)

    def say(self, words):
        self.wfile.write(f"{words}\r\n".encode())


@pytest.fixture
def smtp(certificates):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Smtp) as server:
        server.address = f"127.0.0.1:{server.server_address[1]}"
        server.implicit, server.verdict, server.farewell, server.login = False, "250 ok", "221 bye", None
        server.daemon_threads = True  # a client that failed may never hang up
        server.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        server.tls.load_cert_chain(certificates.server, certificates.server_key)
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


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


@pytest.fixture
def trusted(certificates, monkeypatch):
    monkeypatch.setenv("SSL_CERT_FILE", str(certificates.ca))


def try_out(on_call, url):
    channel = on_call.create("channels", name="mail", url=f"{url}?to=a@example.com")
    return on_call.api("POST", f"channels/{channel['id']}/test").json()["problem"]


@pytest.mark.parametrize("scheme", ["smtp+tls", "smtps", "smtp+ssl"])
def test_a_channel_logs_in_under_tls(unheard, smtp, trusted, scheme):
    smtp.implicit = scheme != "smtp+tls"
    assert try_out(unheard, f"{scheme}://ann:p%40ss@{smtp.address}") == ""
    assert smtp.login == b"\0ann\0p@ss" and smtp.letter


@pytest.mark.parametrize("scheme", ["smtp+tls", "smtps"])
def test_the_password_goes_to_no_server_that_is_not_trusted(unheard, smtp, scheme):
    smtp.implicit = scheme == "smtps"
    assert "certificate is not trusted" in try_out(unheard, f"{scheme}://ann:pass@{smtp.address}")
    assert smtp.login is None


def test_a_mail_that_was_taken_is_delivered_however_the_server_takes_its_leave(unheard, smtp):
    smtp.farewell = "421 closing"
    assert try_out(unheard, f"smtp://{smtp.address}") == ""


def test_a_mail_is_tried_again_under_one_id_until_it_is_refused_for_good(unheard, smtp):
    url = f"smtp://{smtp.address}?to=a@example.com&from=b@example.org"
    channel = unheard.create("channels", name="mail", url=url)
    unheard.push()
    tries = []
    for smtp.verdict in ("451 later", "554 spam"):
        unheard.api("PATCH", f"channels/{channel['id']}", {})
        unheard.round()
        tries.append((Notification.objects.get().state, email.message_from_bytes(smtp.letter)["Message-ID"]))
    message_id = tries[0][1]
    assert tries == [("pending", message_id), ("failed", message_id)] and message_id.endswith("@example.org>")


@pytest.mark.parametrize(("login", "secret"), [("", "pass"), ("ann:p%C3%A4ss@", "")])
def test_a_login_that_could_never_be_sent_is_refused(api, smtp, login, secret):
    url = f"smtp+tls://{login}{smtp.address}?to=a@example.com"
    assert "password" in api("POST", "channels", {"name": "c", "url": url, "secret": secret}).json()["detail"]


@pytest.fixture
def send_link(settings):
    def send(url):
        settings.EMAIL_URL = url
        for name, value in environ.Env.email_url_config(url).items():
            setattr(settings, name, value)
        return mail.send_link(User(username="sam", email="sam@example.com"), "https://example.com/link")

    return send


@pytest.mark.parametrize("scheme", ["smtp+tls", "smtps", "smtp+ssl"])
def test_a_scheme_means_for_links_what_it_does_for_channels(send_link, smtp, trusted, scheme):
    smtp.implicit = scheme != "smtp+tls"
    assert send_link(f"{scheme}://ann:p%40ss@{smtp.address}")
    assert smtp.login == b"\0ann\0p@ss" and b"example.com/link" in smtp.letter


def test_links_go_to_the_schemes_port_when_none_is_given(settings):
    settings.EMAIL_URL, settings.EMAIL_PORT = "smtp+tls://mail.example.com", None
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    assert mail._connection().port == 587  # nothing is opened


def test_a_link_that_cannot_be_mailed_is_no_crash(send_link, smtp, trusted):
    assert not send_link(f"smtp+tls://ann:p%C3%A4ss@{smtp.address}")
