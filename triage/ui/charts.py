"""The geometry of charts. Positions are percentages, so that a chart stretches and its text does not.

In a view: `span = time_range(request.GET.get("range"))`. In its template: `{% range_picker span %}` and
`{% chart span.times series markers=changes label="Arrivals" %}`, where `series` maps each name to one value
per time. Series are stacked bars.
"""

import html
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any

from django.utils import timezone
from django.utils.safestring import mark_safe

from triage.core.amounts import figure
from triage.diagnosis.types import class_name

Values = Sequence[float | None]  # None is a gap: nothing was measured

COLOURS = 9  # .s0 to .s8 in figures.css
_CLASS_ORDER = [
    "programmer", "validation", "transient", "poison", "contract", "unknown", "domain", "auth", "resource",
]  # fmt: skip

# The length of a step in minutes, and how many steps.
RANGES = {"1h": (1, 60), "6h": (5, 72), "24h": (20, 72), "7d": (120, 84), "30d": (720, 60)}


@dataclass(frozen=True)
class TimeRange:
    key: str
    start: datetime
    end: datetime
    step: timedelta

    @property
    def times(self) -> list[datetime]:
        return [self.start + self.step * index for index in range((self.end - self.start) // self.step)]


def time_range(key: str | None, default: str = "24h") -> TimeRange:
    """Return the range whose last step holds the present. Steps are aligned, so bars stay put between refreshes."""
    key = key if key in RANGES else default
    minutes, count = RANGES[key]
    step = timedelta(minutes=minutes)
    end = datetime.fromtimestamp((timezone.now().timestamp() // (minutes * 60) + 1) * minutes * 60, UTC)
    return TimeRange(key, end - step * count, end, step)


def _short(value: float) -> str:
    for size, suffix in ((1e9, "G"), (1e6, "M"), (1e3, "k")):
        if value >= size:
            return f"{value / size:g}{suffix}"
    return f"{value:g}"


def _ceiling(peak: float) -> float:
    """The least round number above the peak whose half is round too."""
    if peak in (0, 1):
        return 2
    magnitude = 10.0 ** math.floor(math.log10(peak))
    factors = (1, 2, 4, 6, 8, 10) if magnitude == 1 else (1, 1.2, 1.6, 2, 3, 4, 6, 8, 10)
    return next(magnitude * factor for factor in factors if magnitude * factor >= peak * (1 - 1e-9))


def _bar(x: float, width: float, bottom: float, height: float) -> str:
    return f"M{x + width * 0.1:.2f} {bottom:.2f}v{-height:.2f}h{width * 0.8:.2f}v{height:.2f}z"


def sparkline_path(values: Values) -> str:
    peak = max((value or 0 for value in values), default=0)
    width = 100 / max(len(values), 1)
    return "".join(
        _bar(index * width, width, 100, max(10, 100 * value / peak))
        for index, value in enumerate(values)
        if value and value > 0
    )


@dataclass
class Plot:
    times: Sequence[datetime]
    series: Mapping[str, Values]
    changes: Iterable[Any] = ()  # (time, label) pairs, or objects that have `at` and a `str`

    @cached_property
    def width(self) -> float:
        return round(100 / max(len(self.times), 1), 4)

    @cached_property
    def span(self) -> timedelta:
        step = self.times[1] - self.times[0] if len(self.times) > 1 else timedelta(minutes=1)
        return step * len(self.times)

    @cached_property
    def peak(self) -> float:
        columns = ([value or 0 for value in column] for column in zip(*self.series.values(), strict=True))
        return max([0, *map(sum, columns)])

    @cached_property
    def top(self) -> float:
        return _ceiling(self.peak)

    @property
    def summary(self) -> str:
        return f"The highest value is {figure(self.peak)}."

    @property
    def levels(self) -> list[tuple[int, str]]:
        return [(100 - share, _short(self.top * share / 100)) for share in (0, 50, 100)]

    @property
    def tick_format(self) -> str:
        return "day" if self.span > timedelta(days=3) else "clock"

    @property
    def ticks(self) -> list[tuple[float, datetime]]:
        every = max(1, math.ceil(len(self.times) / 6))
        return [(round(index * self.width, 2), at) for index, at in enumerate(self.times)][::every]

    @cached_property
    def colours(self) -> dict[str, int]:
        """Choose each series' colour. A class has the same one on every chart."""
        order = _CLASS_ORDER if set(self.series) <= set(_CLASS_ORDER) else list(self.series)
        return {name: order.index(name) % COLOURS for name in self.series}

    @property
    def paths(self) -> list[tuple[int, str]]:
        floors = [100.0] * len(self.times)
        return [(self.colours[name], self._bars(values, floors)) for name, values in self.series.items()]

    def _bars(self, values: Values, floors: list[float]) -> str:
        bars = []
        for index, value in enumerate(values):
            if value and value > 0:
                # One failure beside ten thousand must still show.
                height = max(100 * value / self.top, 0.8)
                bars.append(_bar(index * self.width, self.width, floors[index], height))
                floors[index] -= height
        return "".join(bars)

    @property
    def columns(self) -> str:
        """The areas that show a tip. A template's loop would take a tenth of the page's time."""
        column = '<rect class="hit" x="{:.2f}" width="{}" height="100" data-at="{}" data-tip="{}"/>'.format
        return mark_safe(
            "".join(
                column(index * self.width, self.width, at.isoformat(), html.escape(self._tip(index)))
                for index, at in enumerate(self.times)
            )
        )

    def _tip(self, index: int) -> str:
        found = ((name, values[index]) for name, values in self.series.items())
        lines = [f"{figure(value)} · {class_name(name)[:80]}" for name, value in found if value]
        return "\n".join(lines) or "None"

    @property
    def markers(self) -> list[tuple[float, str, str]]:
        pairs = sorted(mark if isinstance(mark, tuple) else (mark.at, str(mark)) for mark in self.changes)
        return [
            (round(100 * ((at - self.times[0]) / self.span), 2), at.isoformat(), label)
            for at, label in pairs
            if self.times and self.times[0] <= at <= self.times[0] + self.span
        ]
