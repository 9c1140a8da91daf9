import csv
import io
import json
from datetime import timedelta

import pytest
from django.contrib.sessions.models import Session
from django.db import IntegrityError, transaction
from django.utils import timezone

from triage.access import audit, jobs, trail
from triage.access.models import AuditRecord
from triage.access.roles import Actor, Role

pytestmark = pytest.mark.django_db
SAM = Actor("sam", Role.OPERATOR)


def aged(days):
    return AuditRecord.objects.create(
        at=timezone.now() - timedelta(days=days), actor="old", verb="v", target=days
    )


def targets(response):
    return [record.target for record in response.context["page"].items]


def download(client, url):
    return b"".join(client.get(url).streaming_content).decode("utf-8-sig")


def test_the_database_refuses_edits_and_early_deletions():
    young, old = aged(89), aged(91)
    for change in (young.delete, young.save, old.save):
        with pytest.raises(IntegrityError, match="cannot be edited"), transaction.atomic():
            change()
    old.delete()
    assert AuditRecord.objects.get().target == "89"


@pytest.mark.parametrize(("days", "left"), [(365, {"89", "91"}), (1, {"89"})])
def test_retention_keeps_ninety_days_at_least(settings, days, left):
    settings.AUDIT_DAYS = days
    for age in (89, 91, 366):
        aged(age)
    assert jobs.forget_expired() is False
    assert set(AuditRecord.objects.values_list("target", flat=True)) == left


def test_retention_clears_only_expired_sessions(viewer, operator):
    Session.objects.filter(pk=viewer.session.session_key).update(expire_date=timezone.now())
    jobs.forget_expired()
    assert Session.objects.get().pk == operator.session.session_key


def test_search_by_words_actor_verb_and_day(admin):
    audit.record(SAM, "entries.skip", "a", "old <b>garbage</b>", source="orders")
    audit.record(SAM, "login", "b")
    day = aged(3).at.date()
    assert targets(admin.get("/audit/?q=GARBAGE+orders")) == ["a"]
    assert targets(admin.get("/audit/?actor=sam")) == ["b", "a"]
    assert targets(admin.get("/audit/?verb=entries")) == ["a"]
    assert targets(admin.get(f"/audit/?since={day}&until={day}")) == ["3"]
    assert "Enter a valid date" in admin.get("/audit/?since=yesterday").text
    assert "<b>garbage" not in admin.get("/audit/").text


def test_pages_do_not_shift_when_records_arrive(admin):
    AuditRecord.objects.bulk_create(AuditRecord(actor="sam", verb="v", target=n) for n in range(102))
    cursor = admin.get("/audit/").context["page"].next
    audit.record(SAM, "v", "late")
    assert targets(admin.get(f"/audit/?cursor={cursor}")) == ["1", "0"]


def test_exports_hold_every_match_and_cells_stay_text(admin, monkeypatch):
    monkeypatch.setattr(trail, "BATCH", 2)
    reasons = ["=1+1", "+1", "-1", "@x", "\t=1", "007", 'é, "said"\nso']
    for reason in reversed(reasons):
        audit.record(SAM, "entries.skip", "a", reason, count=2)
    rows = list(csv.DictReader(io.StringIO(download(admin, "/audit/export.csv?actor=sam"))))
    assert [row["reason"] for row in rows] == [f"'{reason}" for reason in reasons[:-1]] + reasons[-1:]
    lines = [json.loads(line) for line in download(admin, "/audit/export.jsonl?actor=sam").splitlines()]
    assert [(line["reason"], line["details"]) for line in lines] == [(text, {"count": 2}) for text in reasons]
    assert AuditRecord.objects.filter(verb="audit.export", actor="admin").count() == 2
