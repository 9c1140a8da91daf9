"""The views that start and finish a single sign-on."""

from datetime import timedelta
from typing import Any
from urllib.parse import parse_qs, urlsplit

from django.conf import settings
from django.contrib import auth
from django.http import Http404, HttpRequest, HttpResponse
from django.utils import timezone
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from triage.access import oidc, oidc_groups
from triage.access.forms import LoginForm
from triage.access.models import User
from triage.access.roles import public
from triage.access.views.login import destination, enter, login_page, refused
from triage.core.problems import Problem

# Several tabs can be at the provider at once, so each login's state is kept with the page that it returns to.
_RETURNS = "pages_after_sso"
_MOST_TABS = 10


@public
@never_cache
@require_GET
def start(request: HttpRequest) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        raise Http404
    try:
        response = oidc.start(request)
    except Problem as problem:
        return login_page(request, LoginForm(), problem.detail, 503)
    [state] = parse_qs(urlsplit(response["Location"]).query)["state"]
    request.session[_RETURNS] = [[state, destination(request)], *request.session.get(_RETURNS, [])][
        :_MOST_TABS
    ]
    return response


@public
@never_cache
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        raise Http404
    to = dict(request.session.get(_RETURNS, [])).get(request.GET.get("state"), "/")
    try:
        claims = oidc.finish(request)
    except Problem as problem:
        return login_page(request, LoginForm(), problem.detail, 401, to)
    try:
        groups = oidc_groups.groups_of(claims)
    except oidc_groups.NotStated as cause:
        return _refuse(request, claims, to, str(cause), "Your role cannot be checked, and was not changed")
    user = oidc.account_for(claims, groups)
    if not user:
        auth.logout(request)  # a session that was theirs has just been deleted, and cannot be saved
        return _refuse(request, claims, to, oidc_groups.why_no_role(claims))
    if not user.is_active:
        return _refuse(request, claims, to, "this account is disabled")
    response = enter(request, user, "single sign-on", to)
    # A fixed time: a number of seconds would start again whenever the session is written to.
    request.session.set_expiry(timezone.now() + timedelta(seconds=settings.OIDC_SESSION_SECONDS))
    return response


def _refuse(
    request: HttpRequest,
    claims: dict[str, Any],
    to: str,
    reason: str,
    heading: str = "You have no access here",
) -> HttpResponse:
    known = User.objects.filter(issuer=claims["iss"], subject=claims["sub"]).first()
    refused(request, f"user:{known.username if known else oidc.name_of(claims)}", reason)
    return login_page(request, LoginForm(), f"{heading}: {reason}. Ask an admin.", 403, to)
