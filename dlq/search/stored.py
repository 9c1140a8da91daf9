"""Stored entries as search loads them, before they are masked."""

import html
import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any
from urllib.parse import unquote

import structlog
from msgspec import Struct

from dlq import conventions
from dlq.entries import codec
from dlq.entries.queries import contents
from dlq.payloads.decoding import Document
from dlq.payloads.registry import URL_OPTION
from dlq.sources.models import Source
from dlq.sources.queries import sources
from dlq.wire.message import FailureInfo, Header, Message
from triage.access.scope import EVERYTHING
from triage.core.problems import DATABASE_DOWN
from triage.diagnosis.masking import Masker
from triage.errors import active_rules

log = structlog.get_logger()

# Raise it when tokens or decoding change: every entry is then indexed again.
VERSION = 4
SEARCHED_CHARACTERS = 2**20
_JSON_ESCAPE = re.compile(r"(?:\\u[0-9a-fA-F]{4})+|\\\\")


@dataclass(frozen=True)
class Settings:
    """All that decides which tokens an entry has."""

    masker: Masker
    options: dict[int, dict[str, str]]  # of the sources that have a schema registry
    signature: int

    @classmethod
    def current(cls) -> "Settings":
        masker = active_rules.read_masker()
        rows = sources(EVERYTHING).order_by("pk").values_list("pk", "credentials")
        options = {pk: found for pk, credentials in rows if (found := _registry_options(credentials))}
        registries = [(pk, each[URL_OPTION.name].rpartition("@")[2]) for pk, each in options.items()]
        return cls(masker, options, zlib.crc32(repr((VERSION, masker.signature, registries)).encode()))


@lru_cache(maxsize=4096)
def _registry_options(credentials: str) -> dict[str, str]:
    """Cached, since decrypting a thousand sources would slow every search."""
    options = Source(credentials=credentials).readable_options
    return options if options.get(URL_OPTION.name) else {}


class StoredEntry(Struct, frozen=True, gc=False):
    """An entry unmasked: the message that a requeue would send, and its latest failure."""

    id: int
    source_id: int
    origin: str
    has_history: bool  # other revisions or an event, whose secrets are this entry's too
    message: Message
    info: FailureInfo
    error_type: str
    error_message: str
    options: Mapping[str, str]

    @property
    def partition(self) -> object:
        origin = self.info.partition
        return self.message.properties.get("partition") if origin is None else origin


def load(ids: Sequence[int], settings: Settings) -> Iterator[StoredEntry]:
    for batch in contents.batches(ids):
        for entry_id, source_id, origin, has_history, *columns in contents.current(batch):
            try:
                options = settings.options.get(source_id, {})
                entry = StoredEntry(entry_id, source_id, origin, has_history, *_unpack(*columns), options)
            except Exception as error:  # noqa: BLE001
                log_damaged(entry_id, error)
            else:
                yield entry


def _unpack(*columns: Any) -> tuple[Message, FailureInfo, str, str]:
    *current, failure, fingerprint_id, error_type, error_message = columns
    message, info = codec.unpack(*current)
    if failure is not None:
        info = codec.unpack(None, None, failure, fingerprint_id)[1]
    return message, info, error_type or "", error_message or ""


def log_damaged(entry_id: int, error: Exception) -> None:
    """One damaged entry must not stop every search. Only the type is logged, as the text may quote the body."""
    if isinstance(error, DATABASE_DOWN):
        raise error
    log.error("entry cannot be searched", entry=entry_id, error=type(error).__name__)


def unmasked_text(entry: StoredEntry, body: Document) -> str:
    """Return text that contains every word of the entry, given its decoded body.

    It is far quicker to make than masked text. It only rules entries out, and never decides a match.
    """
    message, info = entry.message, entry.info
    texts = [body.text[:SEARCHED_CHARACTERS], entry.error_type, entry.error_message, str(entry.partition)]
    texts += (entry.origin, info.origin, info.message_id, info.correlation_id, info.trace_id)
    if error := info.error:
        texts += (error.type, error.message, error.stack[:SEARCHED_CHARACTERS], error.code)
        texts += [text for cause in error.causes for text in (cause.type, cause.message)]
    for header in message.headers:
        shown = conventions.show(header)[0] if header.value is not None else "null"
        texts += (header.name, "" if error and shown == error.stack[:SEARCHED_CHARACTERS] else shown)
    if message.key is not None:
        texts.append(conventions.show(Header("key", message.key))[0])
    texts += [value for value in message.properties.values() if isinstance(value, str)]
    if body.syntax == "form":
        texts.append(unquote(texts[0]))
    return " ".join(_with_unescaped(" ".join(texts)))


def _with_unescaped(text: str) -> list[str]:
    """Return the text, and what it says at each level of JSON or XML that it may be wrapped in."""
    levels = [text]
    for _ in range(3):
        if "\\" in text and "\\u" in text:  # Looking for one character is far quicker.
            levels.append(_JSON_ESCAPE.sub(lambda found: json.loads(f'"{found[0]}"'), text))
        if "&" in text:
            with suppress(ValueError):  # a reference with thousands of digits
                levels.append(html.unescape(text))
        if levels[-1] == text:
            break
        text = levels[-1]
    return levels
