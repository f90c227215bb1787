"""Streamed output. schemas/chunks.avsc documents the fields."""

import json
from dataclasses import dataclass

from drainline.errors import UnreadableLog
from drainline.protocol import jsonvalue
from drainline.wire import avro
from drainline.wire.formats import is_avro
from drainline.wire.turns import to_json


@dataclass
class Item:
    step: str | None
    reset: bool
    data: str
    """JSON text."""


@dataclass
class Chunks:
    turn_id: str
    offset: int
    attempt: int
    sequence: int
    keep: list[str] | None
    items: list[Item]


_CHUNKS = avro.Codec(avro.load("chunks"), (Chunks, Item))


def encode(chunks: Chunks, format: str, schema_id: int | None = None) -> bytes:
    if format == "avro":
        return _CHUNKS.encode(chunks, schema_id)
    items = b",".join(to_json(vars(item), ("data",)) for item in chunks.items).decode()
    return to_json(_CHUNKS.stamped({**vars(chunks), "items": f"[{items}]"}), ("items",))


def decode(data: bytes | None) -> Chunks:
    try:
        if data and is_avro(data):
            chunks: Chunks = _CHUNKS.decode(data)
        else:
            chunks = _CHUNKS.from_plain(_CHUNKS.unstamped(json.loads(data or b"")))
            for item in chunks.items:
                item.data = jsonvalue.dumps(item.data)
    except (KeyError, TypeError, ValueError, RecursionError) as error:
        raise UnreadableLog(f"The chunks topic holds a foreign record ({error!s:.200}).") from None
    return chunks
