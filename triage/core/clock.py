"""The one limit on times that other machines state."""

from datetime import UTC, datetime

_UNSET = datetime(1971, 1, 1, tzinfo=UTC)


def clamp(stated: datetime | None, now: datetime) -> datetime:
    """Return a stated time, or `now` if there is none or the sender's clock was unset or ahead.

    A time without a zone is UTC.
    """
    at = stated or now
    if not at.tzinfo:
        at = at.replace(tzinfo=UTC)
    return at if _UNSET < at < now else now
