"""A pool's subjects in a Schema Registry, and turns that name their schema by its id there."""

import json
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any
from uuid import UUID

import fastavro
from fastavro.schema import to_parsing_canonical_form

from drainline.errors import InvalidInput
from drainline.ports import Record, Registry, SchemaId
from drainline.protocol.control.state import Settings
from drainline.wire import avro, formats
from drainline.wire.names import Names

SCHEMA_HEADER = "__value_schema_id"
"""Where newer serializers can put the frame, in place of before the value."""
_BY_GUID, _GUID_FRAME = b"\x01", 17

Schemas = Mapping[SchemaId, str] | None
"""By id. None without a registry."""

_SCALARS = ("null", "boolean", "int", "long", "float", "double", "string", "bytes")


def subjects(names: Names) -> dict[str, str]:
    """The schema of each topic that others may use. Drainline's own topics are never framed."""
    return {
        names.turns: "turn",
        names.completions: "completion",
        names.chunks: "chunks",
        names.frontiers: "frontier",
    }


async def register(
    registry: Registry | None, names: Names, settings: Settings, *topics: str, version: int = 1
) -> dict[str, int]:
    """The id with which to frame each topic's records. Empty if they are not to be framed."""
    if registry is None and settings.schema_registry:
        raise InvalidInput(
            f"Pool {names.pool} was created with a Schema Registry. Give its URL with "
            "--schema-registry, schema_registry= or DRAINLINE_SCHEMA_REGISTRY."
        )
    if registry is None or settings.format != "avro":
        return {}
    texts = {topic: json.dumps(avro.load(subjects(names)[topic], version)) for topic in topics}
    return {topic: await registry.register(f"{topic}-value", texts[topic]) for topic in topics}


async def register_turns(
    registry: Registry | None, names: Names, settings: Settings, level: int
) -> list[int]:
    """An id for each version of a turn that the level has. Empty if turns are not to be framed."""
    ids: list[int] = []
    for version in range(1, level + 1):
        ids += (await register(registry, names, settings, names.turns, version=version)).values()
    return ids


def value_of(record: Record) -> bytes | None:
    """A turn's value, with its frame if that came in a header. JSON needs none."""
    for name, frame in record.headers:
        if name == SCHEMA_HEADER and frame and record.value and record.value[:1] != b"{":
            return frame + record.value
    return record.value


def schema_id_of(value: bytes) -> SchemaId | None:
    if value.startswith(_BY_GUID) and len(value) > _GUID_FRAME:
        return UUID(bytes=value[1:_GUID_FRAME])
    return formats.schema_id_of(value)


async def schemas_of(registry: Registry | None, records: Iterable[Record]) -> Schemas:
    """What these turns need in order to be read, as far as the registry has it."""
    if registry is None:
        return None
    ids = {schema_id_of(value_of(record) or b"") for record in records}
    return {n: text for n in ids if n is not None and (text := await registry.schema(n))}


def read_turn(value: bytes, schemas: Schemas) -> dict[str, Any] | None:
    """The fields of a framed turn, by the sender's own schema. None if it is not framed."""
    if (number := schema_id_of(value)) is None:
        return None
    if schemas is None:
        raise InvalidInput(
            "The record has Schema Registry framing, but the worker has no registry. Start "
            "workers with --schema-registry, or send JSON."
        )
    if number not in schemas:
        raise InvalidInput(
            f"The Schema Registry has no schema {number} that workers may read. Send with the "
            "registry that they use, and let them read its subject."
        )
    if (writer := _flat_record(schemas[number])) is None:
        raise InvalidInput(
            f"Schema {number} is not an Avro record of simple fields. Use schemas/turn.avsc, or "
            "some of its fields, with the input as JSON text."
        )
    frame = _GUID_FRAME if isinstance(number, UUID) else formats.FRAME_SIZE
    return dict(formats.read_body("Turn", value, frame, writer))


@lru_cache(maxsize=256)
def _flat_record(text: str) -> Any:
    """With nesting, a few bytes could ask for any amount of time and memory."""
    try:
        # The canonical form has no logical types, so values stay plain.
        schema = json.loads(to_parsing_canonical_form(json.loads(text)))
        types = [field["type"] for field in schema["fields"]]
        branches = [each for t in types for each in (t if isinstance(t, list) else [t])]
        if all(each in _SCALARS or each["type"] == "enum" for each in branches):
            return fastavro.parse_schema(schema)
    except Exception:  # It may be Protobuf, or anything that fastavro stumbles over.
        return None
    return None
