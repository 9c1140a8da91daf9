"""The checklist of one alert."""

from runbooks.models import Tick


def latest(alert: int) -> dict[str, Tick]:
    """What last happened to each step, by the step's text."""
    return {tick.step: tick for tick in Tick.objects.filter(alert=alert).order_by("pk")}


def record(alert: int, step: str, *, done: bool, actor: str) -> None:
    """Ticking a step that a colleague has just ticked leaves it theirs."""
    last = Tick.objects.filter(alert=alert, step=step).last()
    if done != bool(last and last.done):
        Tick.objects.create(alert=alert, step=step, done=done, actor=actor)
