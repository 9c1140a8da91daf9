from dlq.models.actions import Action, Attempt, AttemptCount, Item, Kind, Outcome, Selection, Wave
from dlq.models.entries import DEPTH_STATES, Entry, EntryCount, Revision, State
from dlq.models.sources import CollectorStatus, KillSwitch, RetryStatus, Source
from dlq.models.views import SavedView

__all__ = [
    "DEPTH_STATES",
    "Action",
    "Attempt",
    "AttemptCount",
    "CollectorStatus",
    "Entry",
    "EntryCount",
    "Item",
    "KillSwitch",
    "Kind",
    "Outcome",
    "RetryStatus",
    "Revision",
    "SavedView",
    "Selection",
    "Source",
    "State",
    "Wave",
]
