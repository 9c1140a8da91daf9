"""The two ends of a single sign-on."""

from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_GET

from triage.access import oidc
from triage.access.forms import LoginForm
from triage.access.roles import public
from triage.access.views.login import destination, enter, login_page, refused
from triage.problems import Problem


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
    request.session["after_sso"] = destination(request)
    return response


@public
@never_cache
@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    if not settings.OIDC_ISSUER:
        raise Http404
    try:
        claims = oidc.finish(request)
    except Problem as problem:
        return login_page(request, LoginForm(), problem.detail, 401)
    user = oidc.account_for(claims)
    if not (user and user.is_active):
        reason = "account disabled" if user else "in no group that has a role"
        refused(request, f"user:{user.username if user else oidc.name_of(claims)}", reason)
        return login_page(request, LoginForm(), f"You have no access here ({reason}). Ask an admin.", 403)
    response = enter(request, user, "single sign-on", request.session.pop("after_sso", "/"))
    request.session.set_expiry(settings.OIDC_SESSION_SECONDS)
    return response
