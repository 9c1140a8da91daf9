"""Taking the JSON out of a body for a program to edit, and writing the result in the body's own format."""

import base64
import gzip
import zlib
from collections.abc import Callable, Mapping
from functools import partial

from dlq.payloads import avro_edits, binary, protobuf_edits
from dlq.payloads.decoding import SCHEMA_ID_HEADER, decode
from dlq.payloads.registry import URL_OPTION
from dlq.wire.message import Message
from dlq.wire.splicing import EditError

LARGEST = 4 * 2**20
_MARGIN = "\ufeff \t\r\n"

Writer = Callable[[str], bytes]  # raises `EditError` for JSON that the format cannot hold


def open_body(message: Message, options: Mapping[str, str]) -> tuple[str, Writer]:
    """Return a body as JSON, and the function that makes a body of other JSON. Raises `EditError`."""
    document = decode(message, options)
    if document.syntax != "json" or not document.maskable:
        raise EditError(f"The body is {document.format}, not JSON. {document.problem}".strip())
    if len(document.text) > LARGEST:
        raise EditError(f"A program takes bodies of at most {LARGEST >> 20} MiB.")
    url = options.get(URL_OPTION.name, "")
    header = message.header(SCHEMA_ID_HEADER) if url else None
    frame = (header and header.value) or b""
    try:
        text, write = _open(document.format.split("+"), frame + (message.body or b""), url, document.text)
    except (OSError, ValueError, zlib.error):
        raise EditError(f"The body is {document.format}, in a form that cannot be written again.") from None
    return text, (lambda new: write(new).removeprefix(frame)) if frame else write


def _open(formats: list[str], data: bytes, url: str, decoded: str) -> tuple[str, Writer]:
    match formats[0]:
        case "gzip":
            text, write = _open(formats[1:], _inflated(data), url, decoded)
            compress = partial(gzip.compress, mtime=0) if data.startswith(b"\x1f") else zlib.compress
            return text, lambda new: compress(write(new))
        case "base64":
            text, write = _open(formats[1:], base64.b64decode(data), url, decoded)
            return text, lambda new: base64.b64encode(write(new))
        case "msgpack":
            raise EditError("The body is MessagePack, which cannot be edited.")
    path, rest = binary.schema_address(data) or ("", data)
    frame = data[: len(data) - len(rest)]
    if rewrite := {"avro": avro_edits.rewrite, "protobuf": protobuf_edits.rewrite}.get(formats[0]):
        return decoded, lambda new: frame + rewrite(url, path, rest, new)
    return _open_text(frame, rest)


def _inflated(data: bytes) -> bytes:
    return gzip.decompress(data) if data.startswith(b"\x1f") else zlib.decompress(data)


def _open_text(frame: bytes, data: bytes) -> tuple[str, Writer]:
    try:
        whole = data.decode()
    except UnicodeDecodeError:
        whole = "\0"
    if "\0" in whole:
        raise EditError("The body is not in UTF-8, so it cannot be edited.")
    text = whole.strip(_MARGIN)
    before, _, after = whole.partition(text) if len(text) < len(whole) else ("", "", "")
    return text, lambda new: frame + f"{before}{new}{after}".encode()
