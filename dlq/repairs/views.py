"""The page of saved repairs."""

from typing import Any

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse, QueryDict
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from dlq.repairs import queries, services
from triage.access import queries as access_queries
from triage.access.roles import Actor, Role, actor_of, requires
from triage.core import validation
from triage.ui import refusals, stale_forms


class RepairForm(forms.Form):
    name = forms.CharField(
        max_length=100,
        help_text="Such as amount-in-cents. A runbook offers it with [Repair](triage:repair:NAME).",
    )
    description = forms.CharField(label="What it repairs", required=False)
    jq = forms.CharField(
        label="jq program", widget=forms.Textarea({"rows": 4, "spellcheck": "false", "class": "mono"})
    )
    whole_message = forms.BooleanField(
        label="Run it on .body, .headers and .key, so that it can set all three", required=False
    )
    team = forms.ChoiceField(label="Owner", required=False)

    def __init__(self, data: QueryDict | None, actor: Actor, initial: dict[str, Any]) -> None:
        super().__init__(data, initial=initial)
        names = (
            access_queries.teams(actor.scope_as(Role.OPERATOR)).order_by("name").values_list("name", "name")
        )
        everyone = [("", "The installation: everyone may use it")] if actor.has(Role.OPERATOR) else []
        self.fields["team"] = forms.ChoiceField(label="Owner", required=False, choices=[*everyone, *names])


@requires(Role.VIEWER)
def repair_list(request: HttpRequest) -> HttpResponse:
    """List the repairs, with a form to add one. The preview of an edit posts its program here, to fill that in."""
    actor = actor_of(request)
    edit = stale_forms.Edit(request, lambda: _stored(request), key=("name",))
    saving = "name" in request.POST
    initial = _stored(request) | {
        name: request.POST[name] for name in ("jq", "whole_message") if name in request.POST
    }
    form = RepairForm(edit.data if saving else None, actor, initial)
    edit.labels = stale_forms.labels_of(form)
    if form.is_valid():
        with refusals.on_form(form), edit.saving(services.lock):
            saved = services.save(actor, validation.parse(services.RepairSettings, form.cleaned_data))
            messages.success(request, f"Saved {saved.name}. The preview of a requeue now offers it.")
            return redirect("/repairs/")
    rows = [(each, actor.has_in(Role.OPERATOR, each.team_id)) for each in queries.repairs(actor.scope)]
    context = {"rows": rows, "form": form, "edit": edit, "may_add": actor.has_somewhere(Role.OPERATOR)}
    return render(request, "dlq/repairs.html", context)


def _stored(request: HttpRequest) -> dict[str, Any]:
    found = queries.named(actor_of(request).scope, request.POST.get("name") or request.GET.get("edit", ""))
    return services.settings_of(found) if found else {}


@requires(Role.OPERATOR)
@require_POST
def delete(request: HttpRequest, repair_id: int) -> HttpResponse:
    actor = actor_of(request)
    services.delete(actor, get_object_or_404(queries.repairs(actor.scope), pk=repair_id))
    return redirect("/repairs/")
