from triage.errors.models.events import Change, Event, Explanation, Service, Watermark
from triage.errors.models.groups import ClassRollup, Fingerprint, Group, GroupNote, Rollup, Tally
from triage.errors.models.rules import ClassRule, ErrorCode, MaskRule, Review

__all__ = [
    "Change",
    "ClassRollup",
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
    "Watermark",
]
