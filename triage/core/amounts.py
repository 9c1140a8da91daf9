"""Numbers, times and lengths of time in words, the same on pages, in alerts and in reports."""

from datetime import UTC, datetime, timedelta
from decimal import ROUND_FLOOR, Decimal

# From how many seconds each unit is used, and its size.
UNITS = ((172_800, 86_400, "d"), (3600, 3600, "h"), (60, 60, "min"), (0, 1, "s"))


def duration(value: timedelta | float | None, *, nearest: bool = False) -> str:
    """Write a timedelta, or seconds, in its largest whole unit: rounded down, or to the nearest."""
    if not isinstance(value, timedelta | int | float):
        return "–"
    seconds = abs(value.total_seconds() if isinstance(value, timedelta) else value)
    if 0 < seconds < 1:
        return f"{seconds * 1000:.0f} ms"
    size, name = next((size, name) for least, size, name in UNITS if seconds >= least)
    return f"{int(seconds / size + nearest / 2)} {name}"


def exact_duration(span: timedelta | float | None) -> str:
    """A length of time in its two largest units, such as "1 h 59 min"."""
    if span is None:
        return "–"
    left = max(0, round(span.total_seconds() if isinstance(span, timedelta) else span))
    parts: list[str] = []
    for _, size, name in UNITS:
        if left >= size or parts:
            parts.append(f"{left // size} {name}" if left >= size else "")
            left %= size
    return " ".join(parts[:2]).strip() or "0 s"


def clock_time(at: datetime, *, seconds: bool = False, year: bool = False) -> str:
    """Write a time as "2 Jan 03:02 UTC". This year is left out, unless `year` asks for it in text that is kept."""
    at = at.astimezone(UTC)
    day = f"{at.day} {at:%b}" + f" {at.year}" * (year or at.year != datetime.now(UTC).year)
    return f"{day} {at:%H:%M}{f':{at:%S}' if seconds else ''} UTC"


def ago(at: datetime) -> str:
    """Write a past time as "5 min ago, at 2 Jan 03:02:10 UTC", for text that no browser keeps up to date."""
    seconds = max(0, int((datetime.now(UTC) - at).total_seconds()))
    return f"{duration(seconds)} ago, at {clock_time(at, seconds=True)}"


def figure(value: float) -> str:
    """Write a number in full, with only the decimals that matter."""
    if value == int(value):
        return f"{int(value):,}"
    return f"{value:,.2f}".rstrip("0").rstrip(".") if abs(value) >= 1 else f"{value:.3g}"


def percent(value: float, places: int = 3) -> str:
    """Write a percentage, rounded down so that 100% means no failure and a missed target never looks met."""
    floored = Decimal(str(value)).quantize(Decimal(10) ** -places, ROUND_FLOOR)
    return f"{floored.normalize():,f}%"


def counted(count: int, one: str, many: str = "") -> str:
    return f"{count:,} {one if count == 1 else many or one + 's'}"
