"""Sending one-time links by e-mail, when a server is configured."""

from urllib.parse import urlsplit

import structlog
from django.conf import settings
from django.core.mail import get_connection, send_mail
from django.core.mail.backends.base import BaseEmailBackend
from django.template.loader import render_to_string

from triage.access.models import User

log = structlog.get_logger()

# A scheme means the same in `EMAIL_URL` and in a channel's URL.
PORTS = {"smtp": 25, "smtp+tls": 587, "smtps": 465, "smtp+ssl": 465}
TLS_FROM_THE_START = ("smtps", "smtp+ssl")


def send_link(user: User, link: str) -> bool:
    """Say whether the mail server took it."""
    if not (settings.EMAIL_URL and user.email):
        return False
    invited = not user.has_usable_password()
    subject = "You are invited to DLQ Triage" if invited else "Choose a new DLQ Triage password"
    text = render_to_string("access/link.txt", {"person": user, "link": link, "invited": invited})
    try:
        send_mail(subject, text, None, [user.email], connection=_connection())
    except (OSError, ValueError) as error:  # SMTP's errors, and a sender or password that it cannot carry
        log.warning("mail not sent", error=type(error).__name__)
        return False
    return True


def _connection() -> BaseEmailBackend:
    """Left to themselves, the settings take `smtps` for STARTTLS, and try that on port 25."""
    scheme = urlsplit(settings.EMAIL_URL).scheme
    port = settings.EMAIL_PORT or PORTS.get(scheme)
    tls = {"use_ssl": True, "use_tls": False} if scheme in TLS_FROM_THE_START else {}
    connection: BaseEmailBackend = get_connection(None, False, port=port, **tls)
    return connection
