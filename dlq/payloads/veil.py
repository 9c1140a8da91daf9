"""The one rule for what in a body is masked, so that what can be found is exactly what can be seen."""

import base64
import re
from collections.abc import Iterator

from dlq import conventions
from dlq.message import Header, Message
from dlq.payloads import jsontext, markup
from dlq.payloads.pieces import Piece, shown
from triage.diagnosis.masking import MASK, Masker

# How many documents may be wrapped as strings in one another before the rest is masked unread.
_DEEPEST = 4
_LONGEST_PATH = 900  # likewise for fields within fields
_SHORT_BYTES = 16  # a binary number or UUID; longer bytes could spell out anything
_BASE64_JSON = ("eyJ", "W3si", "W1s", "ewo")
_BASE64_GZIP = "H4sI"
_SECRET_TASK = re.compile(r"passw|token|secret|credential|log_?in|sign_?in|authenticat|api_?key|(?:^|_)otp")


class Veil:
    """Masks with a `Masker`, or reveals without one."""

    def __init__(self, masker: Masker | None, hide_arguments: bool = False, depth: int = 0) -> None:
        self.masker = masker
        self.hide_arguments = hide_arguments
        self._depth = depth
        self._hidden: dict[str, bool] = {}

    def hides(self, path: str) -> bool:
        """Whether all that is under this path is masked."""
        if len(path) > _LONGEST_PATH:
            return self.masker is not None
        if path not in self._hidden:
            self._hidden[path] = self.masker is not None and (
                path.endswith("_base64") or (bool(path) and self.masker.is_secret(path))
            )
        return self._hidden[path]

    def names_secret(self, label: object) -> bool:
        """Whether a value is the name of a secret, which a neighbouring value then holds."""
        return self.masker is not None and self.masker.names_secret(label)

    def name(self, text: str) -> str:
        return self.masker.text(text) if self.masker else text

    def value(self, path: str, text: str) -> str:
        if self.masker is None:
            return text
        if self.hide_arguments and path.rpartition(".")[2] in ("", "args"):
            return MASK
        if text.startswith(_BASE64_GZIP) or (text.startswith(_BASE64_JSON) and self._wraps_secret(text)):
            return MASK
        start = text[:64].lstrip()[:1]
        if start in ("{", "[", "<"):
            text = self._inner(text, "xml" if start == "<" else "json")
        return self.masker.field(path, text)

    def header(self, header: Header) -> str:
        if self.hides(header.name) or (self.hide_arguments and header.name == "argsrepr"):
            return MASK
        text, kind = conventions.show(header)
        if self.masker and kind == "bytes" and len(header.value or b"") > _SHORT_BYTES:
            return MASK
        return self.value(header.name, text)

    def scan(self, text: str, syntax: str) -> Iterator[Piece]:
        match syntax:
            case "json":
                return jsontext.scan(text, self)
            case "xml":
                return markup.scan_xml(text, self)
            case "form":
                return markup.scan_form(text, self)
        masked = self.value("", text)
        return iter([Piece(text, masked, "", masked)])

    def _inner(self, text: str, syntax: str) -> str:
        if self._depth >= _DEEPEST:
            return MASK
        # Masked as text first: the scanner would part a name in single quotes from its value.
        return shown(Veil(self.masker, depth=self._depth + 1).scan(self.name(text), syntax))

    def _wraps_secret(self, text: str) -> bool:
        try:
            inner = base64.urlsafe_b64decode(text + "==").decode()
        except ValueError:
            return False
        return self._inner(inner, "json") != inner


def hides_arguments(message: Message, masker: Masker | None) -> bool:
    """Celery's positional arguments have no names, so the task says whether they are secret."""
    task = message.header("task")
    if masker is None or task is None:
        return False
    given = message.header("argsrepr")
    summary = conventions.show(given)[0].lower() if given and given.value else "()"
    # Replacing `argsrepr` is Celery's own way to keep arguments out of logs.
    replaced = not summary.startswith(("(", "[")) or any(s in summary for s in ("***", "redacted", "hidden"))
    name = conventions.show(task)[0].rpartition(".")[2].lower()
    return replaced or masker.is_secret("args") or bool(_SECRET_TASK.search(name))
