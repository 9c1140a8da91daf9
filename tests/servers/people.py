"""Logged-in people of each role, and a client for the API."""

import json as jsonlib

import pytest
from django.test import Client

from triage.access import tokens
from triage.access.models import User
from triage.access.roles import Role


def logged_in(username, role):
    """A test client, with its account as `.user`."""
    client = Client()
    client.user = User.objects.create(username=username, role=role)
    client.force_login(client.user)
    return client


@pytest.fixture
def viewer(db):
    return logged_in("viewer", Role.VIEWER)


@pytest.fixture
def operator(db):
    return logged_in("operator", Role.OPERATOR)


@pytest.fixture
def admin(db):
    return logged_in("admin", Role.ADMIN)


@pytest.fixture
def api(db):
    """`api("POST", "entries", {...})`, as the actor `token:ROLE`. `role=None` sends no token.

    Other arguments go to the test client, such as `data`, `content_type`, `headers` and `query_params`.
    """
    client, secrets = Client(), {}

    def call(method, path, json=None, role="admin", **kwargs):
        if role and role not in secrets:
            secrets[role] = tokens.issue(str(role), Role(role))
        headers = {"Authorization": f"Bearer {secrets[role]}"} if role else {}
        headers |= kwargs.pop("headers", {})
        if json is not None:
            kwargs["data"] = jsonlib.dumps(json)
        if method.upper() not in ("GET", "HEAD"):
            kwargs.setdefault("content_type", "application/json")
            kwargs.setdefault("data", "")
        return getattr(client, method.lower())(f"/api/v1/{path.lstrip('/')}", headers=headers, **kwargs)

    return call
