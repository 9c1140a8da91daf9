"""A runbook as it is shown: prose, with the steps set apart so that they can be ticked."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from markdown_it.token import Token

from runbooks import markup, sections

_TASK_BOX = re.compile(r"^\[[ xX]\] +")


@dataclass(frozen=True)
class Step:
    text: str  # what ticks are kept under
    html: str


@dataclass(frozen=True)
class Block:
    html: str = ""
    steps: Sequence[Step] = ()
    start: int | None = None  # the first step's number, if the steps are numbered


class Document:
    def __init__(self, text: str, *, alert: int | None = None, group: int | None = None) -> None:
        tokens = markup.parse(text)
        self.buttons = markup.adapt(tokens, markup.button_targets(alert, group))
        self.blocks: list[Block] = []
        self.headings: list[tuple[str, str]] = []  # anchor and text
        self._found: set[str] = set()
        self._steps_under = ""  # the tag of the heading whose lists are steps
        self._seen: Counter[str] = Counter()
        for block in _split(tokens):
            self._add(block)

    @property
    def steps(self) -> list[Step]:
        return [step for block in self.blocks for step in block.steps]

    @property
    def missing(self) -> list[str]:
        return [name for name in sections.SECTIONS if name not in self._found]

    @property
    def remarks(self) -> list[str]:
        """What the author should know. None of it stops a save."""
        known = ", ".join(markup.BUTTONS)
        unknown = sorted(set(self.buttons) - set(markup.BUTTONS))
        missing = [f"Missing sections: {', '.join(self.missing)}."] if self.missing else []
        return missing + [f"There is no button triage:{name}. Use one of {known}." for name in unknown]

    def _add(self, tokens: list[Token]) -> None:
        first = tokens[0]
        if first.type == "heading_open":
            self._heading(*tokens)
        if self._steps_under and first.type in ("ordered_list_open", "bullet_list_open"):
            steps = [self._step(item[1:-1]) for item in _split(tokens[1:-1])]
            start = int(first.attrs.get("start", 1)) if first.tag == "ol" else None
            self.blocks.append(Block(steps=steps, start=start))
        else:
            self.blocks.append(Block(markup.html(tokens)))

    def _heading(self, opening: Token, inline: Token, closing: Token) -> None:
        text = markup.plain([inline])
        named = sections.named_by(text)
        self._found.update(named)
        within_steps = self._steps_under and opening.tag > self._steps_under
        if not within_steps or (named and self._steps_under == "h1"):
            self._steps_under = opening.tag if set(named) & set(sections.WITH_STEPS) else ""
        opening.tag = closing.tag = max(opening.tag, "h2")  # the page's title is its only h1
        anchor = opening.attrs["id"] = self._unique(markup.anchor(text), "-{}")
        if opening.tag == "h2":
            self.headings.append((anchor, text))

    def _step(self, tokens: list[Token]) -> Step:
        if len(tokens) > 1 and tokens[1].children:
            opening = tokens[1].children[0]
            opening.content = _TASK_BOX.sub("", opening.content)
        for token in tokens:
            token.hidden = False  # a tight list leaves its paragraphs out
        return Step(self._unique(markup.plain(tokens) or "Step", " ({})"), markup.html(tokens))

    def _unique(self, text: str, suffix: str) -> str:
        self._seen[text] += 1
        return text if self._seen[text] == 1 else text + suffix.format(self._seen[text])


def _split(tokens: Sequence[Token]) -> Iterator[list[Token]]:
    """The tokens of each outermost element."""
    start = depth = 0
    for end, token in enumerate(tokens, 1):
        depth += token.nesting
        if depth == 0:
            yield list(tokens[start:end])
            start = end
