"""Masking the values that an error quotes back apart from their field's name."""

import re
from collections.abc import Callable, Iterator

from triage.diagnosis.echo_forms import ECHOES, Echo
from triage.diagnosis.named_values import EMPTY, Change, changed
from triage.diagnosis.secret_values import MASK

# Each costs one more pass over the text.
_MOST_REPEATED = 16
_SHORT = 100  # up to here one search for all the hints is quicker than a search for each
_NAMES = re.compile(r"[\w.\[\] -]+")
_ANY_HINT = re.compile("|".join(re.escape(echo.hint) for echo in ECHOES))
# One character is found many times faster than a phrase, so each hint's rarest is looked for first.
_SIGNED = [(next(filter(echo.hint.__contains__, "`'&;\\=[" + echo.hint)), echo) for echo in ECHOES]


def mask_echoes(text: str, is_secret: Callable[[str], bool]) -> str:
    if len(text) < _SHORT and not _ANY_HINT.search(text):
        return text
    values = []
    for sign, echo in _SIGNED:
        if sign not in text or echo.hint not in text:
            continue
        changes = list(_secrets(text, echo, is_secret))
        values += [text[change.start : change.end].strip("'") for change in changes]
        text = changed(text, changes)
    return _without_repeats(
        text, [value for value in dict.fromkeys(values) if value and not is_secret(value)]
    )


def _secrets(text: str, echo: Echo, is_secret: Callable[[str], bool]) -> Iterator[Change]:
    """No search goes back over a value, or further than its neighbours, so the time is linear."""
    previous = 0
    opening = echo.opening.search(text)
    while opening:
        start = opening.end()
        if (name := opening.groupdict().get("name")) and not _names_a_secret(name, is_secret):
            opening = echo.opening.search(text, start)
            continue
        closing = echo.closing.search(text, start)
        end = closing.start() if closing else len(text)
        following = echo.opening.search(text, end)
        found = [
            opening,
            closing,
            *(list(echo.before.finditer(text, previous, opening.start()))[-1:] if echo.before else ()),
            echo.after and echo.after.search(text[end : following.start() if following else None]),
        ]
        names = [name for each in found if each and (name := each.groupdict().get("name"))]
        secret = any(_names_a_secret(name, is_secret) for name in names) if names else echo.mask_unnamed
        in_quotes = start < end and opening[0].endswith(('"', "'", "&quot;"))
        if secret and (in_quotes or text[start:end] not in EMPTY):
            yield Change(start, end)
        previous, opening = end, following


def _names_a_secret(names: str, is_secret: Callable[[str], bool]) -> bool:
    """Of a list of columns, an index's expression or a chain such as Order["card"]->Card["pin"], any name."""
    if quoted := re.findall(r'\[\\*+"([^"\\\[]++)', names):
        return is_secret(".".join(quoted))
    return any(map(is_secret, _NAMES.findall(names)))


def _without_repeats(text: str, values: list[str]) -> str:
    """A wrapper's message often quotes the value again, as in: For input string: "…"."""
    for value in values[:_MOST_REPEATED]:
        for left, right in ('""', "''", "``", ('"', '\\"')):
            text = text.replace(f"{left}{value}{right}", f"{left}{MASK}{right}")
    return text
