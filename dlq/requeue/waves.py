"""The ramp: how large each wave is, and when the failures in one halt the action."""

from dlq.actions.progress import WaveProgress
from dlq.models import Action, Entry, Outcome, Wave
from dlq.requeue import queue

SIZES = (5, 50, 500)
MOST_WITHOUT_WAVES = 10
# Even without a ramp, a stalled broker must not turn a whole selection into unknown outcomes.
MOST_UNKNOWN = 1_000


def _size(total: int, ramp: bool, step: int) -> int | None:
    return SIZES[step] if ramp and total > MOST_WITHOUT_WAVES and step < len(SIZES) else None


def plan(total: int, ramp: bool) -> list[int]:
    sizes: list[int] = []
    while left := total - sum(sizes):
        sizes.append(min(left, _size(total, ramp, len(sizes)) or left))
    return sizes


def start(action: Action, number: int) -> Wave:
    if number == 1 and action.ramp:
        action.stepwise = queue.has_keys_to_watch(action)
        action.save(update_fields=["stepwise"])
    queue.line_up(action)
    size = _size(action.total, action.ramp, number - action.first_wave)
    return Wave.objects.create(action=action, number=number, size=size)


def failure(action: Action, progress: WaveProgress) -> str:
    """Why this wave halts the action, if it does. A wave that has passed can still do so by late bounces."""
    wave, counts, tried = progress.wave, progress.counts, progress.tried
    if counts[Outcome.UNKNOWN] >= MOST_UNKNOWN:
        return f"{counts[Outcome.UNKNOWN]:,} outcomes are unknown. Check the broker before you resume."
    if not action.ramp or not tried or (tried < SIZES[0] and not wave.sent_at):
        return ""
    failed = {
        "bounced": counts[Outcome.BOUNCED] + wave.strays + _blind_arrivals(action, progress),
        "refused": counts[Outcome.REFUSED],
        "unknown": counts[Outcome.UNKNOWN],
    }
    if sum(failed.values()) * 2 <= tried:
        return ""
    what = ", ".join(f"{count:,} {word}" for word, count in failed.items() if count)
    return f"Of the {tried:,} sent in wave {wave.number}: {what}. The cause does not look fixed."


def _blind_arrivals(action: Action, progress: WaveProgress) -> int:
    """Where a bounce carries no mark of ours, whatever the same groups gain counts as one."""
    wave = progress.wave
    if not wave.blind_groups or wave.ended_at:
        return 0
    arrivals = Entry.objects.filter(group__in=wave.blind_groups, source__in=action.source_ids, state="open")
    return arrivals.filter(attempt_count=0, changed_at__gte=wave.started_at)[: progress.tried].count()
