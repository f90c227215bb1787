"""The journal's records, and stored forms of its fold."""

import io
from typing import Any, get_args

import fastavro

from drainline.errors import InvalidInput, NewerFormat, UnreadableLog
from drainline.ports import Record
from drainline.protocol import levels
from drainline.protocol.entries import (
    Batch,
    Change,
    Entry,
    Image,
    SeenId,
    Timer,
    TurnPart,
)
from drainline.protocol.policy import AcceptedLoss, Cordon, Policy, Routing, Scope
from drainline.protocol.state import OpenTurn, PartitionState, Party, Snapshot, Tally, ranges
from drainline.wire import avro

_POLICY = (Policy, Cordon, Scope, AcceptedLoss, Routing)
_JOURNAL = avro.load("journal")
_BATCH = avro.Codec(_JOURNAL, (Batch, Change, SeenId, Timer, TurnPart, *get_args(Entry), *_POLICY))
_HEAD = fastavro.parse_schema({**_JOURNAL, "fields": _JOURNAL["fields"][1:3]})
_HEADERS = tuple(_BATCH.at(version).header for version in range(1, _BATCH.version + 1))
_PARTITION = avro.load("partition")
_SNAPSHOT = avro.Codec(_PARTITION, (Snapshot, PartitionState, Party, Tally, OpenTurn, *_POLICY))
_TURN = avro.Codec(avro.part(_PARTITION, "OpenTurn"), (OpenTurn,))

STORE_FORMAT = f"{_SNAPSHOT.version}-{_SNAPSHOT.header.hex()[4:20]}"
"""Names local copies of the fold, so that each format keeps its own."""


def encode_batch(batch: Batch) -> bytes:
    version = max(map(levels.needed_by, batch.entries), default=levels.FIRST)
    return _BATCH.at(version).encode(batch)


def decode_batch(partition: int, record: Record) -> Batch:
    try:
        batch: Batch = _BATCH.decode(record.value or b"")
    except (InvalidInput, NewerFormat) as error:
        which = f"The record at offset {record.offset} of journal partition {partition}"
        if isinstance(error, NewerFormat):
            raise error.of(which) from None
        raise UnreadableLog(
            f"{which} is not one that any release of Drainline writes. Only workers may have the "
            "right to write the journal."
        ) from None
    return batch


def peek_batch(record: Record) -> tuple[str, int] | None:
    """A batch's writer and sequence number, without decoding its entries."""
    data = record.value or b""
    if not data.startswith(_HEADERS):
        return None
    buffer = io.BytesIO(data)
    buffer.seek(len(_BATCH.header))
    try:
        head: Any = fastavro.schemaless_reader(buffer, _HEAD, None)
    except Exception:  # Whatever damaged bytes lead to. `decode_batch` says what is wrong.
        return None
    return head["writer"], head["sequence"]


def encode_state(state: PartitionState, *, with_turns: bool = True) -> bytes:
    snapshot = Snapshot(state, [])
    if with_turns:
        snapshot = Snapshot(state, list(state.turns.values()), ranges(state.backlog))
    version = max(state.policy.level, levels.needed_by_tallies(state.tallies))
    return _SNAPSHOT.at(version).encode(snapshot)


def decode_state(data: bytes) -> PartitionState:
    snapshot: Snapshot = _SNAPSHOT.decode(data)
    return snapshot.restore()


def encode_open_turn(turn: OpenTurn) -> bytes:
    return _TURN.encode(turn)


def decode_open_turn(data: bytes) -> OpenTurn:
    turn: OpenTurn = _TURN.decode(data)
    return turn


def encode_image(image: Image) -> bytes:
    """As a batch of nobody's, so that it has the journal's format version."""
    return encode_batch(Batch("", 0, 0, [image]))


def decode_image(data: bytes) -> Image:
    match _BATCH.decode(data).entries:
        case [Image() as image]:
            return image
    raise InvalidInput("The value is not the image of a session.")
