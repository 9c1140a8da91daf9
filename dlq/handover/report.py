"""The parts of a report. They keep our words apart from users' text, which Markdown must not interpret."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from django.conf import settings

from triage.core import amounts
from triage.core.amounts import clock_time
from triage.core.markdown import code_span

MOST_CHARACTERS = 1_000


class Words(NamedTuple):
    text: str
    markdown: str


def say(template: str, *values: str | int | datetime | Words) -> Words:
    """Fill each `{}` of our own sentence. Every string among the values is taken for users' text."""
    filled = [_words(value) for value in values]
    return Words(
        template.format(*(each.text for each in filled)), template.format(*(each.markdown for each in filled))
    )


def counted(count: int, one: str, many: str = "") -> Words:
    return say(amounts.counted(count, one, many))


def listed(parts: Sequence[Words]) -> Words:
    return say(", ".join(["{}"] * len(parts)), *parts)


def _words(value: str | int | datetime | Words) -> Words:
    if isinstance(value, Words):
        return value
    if isinstance(value, str):
        text = " ".join(value.split())
        text = text if len(text) <= MOST_CHARACTERS else text[: MOST_CHARACTERS - 1] + "…"
        return Words(text, code_span(text))
    text = f"{value:,}" if isinstance(value, int) else clock_time(value)
    return Words(text, text)


@dataclass
class Line:
    words: Words
    link: str = ""
    badge: str = ""  # one of our own words: a state or a class
    tone: str = ""  # the badge's colour, where its word does not settle that
    details: list[Words] = field(default_factory=list)

    def add(self, template: str, *values: str | int | datetime | Words) -> "Line":
        """Add a detail, unless one of its texts is empty."""
        if "" not in values:
            self.details.append(say(template, *values))
        return self


@dataclass
class Section:
    title: str
    lines: list[Line]
    when_empty: str


@dataclass
class Report:
    start: datetime
    end: datetime
    summary: Words
    sections: list[Section]

    @property
    def period(self) -> str:
        return f"{clock_time(self.start, year=True)} to {clock_time(self.end, year=True)}"

    @property
    def markdown(self) -> str:
        return "\n".join(self._markdown_lines())

    def _markdown_lines(self) -> Iterator[str]:
        yield f"# Handover, {self.period}\n\n{self.summary.markdown}"
        for section in self.sections:
            yield f"\n## {section.title}\n"
            if not section.lines:
                yield section.when_empty
            for line in section.lines:
                badge = f"**{line.badge}** " if line.badge else ""
                link = f" ([open]({settings.BASE_URL}{line.link}))" if line.link else ""
                yield f"- {badge}{line.words.markdown}{link}"
                yield from (f"  - {detail.markdown}" for detail in line.details)
