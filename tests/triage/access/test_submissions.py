"""A reload or a double tap carries a form out once."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from datetime import timedelta

import pytest
from django.db import connection
from django.db.models import F
from django.test import Client

from tests.servers.forms import form_in
from tests.servers.people import logged_in
from triage.access import jobs
from triage.access.models import AuditRecord, Link, Submission, Token, User
from triage.alerts.models import Silence
from triage.errors.models import Service

FORMS = {
    "token": ("/tokens/", "name", {"name": "ci"}),
    "invitation": ("/users/", "username", {"username": "sam"}),
    "password link": ("/users/{user}/", "/link/", {}),
    "silence": ("/silences/", "reason", {"reason": "deploying"}),
    "channel": ("/channels/new/", "url", {"name": "pager", "url": "http://127.0.0.1:1/"}),
    "rule": ("/rules/new/", "condition", {"name": "deep"}),
    "ingest key": ("/services/{service}/", "/rotate/", {}),
}


def token_in(response):
    return re.search(r"dlqt_[\w-]{43}", response.text)[0]


@pytest.mark.parametrize("name", FORMS)
def test_a_form_sent_again_is_answered_as_before_and_does_nothing(admin, dana, name):
    path, having, typed = FORMS[name]
    service = Service.objects.create(name="billing")
    form = form_in(admin.get(path.format(user=dana.pk, service=service.pk)), having)
    first, second = form.send(**typed), form.send(**typed)
    assert (first.status_code, first.text) == (second.status_code, second.text)
    assert AuditRecord.objects.count() == 1


def test_any_form_is_safe_from_a_double_tap_and_can_be_pressed_again_later(admin):
    form = form_in(admin.get("/switch/"), "reason")
    form.send(on="")
    Submission.objects.update(at=F("at") + timedelta(hours=1))  # however slow this machine is
    form.send(on="")
    assert AuditRecord.objects.count() == 1
    Submission.objects.update(at=F("at") - timedelta(hours=2))
    form.send(on="")
    assert AuditRecord.objects.count() == 2


def test_a_later_reload_shows_no_secret_and_the_database_never_held_it(admin):
    form = form_in(admin.get("/tokens/"), "name")
    secret = token_in(form.send(name="ci"))
    assert secret not in Submission.objects.get().answer
    Submission.objects.update(at=F("at") - timedelta(minutes=2))
    assert secret not in form.send(name="ci").text
    jobs.forget_expired()
    assert "Already done" in form.send(name="ci").text
    assert (Token.objects.count(), Submission.objects.get().answer) == (1, "")


def test_the_answer_is_not_replayed_after_logging_out(admin):
    form = form_in(admin.get("/tokens/"), "name")
    form.send(name="ci")
    admin.post("/logout/")
    assert form.send(name="ci").url.startswith("/login/")


def test_other_values_or_a_fresh_form_are_a_new_submission(admin):
    form = form_in(admin.get("/silences/"), "reason")
    for reason in ("deploying", "still deploying"):
        form.send(reason=reason)
    form_in(admin.get("/silences/"), "reason").send(reason="deploying")
    assert Silence.objects.count() == 3


def test_a_refused_form_can_be_sent_again(admin):
    form = form_in(admin.get("/silences/"), "reason")
    assert form.send(reason="deploying", service="billing").status_code == 200
    Service.objects.create(name="billing")
    assert form.send(reason="deploying", service="billing").status_code == 302


def test_a_double_tap_on_a_refused_button_repeats_the_refusal_and_claims_nothing(admin):
    form = form_in(admin.get(f"/users/{User.objects.get().pk}/"), "/link/")
    form.action = form.action.replace("/link/", "/remove/")
    form.send()
    page = admin.get(form.send().url).text
    assert page.count('class="notice danger"') == 1 and "carried out" not in page
    assert User.objects.exists() and not Submission.objects.exists()


def test_a_message_that_the_answer_to_a_form_has_shown_is_not_shown_again(admin):
    token = form_in(admin.get("/tokens/"), "name")
    refused = form_in(admin.get(f"/users/{User.objects.get().pk}/"), "/link/")
    refused.action = refused.action.replace("/link/", "/remove/")
    refused.send()
    assert 'class="notice danger"' in token.send(name="ci").text
    assert 'class="notice danger"' not in admin.get("/tokens/").text


def test_asking_twice_for_a_reset_leaves_the_mailed_link_working(client, dana, settings):
    settings.EMAIL_URL = "memorymail://"
    form = form_in(client.get("/password/forgot/"), "email")
    form.send(email=dana.email)
    link = Link.objects.get()
    form.send(email=dana.email)
    assert Link.objects.get() == link


def test_taps_that_arrive_together_make_one_token_and_all_show_it(transactional_db):
    admin = logged_in("admin", "admin")
    values = form_in(admin.get("/tokens/"), "name").values | {"name": "ci"}
    together = threading.Barrier(4)

    def tap(_):
        browser = Client()
        browser.cookies = deepcopy(admin.cookies)
        together.wait()
        try:
            return token_in(browser.post("/tokens/", values))
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        assert len(set(pool.map(tap, range(4)))) == Token.objects.count() == 1
