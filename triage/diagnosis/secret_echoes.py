"""Values that a validator or a database quotes back in its error, apart from their field's name."""

import re
from collections.abc import Callable, Iterator
from typing import NamedTuple

from triage.diagnosis.secret_fields import EMPTY
from triage.diagnosis.secret_values import MASK

# Each costs one more pass over the text.
_MOST_REPEATED = 16
_QUOTE = r'(?:\\*+"|&quot;)'
_CLOSING_QUOTE = r'(?:(?<!\\)\\*+"|&quot;)'
_LINE_END = r"\r?\n|\Z"
# A value that was cut off runs to the stack trace, or else to the end.
_CUT_OFF = r'\n(?:\tat |    at |   at |  File "|Caused by: )|\Z'
_NAMES = re.compile(r"[\w.\[\] -]+")


class _Echo(NamedTuple):
    """A value lies between `opening` and `closing`. Any of the patterns may find its field, as `name`."""

    hint: str
    opening: re.Pattern[str]
    closing: re.Pattern[str]
    before: re.Pattern[str] | None  # its last match since the previous value
    after: re.Pattern[str] | None  # its first match before the next value
    mask_unnamed: bool


def _echo(
    hint: str, opening: str, closing: str, before: str = "", after: str = "", mask_unnamed: bool = False
) -> _Echo:
    return _Echo(
        hint,
        re.compile(opening),
        re.compile(f"{closing}|{_CUT_OFF}"),
        re.compile(before) if before else None,
        re.compile(after) if after else None,
        mask_unnamed,
    )


_JACKSON_CLOSING = rf"{_CLOSING_QUOTE}(?=: |\s++(?:at \[|\(through)|{_LINE_END})"
_JACKSON_CHAIN = r"reference chain: (?P<name>[^\n)]*+)"
_PROPERTY_PATH = r"propertyPath=['\"]?(?P<name>[\w.\[\]<>-]*+)"
_ECHOES = (
    # Spring
    _echo(
        "rejected value [",
        r"field '(?P<name>[^'\n]{1,300}+)': rejected value \[",
        r"(?<!\[masked)\](?=; codes\b|;?\Z)",
    ),
    # Bean Validation
    _echo(
        "invalidValue=",
        r"invalidValue=",
        r", (?:propertyPath|(?:root|leaf)Bean|(?:interpolatedM|m)essage|constraint|executable)\w{0,20}+="
        rf"|\}}(?=\]|, \w++\{{|{_LINE_END})",
        before=rf"Violation(?:Impl)?\{{|{_PROPERTY_PATH}",
        after=rf"\A[^{{]*?{_PROPERTY_PATH}",
    ),
    # Jackson. Spring repeats its message without the field's name.
    _echo(
        "JSON parse error: ",
        rf'JSON parse error: [^"\n:]{{0,300}}?from String {_QUOTE}',
        _JACKSON_CLOSING,
        after=_JACKSON_CHAIN,
        mask_unnamed=True,
    ),
    _echo("from String ", rf"from String {_QUOTE}", _JACKSON_CLOSING, after=_JACKSON_CHAIN),
    _echo(
        " value (",
        r"(?:String|Number|Numeric) value \('?",
        r"(?:'|(?<=\d))\)(?= out of|\s++(?:at \[|\(through)|\\++n|\Z)",
        after=_JACKSON_CHAIN,
    ),
    # pydantic, which also drops the middle of a long object, and with it the name of the value that follows.
    _echo(
        "input_value=",
        r"input_value=",
        r", input_type=",
        before=r"(?<![\w.\[\]-])(?P<name>[\w.\[\]-]++)(?:\r?\n|\\++n| ) {2}\S",
    ),
    _echo(
        "input_value=",
        r"input_value=(?:[\[{]|\w{1,24}+\()[^\n]{0,30}?\.\.\.",
        r", '\w++': |[\]})]?, input_type=",
        mask_unnamed=True,
    ),
    # Joi
    _echo(
        " with value ",
        rf'(?:"|&quot;)(?P<name>[^"&\\\n]{{1,300}}+){_QUOTE} with value {_QUOTE}',
        rf"{_CLOSING_QUOTE} (?:fails|matches)\b",
    ),
    # Mongoose
    _echo("Path `", r"Path `(?P<name>[^`\n]{1,300}+)` \(`?", r"`?(?:, length \d++)?\)(?= is |\.?\Z)"),
    _echo("for path `", r"for path `(?P<name>[^`\n]{1,300}+)` with value `", rf"`(?=, |{_LINE_END})"),
    _echo(
        "failed for value ",
        rf"failed for value {_QUOTE}",
        rf"{_CLOSING_QUOTE}(?: \(type \w++\))? at path {_QUOTE}(?P<name>[\w.-]++)",
    ),
    # PostgreSQL
    _echo(
        ")=(",
        r"[Kk]ey \((?P<name>[^=\n]{1,300}?)\)=\(",
        rf"\)(?= already exists| is (?:not present|still referenced|duplicated)| conflicts|\.?(?:{_LINE_END}))",
    ),
    _echo(
        "Failing row contains (",
        r"Failing row contains \(",
        rf"\)(?=\.?(?:{_LINE_END})|\.(?:\] \[|; nested|(?:\\++n| ++)(?:\[SQL: |Call getNext)))",
        mask_unnamed=True,
    ),
    # MySQL, whose keys are usually named after their last column.
    _echo(
        "Duplicate entry '",
        r"Duplicate entry '",
        r"' for key '(?P<name>[\w.]{1,200}?)(?i:_(?:unique|uniq|key|idx|index))?'",
    ),
    # SQLAlchemy
    _echo(
        "[parameters: ",
        r"\[parameters: ",
        rf"(?<!\[masked)\](?={_LINE_END}|(?:\\++n| )\(Background)",
        mask_unnamed=True,
    ),
)
_ANY_HINT = re.compile("|".join(re.escape(echo.hint) for echo in _ECHOES))


def mask_echoes(text: str, is_secret: Callable[[str], bool]) -> str:
    if not _ANY_HINT.search(text):
        return text
    values = []
    for echo in _ECHOES:
        if echo.hint not in text:
            continue
        pieces, copied = [], 0
        for start, end in _secret_spans(text, echo, is_secret):
            values.append(text[start:end].strip("'"))
            pieces += [text[copied:start], MASK]
            copied = end
        text = "".join([*pieces, text[copied:]])
    return _without_repeats(
        text, [value for value in dict.fromkeys(values) if value and not is_secret(value)]
    )


def _secret_spans(text: str, echo: _Echo, is_secret: Callable[[str], bool]) -> Iterator[tuple[int, int]]:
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
        if secret and text[start:end] not in EMPTY:
            yield start, end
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
