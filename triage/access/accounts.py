"""What can be done to a person's account."""

from datetime import timedelta
from typing import Any

from django.contrib.auth.hashers import UNUSABLE_PASSWORD_PREFIX
from django.contrib.sessions.models import Session
from django.core.exceptions import ValidationError
from django.db import transaction
from django.db.models import QuerySet
from django.shortcuts import get_object_or_404

from triage import sql
from triage.access import audit, links
from triage.access.models import User
from triage.access.roles import Actor, Role
from triage.problems import Problem, invalid

INVITATION_LASTS = timedelta(days=7)
RESET_LASTS = timedelta(hours=24)


def admins() -> QuerySet[User]:
    """The admins who can log in. One who is only invited may never come."""
    able = User.objects.filter(role=Role.ADMIN, is_active=True)
    return able.exclude(issuer="", password__startswith=UNUSABLE_PASSWORD_PREFIX)


def lock() -> None:
    """Changes to accounts take turns, or two admins could each demote the other."""
    sql.lock("accounts")


@transaction.atomic
def invite(user: User, actor: Actor) -> str:
    """Save a new account with no password, and return the link that sets one."""
    lock()
    user.set_unusable_password()
    try:
        user.full_clean()
    except ValidationError as error:
        raise invalid("username", error.messages[0]) from None
    user.save()
    audit.record(actor, "user.invite", f"user:{user.username}", role=user.role)
    return links.make(user, INVITATION_LASTS)


@transaction.atomic
def reset_link(user: User, actor: Actor) -> str:
    if user.issuer:
        raise Problem(f"{user.username} logs in by single sign-on, and has no password here.", status=409)
    audit.record(actor, "password.link", f"user:{user.username}")
    return links.make(user, RESET_LASTS)


@transaction.atomic
def set_password(user: User, password: str) -> None:
    """Also ends the person's other logins, which Django ties to the password's hash."""
    user.set_password(password)
    user.save(update_fields=["password"])
    user.links.all().delete()
    audit.record(user.actor, "password.change", f"user:{user.username}")


@transaction.atomic
def change(user_id: int, actor: Actor, **values: Any) -> User:
    lock()
    user = get_object_or_404(User, pk=user_id)
    changed = {name: value for name, value in values.items() if getattr(user, name) != value}
    if not changed:
        return user
    if user.issuer and "role" in changed:
        raise Problem(f"The role of {user.username} comes from their single sign-on groups.", status=409)
    if changed.keys() & {"role", "is_active"}:
        _keep_an_admin(user)
    before = {name: getattr(user, name) for name in changed}
    User.objects.filter(pk=user.pk).update(**changed)
    audit.record(actor, "user.change", f"user:{user.username}", before=before, after=changed)
    if changed.get("is_active") is False:
        shut_out(user)
    elif "email" in changed:
        user.links.all().delete()  # they went to the wrong address
    return user


@transaction.atomic
def remove(user_id: int, actor: Actor) -> User:
    lock()
    user = get_object_or_404(User, pk=user_id)
    _keep_an_admin(user)
    audit.record(actor, "user.remove", f"user:{user.username}", role=user.role)
    user.delete()
    return user


def _keep_an_admin(user: User) -> None:
    if list(admins()[:2]) == [user]:
        detail = f"{user.username} is the last admin. Make someone else an admin first."
        raise Problem(detail, code="last_admin", status=409)


def shut_out(user: User) -> None:
    """Otherwise old logins and links would work again on the day that the account is enabled."""
    user.links.all().delete()
    for session in Session.objects.iterator():
        if session.get_decoded().get("_auth_user_id") == str(user.pk):
            session.delete()
