"""The pages where admins manage people."""

from django.conf import settings
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_POST

from triage import refusals
from triage.access import accounts, mail
from triage.access.forms import EditAccountForm, InviteForm, posted
from triage.access.models import Token, User
from triage.access.roles import Role, actor_of, requires
from triage.access.views.login import form_page


@requires(Role.ADMIN)
@never_cache
@form_page
def index(request: HttpRequest) -> HttpResponse:
    form = InviteForm(posted(request))
    if form.is_valid():
        user = User(**form.cleaned_data)
        with refusals.on_form(form):
            return _hand_over(request, user, accounts.invite(user, actor_of(request)))
    people = User.objects.order_by("-is_active", "username")
    return render(request, "access/users.html", {"form": form, "people": people, "sso": settings.OIDC_ISSUER})


@requires(Role.ADMIN)
@form_page
def edit(request: HttpRequest, user_id: int) -> HttpResponse:
    user = get_object_or_404(User, pk=user_id)
    initial = {"email": user.email, "role": user.role, "is_active": user.is_active}
    form = EditAccountForm(posted(request), initial=initial)
    if user.issuer:
        del form.fields["role"], form.fields["email"]  # the provider sets these
    if form.is_valid():
        with refusals.on_form(form):
            accounts.change(user.pk, actor_of(request), **form.cleaned_data)
            messages.success(request, f"Saved {user.username}.")
            return redirect("users" if user != request.user else "account")
    live = [token for token in Token.objects.filter(created_by=user.username) if token.state == "active"]
    return render(request, "access/user.html", {"form": form, "person": user, "tokens": live})


@requires(Role.ADMIN)
@never_cache
@require_POST
def link(request: HttpRequest, user_id: int) -> HttpResponse:
    user = get_object_or_404(User, pk=user_id, is_active=True)
    return _hand_over(request, user, accounts.reset_link(user, actor_of(request)))


def _hand_over(request: HttpRequest, user: User, link: str) -> HttpResponse:
    """The link is shown even when it was mailed, since mail can be slow at the worst time."""
    mailed = mail.send_link(user, link)
    context = {
        "person": user,
        "link": link,
        "mailed": mailed,
        "tried": bool(settings.EMAIL_URL and user.email),
    }
    return render(request, "access/link.html", context)


@requires(Role.ADMIN)
@require_POST
def remove(request: HttpRequest, user_id: int) -> HttpResponse:
    with refusals.on_next_page(request):
        user = accounts.remove(user_id, actor_of(request))
        messages.success(request, f"Removed {user.username}. What they did stays in the audit trail.")
        return redirect("users")
    return redirect("user", user_id)
