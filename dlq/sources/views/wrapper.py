"""The panel that suggests `body_field` for a source whose dead letters are wrappers, and accepting it."""

from typing import NamedTuple

from django import forms
from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.views.decorators.http import require_POST

from dlq import payloads
from dlq.conventions import wrapper_fields, wrappers
from dlq.entries import masking, revisions
from dlq.entries import queries as entry_queries
from dlq.entries.models import Entry, State
from dlq.sources import queries, services, settings
from dlq.sources.models import Source
from dlq.wire.message import FailureInfo, Message
from triage.access.roles import Role, actor_of, requires
from triage.access.scope import Scope
from triage.core import amounts
from triage.core.problems import Problem
from triage.ui import refusals

_SAMPLE = 10
_PREVIEW_CHARACTERS = 1_500
_LABELS = {"error": "Error", "stack": "Stack trace", "origin": "Origin", "time": "Time", "tries": "Tries"}


class Suggestion(NamedTuple):
    body_field: str
    entry_id: int
    mapping: list[tuple[str, str, str]]  # a meaning, the field that has it, and its masked value
    encoding: str
    preview: str
    problem: str


def panel(scope: Scope, source: Source) -> Suggestion | None:
    """Return the mapping for the newest open entry that is a wrapper and would not be unwrapped."""
    newest = (
        entry_queries.entries(scope).filter(source=source, state=State.OPEN).order_by("-failed_at", "-id")
    )
    entries = list(newest[:_SAMPLE])
    contents = revisions.load([(entry.pk, entry.revision) for entry in entries]) if entries else []
    options = source.readable_options
    for entry, (message, info) in zip(entries, contents, strict=False):
        try:
            if wrappers.unwrap(message, info, options):
                return None
        except wrappers.WrapperError:
            pass  # The suggestion may correct the option, or else shows the same problem.
        if field := wrappers.suggestion(message):
            return _suggestion(entry, message, info, options | {wrappers.BODY_FIELD.name: field})
    return None


def _suggestion(entry: Entry, message: Message, info: FailureInfo, options: dict[str, str]) -> Suggestion:
    masker, wrapper = masking.masker_of(entry), wrapper_fields.find(message)
    fields = wrapper.fields if wrapper else {}
    values = {
        "error": info.error.message if info.error else "",
        "origin": info.origin,
        "time": amounts.clock_time(info.failed_at, seconds=True, year=True) if info.failed_at else "",
        "tries": "" if info.deliveries is None else str(info.deliveries),
    }
    mapping = [
        (label, masker.text(fields[role].path), payloads.cut(masker.text(values.get(role, "")), 300))
        for role, label in _LABELS.items()
        if role in fields
    ]
    field = options[wrappers.BODY_FIELD.name]
    try:
        inner = wrappers.unwrap(message, info, options)
    except wrappers.WrapperError as error:
        return Suggestion(field, entry.pk, mapping, "", "", str(error))
    shown = payloads.view(inner.message if inner else message, masker, options)
    problem = "It is binary and cannot be masked, so it is not shown." if shown.hidden else ""
    preview = payloads.cut(shown.text, _PREVIEW_CHARACTERS) + "…" * (len(shown.text) > _PREVIEW_CHARACTERS)
    return Suggestion(field, entry.pk, mapping, inner.encoding if inner else "", preview, problem)


class _AcceptForm(forms.Form):
    body_field = forms.CharField(max_length=1_000)
    was = forms.CharField(required=False)


@requires(Role.ADMIN)
@require_POST
def accept(request: HttpRequest, name: str) -> HttpResponse:
    source, option = queries.named(actor_of(request).scope, name), wrappers.BODY_FIELD.name
    with refusals.on_next_page(request):
        given = refusals.cleaned(_AcceptForm(request.POST))
        if source.options.get(option, "").strip() not in (given["was"], given[option]):
            raise Problem("The body field was changed after this page was loaded, so it was left as it is.")
        changes = {"options": source.options | {option: given[option]}}
        services.save(
            actor_of(request), settings.parse(settings.settings_of(source, changes)), source, check=False
        )
        messages.success(request, f"Requeues now send the message in “{given[option]}”.")
    return redirect(f"/sources/{name}/")
