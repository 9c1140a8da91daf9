"""Hiding secrets and personal data, by field name and by value."""

import re
from collections.abc import Iterable
from typing import Any

MASK = "[masked]"


class Masker:
    def __init__(self, extra: Iterable[str] = (), exempt: Iterable[str] = ()) -> None:
        self._names = {"password", "token", "secret", "authorization", *extra} - set(exempt)

    def is_secret(self, name_or_path: str) -> bool:
        return any(name in name_or_path.lower() for name in self._names)

    def text(self, text: str) -> str:
        return re.sub(r"[\w.+-]{1,64}@[\w-]+\.[\w.]+|(?<=password=)\S+", MASK, text)

    def field(self, name: str, value: str) -> str:
        return MASK if self.is_secret(name) else self.text(value)

    def data(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {k: MASK if self.is_secret(str(k)) else self.data(v) for k, v in value.items()}
        if isinstance(value, list):
            return [self.data(item) for item in value]
        return self.text(value) if isinstance(value, str) else value


DEFAULT_MASKER = Masker()
