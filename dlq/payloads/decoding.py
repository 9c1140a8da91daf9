"""From a message's bytes to unmasked text in a syntax that can be scanned."""

import base64
import codecs
import json
import re
import zlib
from collections.abc import Mapping
from contextlib import suppress

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from dlq import conventions
from dlq.payloads import jsontext
from dlq.payloads.registry import URL_OPTION, RegistryDown, Undecodable
from dlq.wire.message import Message

LARGEST_INFLATED = 32 * 2**20
LARGEST_BINARY = 4 * 2**20
MOST_LAYERS = 3
SCHEMA_ID_HEADER = "__value_schema_id"
_CONTENT_TYPES = frozenset(("content-type", "content_type", "contenttype"))
_CONTROL = bytes(set(range(0x20)) - set(b"\t\n\v\f\r\x1b"))
_CHARSET = re.compile(r"""(?:charset|encoding)=["']?([\w.:-]{1,40})""")
_FORM = re.compile(r"[\w.%\[\]+-]++=[^=&\s][^&\s]*+(?>&[\w.%\[\]+-]++=[^&\s]*+)*+")
_BASE64 = re.compile(r"[A-Za-z0-9+/]{4,}+={0,2}")
_COMPRESSED = (b"\x1f\x8b", b"\x78\x01", b"\x78\x9c", b"\x78\xda")
_MESSAGEPACK_STARTS = frozenset((*range(0x81, 0xA0), *range(0xDC, 0xE0)))
_PICKLE_STARTS = (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05")


class Document(Struct, frozen=True, gc=False):
    format: str
    syntax: str = ""  # "json", "xml", "form" or "text"; empty if there is no text
    text: str = ""
    problem: str = ""
    maskable: bool = True
    passing: bool = False  # the problem may go away by itself
    unread: bytes = b""  # what only a Schema Registry could read, out of any gzip or base64


def decode(message: Message, options: Mapping[str, str]) -> Document:
    """Decode a body. It never raises: what cannot be decoded is "hex", with the reason."""
    if not message.body:
        return Document("null" if message.body is None else "empty")
    url = options.get(URL_OPTION.name, "")
    frame = message.header(SCHEMA_ID_HEADER) if url else None
    try:
        body = (frame.value or b"") + message.body if frame else message.body
        return _decode(body, _content_type(message), url, MOST_LAYERS)
    except Undecodable as error:
        return _failed(Document("hex", problem=str(error), maskable=False), error)


def _failed(document: Document, error: ValueError) -> Document:
    unread = error.unread if isinstance(error, Undecodable) else b""
    return replace(document, passing=isinstance(error, RegistryDown), unread=unread)


def may_need_schema(message: Message, document: Document) -> bool:
    """Say whether a decoded message might read differently with a Schema Registry, or with another one."""
    if message.header(SCHEMA_ID_HEADER) or document.format.endswith(("avro", "protobuf")):
        return True
    return bool(document.problem) and document.syntax != "text"


def recognise(text: str) -> Document:
    start = text[:256].lstrip()[:1]
    if start in ("{", "["):
        fault = jsontext.fault(text)
        if not fault:
            return Document("json", "json", text)
        looks_like_json = start == "{" or text[:256].lstrip("[ \r\n\t").startswith(("{", '"'))
        return Document("text", "text", text, f"It is not valid JSON: {fault}." if looks_like_json else "")
    if start == "<":
        return Document("xml", "xml", text)
    if start == '"' and not jsontext.fault(text):
        return Document("json", "json", text)
    return Document("form", "form", text) if _FORM.fullmatch(text) else Document("text", "text", text)


def _content_type(message: Message) -> str:
    declared = message.properties.get("content_type") or next(
        (conventions.show(h)[0] for h in message.headers if h.name.lower() in _CONTENT_TYPES), ""
    )
    # Kombu and Spring AMQP put the charset where AMQP meant the compression to go.
    return f"{declared}; charset={message.properties.get('content_encoding') or ''}".lower()


def _decode(data: bytes, declared: str, url: str, layers: int) -> Document:
    if not layers:
        raise Undecodable(f"It is wrapped more than {MOST_LAYERS - 1} times.")
    if data.startswith(_COMPRESSED):
        return _wrapped("gzip", _decode(_inflate(data), declared, url, layers - 1))
    if "python-serialize" in declared or (data.startswith(_PICKLE_STARTS) and data.endswith(b".")):
        raise Undecodable("It is a Python pickle, which is never loaded, because loading it runs code.")
    text = None if "protobuf" in declared or "msgpack" in declared else _text(data, declared)
    if text is None:
        return _binary(data, declared, url)
    if _is_base64(text):
        return _wrapped("base64", _decode(base64.b64decode(text), declared, url, layers - 1))
    document = recognise(text)
    if document.syntax == "json" and '"specversion"' in text:
        return _cloud_event(document, url, layers)
    return document


def _is_base64(text: str) -> bool:
    """Say whether text is base64 of gzip, a JSON object or a form. Any word could be base64 of something else."""
    if len(text) % 4 or not _BASE64.fullmatch(text):
        return False
    if text.startswith(("eyJ", "H4sI")):
        return True
    with suppress(ValueError):
        return len(text) >= 16 and bool(_FORM.fullmatch(base64.b64decode(text).decode("ascii")))
    return False


def _wrapped(wrapper: str, inner: Document) -> Document:
    return replace(inner, format=f"{wrapper}+{inner.format}")


def _inflate(data: bytes) -> bytes:
    parts, room = [], LARGEST_INFLATED
    for _ in range(100):  # a gzip stream may have several members
        inflater = zlib.decompressobj(wbits=zlib.MAX_WBITS | 32)
        try:
            parts.append(inflater.decompress(data, room + 1))
        except zlib.error:
            raise Undecodable("It starts like gzip, but is damaged.") from None
        room, data = room - len(parts[-1]), inflater.unused_data
        if room < 0:
            raise Undecodable(f"It inflates to more than {LARGEST_INFLATED >> 20} MiB.")
        if not inflater.eof:
            raise Undecodable("It is gzip, but cut short.")
        if not data:
            return b"".join(parts)
    raise Undecodable("It is gzip of more than 100 members.")


def _text(data: bytes, declared: str) -> str | None:
    try:
        text = data.decode(_charset(data, declared)).removeprefix("\ufeff")
    except (ValueError, LookupError):
        return None
    start = text[:4096].encode(errors="replace")
    return text if len(start.translate(None, _CONTROL)) == len(start) else None


def _charset(data: bytes, declared: str) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if data.startswith(b"<?xml"):
        declared += " " + data[:200].partition(b">")[0].decode("latin-1")
    for name in _CHARSET.findall(declared):
        try:
            codec = codecs.lookup(name).name
        except LookupError:
            continue
        # Python has codecs that are no charsets, and some of them take quadratic time.
        if codec.startswith(
            ("utf-8", "utf-16", "utf-32", "iso", "cp", "koi", "gb", "big5", "euc", "shift", "mac", "tis")
        ):
            return codec
    return "utf-8"


def _binary(data: bytes, declared: str, url: str) -> Document:
    from dlq.payloads import binary  # Here, or every command would load Avro and Protobuf as it starts.

    if len(data) > LARGEST_BINARY:
        raise Undecodable(f"It is not text, and larger than the {LARGEST_BINARY >> 20} MiB that are decoded.")
    if address := binary.schema_address(data):
        return _framed(*address, url)
    if "msgpack" in declared:
        return Document("msgpack", "json", binary.decode_messagepack(data))
    try:
        if data[:1] and data[0] in _MESSAGEPACK_STARTS and "protobuf" not in declared:
            return Document("msgpack", "json", binary.decode_messagepack(data))
        problem = "Without a schema its fields have no names, so it cannot be masked."
        return Document("protobuf", "json", binary.decode_schemaless_protobuf(data), problem, maskable=False)
    except Undecodable:
        if "protobuf" in declared:
            raise
    charset = _charset(data, declared).upper()
    raise Undecodable(f"It is neither {charset} text nor a binary format that is known.")


def _framed(path: str, data: bytes, url: str) -> Document:
    from dlq.payloads import binary

    if data.startswith(b"{") and (text := _text(data, "")):
        return recognise(text)
    if not url:
        raise Undecodable(
            "It is not text. If it is Avro or Protobuf, give the source a Schema Registry URL.", data
        )
    try:
        kind, text = binary.decode_with_schema(url, path, data)
    except RegistryDown as error:
        raise RegistryDown(str(error), data) from None
    return recognise(text) if kind == "json" else Document(kind, "json", text)


def _cloud_event(document: Document, url: str, layers: int) -> Document:
    """Put the data that the event carries as base64 where it can be read and masked."""
    try:
        event = msgspec.json.decode(document.text, type=dict[str, msgspec.Raw])
    except (ValueError, RecursionError):
        return document
    if "specversion" not in event:
        return document
    if "data_base64" not in event:
        return replace(document, format="cloudevents")
    try:
        data = msgspec.json.decode(event.pop("data_base64"), type=bytes)
        inner = _decode(data, bytes(event.get("datacontenttype", b"")).decode().lower(), url, layers - 1)
        if not inner.maskable:
            raise Undecodable(inner.problem)
    except ValueError as error:
        why = str(error) if isinstance(error, Undecodable) else "It is not base64."
        return _failed(
            Document("cloudevents", "json", document.text, f"Its data cannot be shown. {why}"), error
        )
    event["data"] = msgspec.Raw(inner.text if inner.syntax == "json" else json.dumps(inner.text))
    return Document(f"cloudevents+{inner.format}", "json", msgspec.json.encode(event).decode())
