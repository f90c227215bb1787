"""Channels' values under the hash of their content, so that what is unchanged is stored once.

A list is a chain of cells, each with one item and the key of the cell before it. Appending to a
conversation therefore writes only the new messages.
"""

import base64
import hashlib
from collections.abc import Iterator, MutableMapping
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

PREFIX = "langgraph:"
CELL = f"{PREFIX}="

Reference = list[Any]
"""Whether the value is a list, and the key of its last cell."""


def pack(serde: SerializerProtocol, value: Any) -> str:
    kind, data = serde.dumps_typed(value)
    return f"{kind}:{base64.b64encode(data).decode()}"


def unpack(serde: SerializerProtocol, text: str) -> Any:
    kind, _, data = text.rpartition(":")
    return serde.loads_typed((kind, base64.b64decode(data)))


def store(serde: SerializerProtocol, value: Any, cells: dict[str, Any]) -> Reference:
    last = None
    for item in value if type(value) is list else [value]:
        cell = [last, pack(serde, item)]
        last = CELL + hashlib.sha256(f"{last} {cell[1]}".encode()).hexdigest()[:32]
        cells[last] = cell
    return [type(value) is list, last]


def load(serde: SerializerProtocol, reference: Reference, cells: MutableMapping[str, Any]) -> Any:
    items = [unpack(serde, cells[key][1]) for key in chain(reference, cells)][::-1]
    return items if reference[0] else items[0]


def chain(reference: Reference, cells: MutableMapping[str, Any]) -> Iterator[str]:
    key = reference[1]
    while key is not None:
        yield key
        key = cells[key][0]
