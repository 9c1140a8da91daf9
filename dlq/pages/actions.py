"""Following actions, and steering them."""

from collections.abc import Sequence
from dataclasses import dataclass

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST
from django_htmx.http import HttpResponseClientRefresh

from dlq.actions import control, progress
from dlq.actions.request import ActionRequest
from dlq.actions.start import start
from dlq.filters import Filter
from dlq.models import Action, Kind, State
from dlq.requeue import waves
from triage import refusals
from triage.access.roles import Role, actor_of, requires
from triage.paging import Page, newest_first
from triage.problems import Problem, invalid

PAGE_SIZE = 50
MOST_UNFINISHED = 3
MOST_HELD = 20
MOST_WAVES = 30
MEANINGS = {
    "confirmed": "the consumer sent a receipt",
    "done": "carried out",
    "sent": "taken, and not back so far",
    "sending": "in flight",
    "unknown": "may or may not have arrived",
    "bounced": "failed again",
    "refused": "not delivered",
    "left_out": "changed after the preview",
    "cancelled": "not touched",
    "waiting": "safe here",
}
_TABS: dict[str, tuple[str, dict[str, bool | None]]] = {
    "people": ("By people", {"automatic": False}),
    "unfinished": ("Unfinished", {"finished_at": None}),
    "automatic": ("Automatic", {"automatic": True}),
}
_CONTROLS = {"pause": control.pause, "resume": control.resume, "cancel": control.cancel}


@dataclass
class ActionRow:
    action: Action
    counts: dict[str, int]

    @property
    def parts(self) -> list[tuple[str, int, str]]:
        """Each outcome that occurs, with its count and meaning."""
        return [(name, self.counts[name], words) for name, words in MEANINGS.items() if self.counts[name]]

    @property
    def bar(self) -> list[tuple[str, str, str]]:
        """Each outcome's start and width, in percent. Five bounces among ten thousand must still show."""
        widths = {name: max(count / self.action.total, 0.01) for name, count, _ in self.parts}
        scale, x, bar = 100 / (sum(widths.values()) or 1), 0.0, []
        for name, width in widths.items():
            bar.append((name, f"{x:.2f}", f"{width * scale:.2f}"))
            x += width * scale
        return bar


def _rows(actions: Sequence[Action]) -> list[ActionRow]:
    counts = progress.counts_of(actions)
    return [ActionRow(action, counts[action.pk]) for action in actions]


def unfinished() -> list[ActionRow]:
    actions = Action.objects.filter(finished_at=None, automatic=False).order_by("-pk")
    return _rows(list(actions[:MOST_UNFINISHED]))


@requires(Role.VIEWER)
def action_list(request: HttpRequest) -> HttpResponse:
    tab = request.GET["show"] if request.GET.get("show") in _TABS else "people"
    page = newest_first(Action.objects.filter(**_TABS[tab][1]), PAGE_SIZE, request.GET.get("cursor"))
    tabs = [(key, label) for key, (label, _) in _TABS.items()]
    context = {"page": Page(_rows(page.items), page.next), "tab": tab, "tabs": tabs}
    return render(request, "dlq/actions.html", context)


@requires(Role.VIEWER)
def action_page(request: HttpRequest, action_id: int) -> HttpResponse:
    action = get_object_or_404(Action, pk=action_id)
    row = _rows([action])[0]
    context: dict[str, object] = {"action": action, "row": row}
    if action.sends:
        begun = progress.waves(action)
        context |= {
            "waves": begun[-MOST_WAVES:],
            "planned": _planned(row, begun),
            "troubles": progress.troubles(action),
            "held": progress.held(action)[:MOST_HELD],
            "open_again": _open_again(row),
        }
    return render(request, "dlq/action.html", context)


def _open_again(row: ActionRow) -> int:
    """Counted as the button selects, since some may have been requeued or skipped since."""
    if row.action.active or not (row.counts["bounced"] or row.counts["refused"]):
        return 0
    return Filter(action=row.action.pk, state="open").entries().count()


def _planned(row: ActionRow, begun: list[progress.WaveProgress]) -> list[int]:
    """The sizes of the waves still to come. A resume starts the ramp again."""
    action, left = row.action, row.counts["waiting"]
    if not action.active:
        return waves.plan(left, action.ramp)
    current = [each for each in begun if each.wave.number >= action.first_wave]
    return waves.plan(left + sum(each.tried for each in current), action.ramp)[len(current) :] if left else []


@requires(Role.OPERATOR)
@require_POST
def steer(request: HttpRequest, action_id: int) -> HttpResponse:
    verb = request.POST.get("verb", "")
    if verb not in _CONTROLS:
        raise invalid("verb", "choose pause, resume or cancel.")
    with refusals.on_next_page(request):
        _CONTROLS[verb](actor_of(request), action_id)
    return redirect(f"/actions/{action_id}/")


@requires(Role.OPERATOR)
@require_POST
def undo(request: HttpRequest, action_id: int) -> HttpResponse:
    """Reopen what a skip took."""
    skip = get_object_or_404(Action, pk=action_id, kind=Kind.SKIP)
    if not skip.finished_at:
        raise Problem("The skip is still running. Undo it in a moment.", code="wrong_state", status=409)
    wanted = ActionRequest.parse(
        action=Kind.REOPEN,
        filter={"action": skip.pk, "state": State.SKIPPED},
        note=f"Undo of action {skip.pk}.",
    )
    reopening = start(actor_of(request), wanted, f"undo {skip.pk}")
    messages.success(request, f"The skip is undone: action {reopening.pk} reopens its entries.")
    return HttpResponseClientRefresh()
