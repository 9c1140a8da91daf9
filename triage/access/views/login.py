"""Logging in and out."""

from django.conf import settings
from django.contrib import auth, messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.shortcuts import redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_http_methods, require_POST

from triage.access import accounts, audit, submissions, throttle
from triage.access.forms import LoginForm, posted
from triage.access.models import User
from triage.access.roles import Actor, Role, actor_of, login_expired, public
from triage.core.problems import Problem, respond
from triage.ui import drafts, links, openings

ANONYMOUS = Actor("anonymous", Role.INGEST)
TOO_MANY = "Too many tries. Wait 15 minutes, or ask an admin for a link that sets a new password."

form_page = require_http_methods(["GET", "HEAD", "POST"])


@public
@never_cache
@form_page
def login(request: HttpRequest) -> HttpResponse:
    if request.method == "GET" and request.user.is_authenticated and "next" in request.GET:
        return HttpResponseRedirect(destination(request))  # Another tab has logged in meanwhile.
    form = LoginForm(posted(request))
    if not form.is_valid():
        return login_page(request, form)
    username = form.cleaned_data["username"]
    tries = throttle.admit(throttle.login_limits(request, username))
    if not tries:
        return login_page(request, form, TOO_MANY, 429)
    user = auth.authenticate(request, **form.cleaned_data)
    if not user:
        # An unknown name is left out of the trail: it is often a password typed into the wrong box.
        known = User.objects.filter(username__iexact=username).first()
        refused(request, f"user:{known.username}" if known else "unknown user", "wrong name or password")
        return login_page(request, form, "The username or password is wrong.")
    throttle.forgive(tries)
    return enter(request, user, "password", destination(request))


def login_page(
    request: HttpRequest, form: LoginForm, error: str = "", status: int = 200, to: str = ""
) -> HttpResponse:
    context = {
        "form": form,
        "error": error,
        "next": to or destination(request),
        "sso": bool(settings.OIDC_ISSUER),
        "needs_setup": not accounts.admins().exists(),
    }
    return render(request, "access/login.html", context, status=status)


def enter(request: HttpRequest, user: User, method: str, to: str = "/") -> HttpResponse:
    if not user.actor.has_somewhere(Role.VIEWER):
        refused(request, f"user:{user.username}", "no role")
        return login_page(
            request, LoginForm(), "You have no role here. Ask an admin to add you to a team.", 403, to
        )
    auth.login(request, user)
    audit.record(
        user.actor, "login", f"user:{user.username}", method=method, address=throttle.address(request)
    )
    response = HttpResponseRedirect(to)
    throttle.remember_browser(request, response, user.username)
    return response


def refused(request: HttpRequest, target: str, reason: str) -> None:
    audit.record(ANONYMOUS, "login.refused", target, reason, address=throttle.address(request))


def destination(request: HttpRequest) -> str:
    """Return the page to go to after logging in: the one that was asked for, if it is ours."""
    return links.next_page(request) or "/"


@public
@require_POST
def logout(request: HttpRequest) -> HttpResponse:
    if request.user.is_authenticated:
        actor = actor_of(request)
        audit.record(actor, "logout", f"user:{actor.name}")
    auth.logout(request)
    return redirect("login")


def csrf_failure(request: HttpRequest, reason: str = "") -> HttpResponse:
    """Refuse a form. If it only predates the last login, which renews the token, lead back to it."""
    if not reason.startswith(("Origin", "Referer")) and (response := _back_to_old_form(request)):
        return submissions.refused(response)
    detail = (
        "This form is out of date or came from another site, so nothing was done. Reload its page and try "
        "again. If it keeps happening, check that TRIAGE_BASE_URL is the address in your browser."
    )
    return respond(request, Problem(detail, code="csrf", status=403))


def _back_to_old_form(request: HttpRequest) -> HttpResponse | None:
    if "HX-Request" in request.headers:
        return None if request.user.is_authenticated else respond(request, login_expired())
    if opening := openings.of_posted_form(request):
        return drafts.return_to_form(request, opening)
    if request.path == settings.LOGIN_URL and request.user.is_authenticated:
        messages.info(
            request, f"You are logged in as {request.user.get_username()} already, from another tab."
        )
        return HttpResponseRedirect(destination(request))
    return None
