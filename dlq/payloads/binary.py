"""MessagePack, Avro and Protobuf, read into values that JSON can show."""

import base64
import io
import json
import re
import runpy
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import Any
from uuid import UUID

import confluent_kafka
import fastavro
import msgspec
from fastavro._read_py import read_data  # the compiled reader has no limit on depth or length
from fastavro.io.binary_decoder import BinaryDecoder
from fastavro.schema import SchemaParseException
from google.protobuf import descriptor_pool, json_format, message_factory, unknown_fields
from google.protobuf.descriptor import FileDescriptor
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.empty_pb2 import Empty
from google.protobuf.message import DecodeError

from dlq.conventions.values import printable
from dlq.payloads import registry
from dlq.payloads.registry import Undecodable

MOST_VALUES = 200_000
DEEPEST = 100
MISMATCH = (
    ValueError, LookupError, TypeError, EOFError, ArithmeticError, RecursionError, AttributeError,
    struct.error, SchemaParseException, DecodeError, json_format.Error,
)  # fmt: skip
# A schema may import these files without the registry holding them.
_BUILT_IN = re.compile(r"(google/protobuf|google/type|confluent|confluent/types?)/[a-z_]+\.proto")


def as_json(value: Any) -> str:
    return json.dumps(_plain(value, DEEPEST, iter(range(MOST_VALUES, 0, -1))), ensure_ascii=False)


def _plain(value: Any, depth: int, allowance: Iterator[int]) -> Any:
    if not depth or not next(allowance, 0):
        raise Undecodable(f"It has more than {MOST_VALUES:,} values, or {DEEPEST} levels.")
    match value:
        case dict():
            return {
                str(_plain(k, depth - 1, allowance)): _plain(v, depth - 1, allowance)
                for k, v in value.items()
            }
        case list() | tuple():
            return [_plain(item, depth - 1, allowance) for item in value]
        case msgspec.msgpack.Ext():
            return {"extension": value.code, "bytes_base64": base64.b64encode(value.data).decode()}
        case bytes():
            text, kind = printable(value)
            return text if kind == "text" else {"bytes_base64": base64.b64encode(value).decode()}
    return value if value is None or isinstance(value, str | int | float) else str(value)


def decode_messagepack(data: bytes) -> str:
    try:
        value = msgspec.msgpack.decode(data)
    except MISMATCH:
        raise Undecodable("It is not valid MessagePack.") from None
    return as_json(value)


def schema_address(frame: bytes) -> tuple[str, bytes] | None:
    """Return where a registry keeps the schema that these bytes name, and the bytes that follow."""
    if frame[:1] == b"\0" and len(frame) >= 5:
        return f"schemas/ids/{int.from_bytes(frame[1:5])}", frame[5:]
    if frame[:1] == b"\1" and len(frame) >= 17:
        return f"schemas/guids/{UUID(bytes=frame[1:17])}", frame[17:]
    return None


def decode_with_schema(url: str, path: str, data: bytes) -> tuple[str, str]:
    """Return the format and the JSON text."""
    kind = registry.fetch(url, path).kind
    try:
        if kind == "JSON":
            return "json", data.decode()
        return (
            ("protobuf", as_json(protobuf_fields(read_protobuf(url, path, data)[1])))
            if kind == "PROTOBUF"
            else ("avro", _avro(url, path, data))
        )
    except Undecodable:
        raise
    except MISMATCH:
        raise Undecodable(f"It does not fit its {kind.title()} schema, {path}.") from None


class _BoundedDecoder(BinaryDecoder):
    """An array of nulls takes no bytes, so three bytes can claim a million items."""

    items = 0

    def iter_array(self) -> Iterator[None]:
        for _ in super().iter_array():  # type: ignore[no-untyped-call]
            self.items += 1
            if self.items > MOST_VALUES:
                raise Undecodable(f"It has more than {MOST_VALUES:,} values.")
            yield None


@lru_cache(maxsize=256)
def avro_schema(url: str, path: str) -> tuple[Any, dict[str, Any]]:
    schema = registry.fetch(url, path)
    named: dict[str, Any] = {}
    for each in registry.dependencies(url, schema).values():
        fastavro.parse_schema(json.loads(each.schema), named)
    return fastavro.parse_schema(json.loads(schema.schema), named), named


def read_avro(stream: io.BytesIO, schema: Any, named: dict[str, Any]) -> Any:
    return read_data(_BoundedDecoder(stream), schema, {"writer": named, "reader": {}})  # type: ignore[no-untyped-call]


def _avro(url: str, path: str, data: bytes) -> str:
    stream = io.BytesIO(data)
    value = read_avro(stream, *avro_schema(url, path))
    if stream.read(1):
        raise ValueError("Bytes are left over.")
    return as_json(value)


@lru_cache(maxsize=256)
def _protobuf_file(url: str, path: str) -> FileDescriptor:
    schema = registry.fetch(url, path)
    pool = descriptor_pool.DescriptorPool()
    added: set[str] = set()

    def add(file: FileDescriptorProto) -> None:
        added.add(file.name)
        for name in file.dependency:
            if name not in added:
                add(_built_in(name))
        pool.Add(file)

    for name, each in [*registry.dependencies(url, schema).items(), ("(the message)", schema)]:
        if not name.startswith("google/protobuf/"):
            file = FileDescriptorProto.FromString(base64.b64decode(each.schema))
            file.name = name
            if name not in added:
                add(file)
    found: FileDescriptor = pool.FindFileByName("(the message)")
    return found


@lru_cache(maxsize=128)
def _built_in(name: str) -> FileDescriptorProto:
    """Return one of Google's or Confluent's own files, from their packages."""
    missing = Undecodable(f"Its schema imports {name[:200]}, which the Schema Registry does not give.")
    if not _BUILT_IN.fullmatch(name):
        raise missing
    # Some of Confluent's clients have written `types` for `type`.
    module = name.replace("/types/", "/type/").removesuffix(".proto") + "_pb2"
    try:
        if name.startswith("google/"):
            compiled = import_module(module.replace("/", ".")).DESCRIPTOR
        else:
            # Importing it would import Confluent's registry client, which needs packages that we do not.
            path = Path(confluent_kafka.__file__).parent / "schema_registry" / f"{module}.py"
            compiled = runpy.run_path(str(path))["DESCRIPTOR"]
    except (ImportError, OSError):
        raise missing from None
    file = FileDescriptorProto.FromString(compiled.serialized_pb)
    file.name = name
    return file


def read_protobuf(url: str, path: str, data: bytes) -> tuple[bytes, Any]:
    """Return the bytes that name the message's type in the schema's file, and the message after them."""
    file, stream = _protobuf_file(url, path), io.BytesIO(data)
    read: Callable[[], int] = BinaryDecoder(stream).read_long  # type: ignore[no-untyped-call]
    first, *rest = [read() for _ in range(read())] or [0]
    declared = FileDescriptorProto.FromString(file.serialized_pb).message_type[first]
    descriptor = file.message_types_by_name[declared.name]
    for position in rest:
        descriptor = descriptor.nested_types[position]
    return data[: stream.tell()], message_factory.GetMessageClass(descriptor).FromString(stream.read())


def protobuf_fields(message: Any) -> dict[str, Any]:
    return json_format.MessageToDict(
        message,
        always_print_fields_with_no_presence=True,
        preserving_proto_field_name=True,
        descriptor_pool=message.DESCRIPTOR.file.pool,
    )


def decode_schemaless_protobuf(data: bytes) -> str:
    """Return fields by number, for a body whose schema is not known."""
    try:
        return as_json(_numbered(data, depth=8))
    except DecodeError:
        raise Undecodable("It is not valid Protobuf.") from None


def _numbered(data: bytes, depth: int) -> dict[int, Any]:
    fields: dict[int, list[Any]] = {}
    for field in unknown_fields.UnknownFieldSet(Empty.FromString(data)):  # type: ignore[attr-defined]
        if not field.field_number or not isinstance(field.data, int | bytes):
            raise DecodeError  # a group, which no current schema has
        fields.setdefault(field.field_number, []).append(_guess(field.data, depth))
    return {number: values if len(values) > 1 else values[0] for number, values in fields.items()}


def _guess(value: int | bytes, depth: int) -> Any:
    if isinstance(value, int) or not depth or printable(value)[1] == "text":
        return value
    try:
        return _numbered(value, depth - 1)
    except DecodeError:
        return value
