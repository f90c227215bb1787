"""The versions of each kind of record, and Avro's two framings.

docs/internals/formats.md has the rules.
"""

import io
import json
from functools import cache
from typing import Any

import fastavro
from fastavro.schema import fingerprint, to_parsing_canonical_form

from drainline.errors import InvalidInput, NewerFormat
from drainline.wire.definitions import folder

STAMP = "format_version"
"""The first field of each record that Drainline stores, so that any reader can find it."""

_SINGLE_OBJECT, _MARK_SIZE = b"\xc3\x01", 10
_REGISTERED, FRAME_SIZE = b"\0", 5
_WIDE_JSON = tuple(first.encode("utf-16-be") for first in "{ \t\r\n")


def is_avro(data: bytes) -> bool:
    return data.startswith(_SINGLE_OBJECT) or schema_id_of(data) is not None


def schema_id_of(data: bytes) -> int | None:
    """The id in a Schema Registry frame. JSON in UTF-16 also starts with a zero, but has none."""
    framed = data.startswith(_REGISTERED) and len(data) > FRAME_SIZE
    if framed and not data.startswith(_WIDE_JSON):
        return int.from_bytes(data[1:FRAME_SIZE])
    return None


def version_of(data: bytes) -> int:
    """Of a record in single-object encoding."""
    return _stamp_at(data, _MARK_SIZE)[0]


def framed(data: bytes, schema_id: int) -> bytes:
    """A record in single-object encoding, with a registry's frame in place of its mark."""
    return _REGISTERED + schema_id.to_bytes(FRAME_SIZE - 1) + data[_MARK_SIZE:]


@cache
def released() -> list[Any]:
    paths = sorted((folder("schemas") / "released").glob("*.avsc"))
    return [json.loads(path.read_text(encoding="utf-8")) for path in paths]


class Format:
    """Writes the present version of a record, and reads every released one as if it were that."""

    def __init__(self, schema: Any) -> None:
        self.name: str = schema["name"]
        self.version: int = schema.get("version", 1)
        self.header = _mark(schema) + _stamp(schema)
        self._stamp, self._body = _stamp(schema), _parsed_body(schema)
        older = [s for s in released() if s["name"] == self.name and s["version"] < self.version]
        # For each way that a record can begin: the schema that wrote it, or None for this one.
        self._writers = {
            prefix: None if each is schema else _parsed_body(each)
            for each in (*older, schema)
            for prefix in (_mark(each) + _stamp(each), _stamp(each))
            if prefix
        }

    def framing(self, schema_id: int | None) -> bytes:
        """Single-object encoding, or a frame with the id that a registry gave the schema."""
        return self.header if schema_id is None else framed(self.header, schema_id)

    def write(self, plain: Any, schema_id: int | None = None) -> bytes:
        buffer = io.BytesIO()
        buffer.write(self.framing(schema_id))
        fastavro.schemaless_writer(buffer, self._body, plain)
        return buffer.getvalue()

    def read(self, data: bytes) -> Any:
        """The fields after the stamp. A record in a union is a pair of its name and its fields."""
        if data.startswith(self.header):
            return read_body(self.name, data, len(self.header), self._body)
        # The stamp names the schema, so reading a framed record takes no registry.
        framed = schema_id_of(data) is not None
        start, end = (FRAME_SIZE, FRAME_SIZE) if framed else (0, _MARK_SIZE)
        if self._stamp and is_avro(data):
            version, end = _stamp_at(data, end)
            self.check(version)
        if data[start:end] not in self._writers:
            raise InvalidInput(
                f"The value is not a {self.name} in Avro single-object encoding: it starts with "
                f"{data[: len(self.header)].hex() or 'nothing'}, not {self.header.hex()}. Encode "
                "it with this version's schema."
            )
        if (writer := self._writers[data[start:end]]) is None:
            return read_body(self.name, data, end, self._body)
        return read_body(self.name, data, end, writer, self._body)

    def stamped(self, fields: dict[str, Any]) -> dict[str, Any]:
        """The fields of a record that is to be written as JSON."""
        return {STAMP: self.version, **fields}

    def unstamped(self, fields: Any) -> dict[str, Any]:
        """The other fields of a record that was read as JSON."""
        if not isinstance(fields, dict):
            raise InvalidInput(f"The value is not a JSON object. Send a {self.name} as {{...}}.")
        version = 1 if fields.get(STAMP) is None else fields[STAMP]
        if type(version) is not int or not 0 < version < 1 << 31:
            raise InvalidInput(f"The {STAMP} is {version!r:.60}. Leave it out.")
        self.check(version)
        return {name: value for name, value in fields.items() if name != STAMP}

    def check(self, version: int) -> None:
        if version > self.version:
            raise NewerFormat(f"A {self.name} record", version, self.version)


def read_body(name: str, data: bytes, start: int, writer: Any, reader: Any = None) -> Any:
    buffer = io.BytesIO(data)
    buffer.seek(start)
    try:
        plain = fastavro.schemaless_reader(buffer, writer, reader, return_record_name=True)
    except Exception as error:  # fastavro raises whatever the damaged bytes lead to.
        raise InvalidInput(
            f"The value is a damaged Avro {name} ({type(error).__name__})."
        ) from None
    if buffer.tell() != len(data):
        raise InvalidInput(f"The value is a damaged Avro {name}: bytes follow its end.")
    return plain


def body(schema: Any) -> Any:
    """A schema without its stamp."""
    return {**schema, "fields": [field for field in schema["fields"] if field["name"] != STAMP]}


def _parsed_body(schema: Any) -> Any:
    return fastavro.parse_schema(body(schema))


def _mark(schema: Any) -> bytes:
    digest = fingerprint(to_parsing_canonical_form(schema), "CRC-64-AVRO")
    return _SINGLE_OBJECT + bytes.fromhex(digest)


def _stamp(schema: Any) -> bytes:
    buffer = io.BytesIO()
    if schema["fields"][0]["name"] == STAMP:
        fastavro.schemaless_writer(buffer, "int", schema["version"])
    return buffer.getvalue()


def _stamp_at(data: bytes, start: int) -> tuple[int, int]:
    """The version, or 0 if there is none, and where it ends."""
    buffer = io.BytesIO(data[start : start + 2])
    try:
        version: Any = fastavro.schemaless_reader(buffer, "int", None)
    except (EOFError, IndexError, TypeError):
        version = 0
    return version, start + buffer.tell()
