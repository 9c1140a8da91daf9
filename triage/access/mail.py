"""Sending one-time links by e-mail, when a server is configured."""

import structlog
from django.conf import settings
from django.core.mail import send_mail
from django.template.loader import render_to_string

from triage.access.models import User

log = structlog.get_logger()


def send_link(user: User, link: str) -> bool:
    """Say whether the mail server took it."""
    if not (settings.EMAIL_URL and user.email):
        return False
    invited = not user.has_usable_password()
    subject = "You are invited to DLQ Triage" if invited else "Choose a new DLQ Triage password"
    text = render_to_string("access/link.txt", {"person": user, "link": link, "invited": invited})
    try:
        send_mail(subject, text, None, [user.email])
    except OSError as error:  # SMTP's errors are among these
        log.warning("mail not sent", error=type(error).__name__)
        return False
    return True
