"""Schemas from a Confluent-compatible Schema Registry."""

import time
from functools import lru_cache
from typing import Any
from urllib.parse import quote

import msgspec
from msgspec import Struct

from dlq.wire.options import Option

URL_OPTION = Option(
    "schema_registry_url",
    "Schema Registry URL",
    "To show and search Avro and Protobuf bodies. Put a login in the URL: https://KEY:SECRET@host.",
    secret=True,
)
TIMEOUT_SECONDS = 3
FAILURE_SECONDS = 30
MOST_REFERENCES = 100
_LARGEST_ANSWER = 8 * 2**20

# By URL, or by URL and path where only that schema is missing: until when, and why.
_failures: dict[str, tuple[float, str]] = {}


class Undecodable(ValueError):
    """The text says why, for a person, and holds nothing from the body."""

    def __init__(self, why: str, unread: bytes = b"") -> None:
        super().__init__(why)
        self.unread = unread  # see `Document.unread`


class RegistryDown(Undecodable):
    """The same bytes may decode later."""


class Reference(Struct, frozen=True):
    name: str
    subject: str
    version: int

    @property
    def path(self) -> str:
        return f"subjects/{quote(self.subject, safe='')}/versions/{self.version}"


class Schema(Struct, frozen=True):
    schema: str
    kind: str = msgspec.field(name="schemaType", default="AVRO")
    references: tuple[Reference, ...] = ()


def fetch(url: str, path: str) -> Schema:
    """Fetch a schema, and keep it. A failure is remembered briefly, so that pages stay quick."""
    return _fetch(url.rstrip("/"), path)


def dependencies(url: str, schema: Schema) -> dict[str, Schema]:
    """Return all that a schema refers to, by name, each after those that it refers to."""
    found: dict[str, Schema] = {}
    seen: set[str] = set()

    def visit(each: Schema) -> None:
        for reference in each.references:
            if reference.name not in seen:
                seen.add(reference.name)
                if len(seen) > MOST_REFERENCES:
                    raise Undecodable(f"Its schema refers to more than {MOST_REFERENCES} others.")
                other = fetch(url, reference.path)
                visit(other)
                found[reference.name] = other

    visit(schema)
    return found


@lru_cache(maxsize=1024)
def _fetch(url: str, path: str) -> Schema:
    for place, kind in ((url, RegistryDown), (f"{url}/{path}", Undecodable)):
        until, why = _failures.get(place, (0, ""))
        if time.monotonic() < until:
            raise kind(why)
    try:
        schema = _get(url, path, {})
        # Protobuf comes as source text unless its compiled descriptor is asked for.
        return _get(url, path, {"format": "serialized"}) if schema.kind == "PROTOBUF" else schema
    except Undecodable as error:
        if len(_failures) > 10_000:
            _failures.clear()
        place = url if isinstance(error, RegistryDown) else f"{url}/{path}"
        _failures[place] = (time.monotonic() + FAILURE_SECONDS, str(error))
        raise


def _get(url: str, path: str, query: dict[str, Any]) -> Schema:
    import requests  # Here, or every command would load it as it starts.
    from urllib3.exceptions import HTTPError

    try:
        with requests.get(
            f"{url}/{path}", query, timeout=TIMEOUT_SECONDS, allow_redirects=False, stream=True
        ) as answer:
            status, data = answer.status_code, answer.raw.read(_LARGEST_ANSWER, decode_content=True)
    except (requests.RequestException, HTTPError, ValueError):
        # The library's own words would repeat the URL, and with it the login.
        raise RegistryDown(
            "The Schema Registry cannot be reached. Check its URL, and that it is up."
        ) from None
    if status == 404:
        raise Undecodable(f"The Schema Registry has nothing at {path}.")
    if status != 200:
        raise RegistryDown(f"The Schema Registry answered with status {status}.")
    try:
        return msgspec.json.decode(data, type=Schema)
    except (ValueError, RecursionError):
        raise RegistryDown("The Schema Registry's answer is not a schema.") from None
