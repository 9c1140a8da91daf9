"""One-time links. Like tokens, they are stored only as hashes."""

import secrets
from datetime import timedelta

from django.conf import settings
from django.urls import reverse
from django.utils import timezone

from triage.access.models import Link, User
from triage.access.tokens import digest
from triage.problems import Problem


def make(user: User | None, lasts: timedelta) -> str:
    secret = secrets.token_urlsafe(32)
    Link.objects.create(digest=digest(secret), user=user, expires_at=timezone.now() + lasts)
    return f"{settings.BASE_URL}{reverse('set-password' if user else 'setup', args=[secret])}"


def find(secret: str) -> Link:
    link = Link.objects.filter(digest=digest(secret), expires_at__gt=timezone.now()).first()
    if not link:
        raise dead()
    return link


def spend(link: Link) -> None:
    """Use up this link and all others for the same account. Of two racing requests, one is refused."""
    if not Link.objects.filter(pk=link.pk).delete()[0]:
        raise dead()
    Link.objects.filter(user=link.user).delete()


def dead() -> Problem:
    detail = "This link has been used or has expired. Log in, or ask an admin for a new link."
    return Problem(detail, code="link_expired", status=410)
