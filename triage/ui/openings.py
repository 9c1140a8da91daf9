"""Who opened a form, and on which page. Every form carries that, signed, beside its CSRF token.

The signature outlasts the login, so it tells whose text a form holds when the session is gone.
"""

import secrets
from datetime import timedelta
from typing import NamedTuple, cast
from urllib.parse import urlsplit

from django import template
from django.conf import settings
from django.core import signing
from django.http import HttpRequest
from django.template.defaulttags import CsrfTokenNode
from django.utils.html import format_html

from triage.core.base_path import unrooted

FIELD = "opened_by"
_SALT = "triage.ui.openings"
_VALID_FOR = timedelta(days=30)

register = template.Library()


class Opening(NamedTuple):
    user_id: int | None
    page: str
    nonce: str  # tells two showings of a page apart


def of_posted_form(request: HttpRequest) -> Opening | None:
    """Return the opening of the form that was posted, if it was opened by someone who was logged in."""
    if not _is_form(request):
        return None
    try:
        opening = Opening(*signing.loads(request.POST.get(FIELD, ""), salt=_SALT, max_age=_VALID_FOR))
    except signing.BadSignature:
        return None
    return opening if opening.user_id else None


def _is_form(request: HttpRequest) -> bool:
    """Say whether a page has posted a form. An upload is read only from a browser that has our cookie."""
    if request.method != "POST" or request.path.startswith("/api/"):
        return False
    if request.content_type == "multipart/form-data":
        return settings.CSRF_COOKIE_NAME in request.COOKIES
    return request.content_type == "application/x-www-form-urlencoded"


@register.simple_tag(takes_context=True)
def csrf_token(context: template.Context) -> str:
    """Write Django's CSRF field, and the opening. It replaces Django's tag, so that no form can lack either."""
    request = cast(template.RequestContext, context).request
    if "signed_opening" not in vars(request):  # A list has a form in each row.
        opening = Opening(request.user.pk, _page(request), secrets.token_urlsafe(8))
        vars(request)["signed_opening"] = signing.dumps(opening, salt=_SALT)
    return format_html(
        '{}<input type="hidden" name="{}" value="{}" data-csrf-cookie="{}">',
        CsrfTokenNode().render(context),
        FIELD,
        vars(request)["signed_opening"],
        settings.CSRF_COOKIE_NAME,
    )


def _page(request: HttpRequest) -> str:
    """Return a page that shows the form again. The address of a POST or of a fragment would not."""
    if earlier := of_posted_form(request):
        return earlier.page
    if "HX-Request" in request.headers and (around := request.headers.get("Referer", "")).startswith("http"):
        return unrooted(urlsplit(around)._replace(scheme="", netloc="", fragment="").geturl())
    return request.get_full_path()
