from triage.errors.models.events import Arrival, Change, Event, Explanation, Service
from triage.errors.models.groups import Fingerprint, Group, GroupNote, Rollup, Tally
from triage.errors.models.rules import ClassRule, ErrorCode, MaskRule, Review

__all__ = [
    "Arrival",
    "Change",
    "ClassRule",
    "ErrorCode",
    "Event",
    "Explanation",
    "Fingerprint",
    "Group",
    "GroupNote",
    "MaskRule",
    "Review",
    "Rollup",
    "Service",
    "Tally",
]
