"""Carrying a form out once, even if a reload or a double tap sends it again.

Every form is safe from a double tap. One that must never be repeated, even by a later reload, adds
`{% submission_key %}`. A form counts as carried out when its view redirects without adding an error message,
or returns `completed(response)`. A refused form can be sent again.
"""

import base64
import json
import time
from collections.abc import Callable
from datetime import timedelta
from typing import cast

from cryptography.fernet import Fernet
from django.conf import settings
from django.contrib import messages
from django.contrib.messages.storage.base import BaseStorage
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import render
from django.utils import timezone
from django.utils.crypto import salted_hmac

from triage.access.models import Submission
from triage.core.problems import DATABASE_DOWN, Problem, respond
from triage.ui import openings

FIELD = "submission_key"
DOUBLE_TAP = timedelta(seconds=5)
# After a double tap the browser shows only the second answer, which must therefore hold the new secret too.
REPLAY_FOR = timedelta(minutes=1)
REPEATED = "This form was sent more than once, and was carried out only the first time."
UNFINISHED = (
    "This form was sent before, and is still being carried out or was cut short. "
    "Check whether it took effect. If it did not, open the form again."
)
_UNANSWERED = "unanswered"
_WAIT_FOR_ANSWER = timedelta(seconds=30)


def completed(response: HttpResponse) -> HttpResponse:
    """Mark a page that answers a successful form without a redirect, such as one that shows a new token."""
    vars(response)["completed"] = True
    return response


def refused(response: HttpResponse) -> HttpResponse:
    """Mark a redirect that answers a form which was not carried out."""
    vars(response)["refused"] = True
    return response


class SubmitOnce:
    def __init__(self, get_response: Callable[[HttpRequest], HttpResponse]) -> None:
        self.get_response = get_response

    def __call__(self, request: HttpRequest) -> HttpResponse:
        # Only a browser has this cookie. Reading a script's request as a form could consume its body.
        from_page = settings.CSRF_COOKIE_NAME in request.COOKIES
        keyed = from_page and request.method == "POST" and request.POST.get(FIELD)
        if not keyed and ("HX-Request" in request.headers or not openings.of_posted_form(request)):
            return self.get_response(request)
        try:
            if not keyed:
                _forget_unless_double_tap(request)
            return self._once(request)
        except DATABASE_DOWN as error:
            return respond(request, error)

    def _once(self, request: HttpRequest) -> HttpResponse:
        digest = _derived(request, "digest").hex()
        cipher = Fernet(base64.urlsafe_b64encode(_derived(request, "answer")))
        if earlier := _claim(digest):
            return _repeat(request, earlier, cipher)
        claim = Submission.objects.filter(digest=digest)
        errors_before = _count_errors(request)
        response = self.get_response(request)
        if _carried_out(response) and _count_errors(request) == errors_before:
            answer = json.dumps([response.status_code, dict(response.headers), response.text])
            claim.update(answer=cipher.encrypt(answer.encode()).decode(), at=timezone.now())
        else:
            claim.delete()
        return response


def forget_old() -> None:
    """Drop answers that can no longer be replayed, and submissions that are older than any login."""
    now = timezone.now()
    Submission.objects.filter(at__lt=now - timedelta(seconds=settings.SESSION_COOKIE_AGE)).delete()
    Submission.objects.filter(at__lt=now - REPLAY_FOR).exclude(answer__in=["", _UNANSWERED]).update(answer="")


def _derived(request: HttpRequest, purpose: str) -> bytes:
    """Derive a key from the user, path and values, so that a form filled in differently is a new submission."""
    # Each login renews the CSRF token, and forms.js puts the new one into old forms.
    values = sorted(pair for pair in request.POST.lists() if pair[0] != "csrfmiddlewaretoken")
    submission = json.dumps([request.user.pk, request.path, values])
    return salted_hmac(f"triage.submissions.{purpose}", submission, algorithm="sha256").digest()


def _forget_unless_double_tap(request: HttpRequest) -> None:
    """Let a form without a key be sent again: pressing Stop on an old page must stop again."""
    now = timezone.now()
    earlier = Submission.objects.filter(digest=_derived(request, "digest").hex(), at__lt=now - DOUBLE_TAP)
    earlier.exclude(answer=_UNANSWERED, at__gt=now - _WAIT_FOR_ANSWER).delete()


def _claim(digest: str) -> Submission | None:
    """Record that this request carries the form out, or else wait for the one that does and return its record.

    It is a row, since a transaction would keep the view's locks while it sends mail, and a session's lock is
    lost behind a pooler.
    """
    while True:
        found, is_ours = Submission.objects.get_or_create(digest=digest, defaults={"answer": _UNANSWERED})
        if is_ours:
            return None
        if found.answer != _UNANSWERED or timezone.now() - found.at > _WAIT_FOR_ANSWER:
            return found
        time.sleep(0.05)


def _count_errors(request: HttpRequest) -> int:
    """Count the error messages that this request has, without marking them as shown."""
    storage = cast(BaseStorage, messages.get_messages(request))
    shown = storage.used
    count = sum(message.level == messages.ERROR for message in storage)
    storage.used = shown
    return count


def _carried_out(response: HttpResponse) -> bool:
    if response.status_code == 302 and "refused" not in vars(response):
        return not response["Location"].startswith(str(settings.LOGIN_URL))
    return "completed" in vars(response)


def _repeat(request: HttpRequest, earlier: Submission, cipher: Fernet) -> HttpResponse:
    if earlier.answer == _UNANSWERED:
        return respond(request, Problem(UNFINISHED, code="unfinished", status=409))
    if earlier.answer and timezone.now() - earlier.at < REPLAY_FOR:
        status, headers, text = json.loads(cipher.decrypt(earlier.answer))
        if status == 302:
            messages.info(request, REPEATED)
            return HttpResponseRedirect(headers["Location"])
        return HttpResponse(text, status=status, headers=headers)
    return render(request, "access/repeated.html", {"earlier": earlier}, status=409)
