"""The header that lets a reader find checkpoints without decoding the journal."""

from drainline.ports import Headers, Record
from drainline.protocol.entries import Batch, Checkpoint

PART, LAST = b"part", b"last"
_HEADER = "checkpoint"


def headers_for(batch: Batch) -> Headers:
    entry = batch.entries[0]
    return [(_HEADER, LAST if entry.last else PART)] if isinstance(entry, Checkpoint) else ()


def mark_of(record: Record) -> bytes | None:
    """`PART` or `LAST` for a slice of a checkpoint."""
    return dict(record.headers).get(_HEADER) if record.headers else None
