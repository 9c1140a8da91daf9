"""The jobs that fill and shrink the search index."""

from datetime import timedelta

from django.db.models import Sum
from django.db.models.functions import Now

from dlq.actions.models import Action
from dlq.actions.queries import unfinished
from dlq.search import digits, index
from dlq.search.models import Pending
from dlq.search.stored import Settings
from dlq.sources.queries import is_catching_up
from triage.access.scope import EVERYTHING
from triage.core.scheduling import every

# Beyond this many arrivals a second, messages that wait at a broker, or entries in a running action,
# indexing leaves the processor to them.
FLOOD = 2000
# Most floods are over by then, and have had the whole machine.
YIELD_FOR = timedelta(seconds=60)
ENTRIES_A_ROUND = 500


@every(1, while_inert=True)
def build_index() -> bool:
    """Do a little of the indexing that is due. In a flood: nothing at first, and then the least, once a second."""
    settings = Settings.current()
    index.queue_all_if_changed(settings)
    if digits.note_backlog(settings, seconds=1):
        return True
    if _flooded():
        if Pending.objects.filter(due_at__lt=Now() - YIELD_FOR).exists():
            index.index_next(settings, 1)
        return False
    if index.index_next(settings, ENTRIES_A_ROUND):
        return True
    index.merge_recent()
    return False


@every(24 * 3600)
def shrink_index() -> None:
    index.shrink()


def _flooded() -> bool:
    recent = Pending.objects.filter(due_at__range=(Now() - timedelta(seconds=1), Now()))
    at_full_speed = unfinished(EVERYTHING).filter(state=Action.State.RUNNING, reason="", rate=None)
    arrivals = recent.aggregate(count=Sum("count"))["count"] or 0
    return arrivals > FLOOD or is_catching_up(FLOOD) or at_full_speed.filter(total__gt=FLOOD).exists()
