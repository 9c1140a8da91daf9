import pytest

from triage.access.models import AuditRecord, User


@pytest.fixture(autouse=True)
def quick_hashing(settings):
    settings.PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]


@pytest.fixture
def dana(db):
    return User.objects.create_user("dana", "dana@example.com", "correct horse", role="operator")


@pytest.fixture
def trail(db):
    """The audit trail so far, as (actor, verb, target)."""
    return lambda: list(AuditRecord.objects.order_by("pk").values_list("actor", "verb", "target"))
