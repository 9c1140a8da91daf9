"""Taking the index to each stage that a search can meet it in."""

from dlq.search import digits, index, jobs
from dlq.search.filters import Filter
from dlq.search.stored import Settings
from triage.access.scope import EVERYTHING

STAGES = ("not begun", "pending", "digits noted", "partly indexed", "indexed")


def reach(stage):
    settings, steps = Settings.current(), STAGES.index(stage)
    if steps >= 1:
        index.queue_all_if_changed(settings)
    if steps >= 2:
        digits.note_backlog(settings, seconds=60, beyond=0)
    if steps >= 3:
        index.index_next(settings, 1)
    if steps >= 4:
        catch_up()


def catch_up():
    index.queue_all_if_changed(settings := Settings.current())
    while index.index_next(settings, jobs.ENTRIES_A_ROUND):
        pass


def found(q):
    """The ids that an action's filter selects."""
    return sorted(Filter(q=q).entries(EVERYTHING).values_list("pk", flat=True))
