"""Find a checkpoint in a journal, and load it."""

import asyncio
from collections.abc import Awaitable, Callable, Container
from contextlib import aclosing
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

from drainline.errors import UnreadableLog
from drainline.ports import Extent, Log, OutOfRange, Reader, Record
from drainline.protocol import fold
from drainline.protocol.contents import Contents
from drainline.protocol.entries import Batch, Checkpoint, Entry
from drainline.protocol.state import PartitionState
from drainline.reading.scan import scan
from drainline.wire import checkpoints, journal
from drainline.wire.frames import Joiner

T = TypeVar("T")

_NEAR = 16
"""Offsets that are quicker to fold than to search. Few, because a record can hold megabytes."""


class Found(NamedTuple):
    """A complete checkpoint. It needs the journal from `as_of` up to `end`."""

    as_of: int
    end: int
    size: int


@dataclass
class Interest:
    """Where a reader keeps sessions' contents, and of which ones. None means all."""

    contents: Contents
    sessions: Container[str] | None = None

    def of(self, session: str | None) -> Contents | None:
        wanted = self.sessions is None or (session is not None and session in self.sessions)
        return self.contents if wanted else None


def apply(state: PartitionState, writer: str, entry: Entry, interest: Interest | None) -> bool:
    contents = interest.of(fold.session_of(state, entry, interest.contents)) if interest else None
    return fold.apply(state, writer, entry, contents)


@dataclass
class Checkpoints:
    """One partition's. Nothing else may follow that partition on the reader meanwhile."""

    log: Log
    reader: Reader
    topic: str
    partition: int

    async def extent(self) -> Extent:
        return (await self.log.extents(self.topic, [self.partition]))[self.partition]

    async def despite_trims(self, action: Callable[[], Awaitable[T]]) -> T:
        """Start again whenever a trim takes what the action was reading."""
        while True:
            try:
                return await action()
            except OutOfRange as error:
                if not error.deleted:
                    raise

    async def shortcut(self, offset: int) -> Found | None:
        """The checkpoint that a fold at this offset must load, or would save time by loading."""
        extent = await self.extent()
        if offset < extent.start:
            found = await self.newest(extent.start, extent.stable)
            if found is None or found.as_of < extent.start:
                raise self._missing(extent)
            return found
        if extent.stable - offset < _NEAR:
            return None
        found = await self.newest(offset, extent.stable)
        return found if found and found.as_of - offset >= _NEAR else None

    async def newest(self, start: int, end: int) -> Found | None:
        """The last that ends in a range. It reads backwards, in growing windows."""
        window = _NEAR
        while start < end:
            lower, last = max(start, end - window), None
            async for fetch in scan(self.reader, self.topic, self.partition, lower, end):
                last = next(filter(_is_last, reversed(fetch.records)), last)
            if last is not None:
                return self._found(last)
            end, window = lower, 2 * window
        return None

    async def oldest(self) -> Found | None:
        """Where the longest fold of the journal begins, unless that is offset 0."""
        extent = await self.extent()
        if not extent.start:
            return None
        fetches = scan(self.reader, self.topic, self.partition, extent.start, extent.stable)
        async with aclosing(fetches):
            async for fetch in fetches:
                for found in map(self._found, filter(_is_last, fetch.records)):
                    if found.as_of >= extent.start:
                        return found
        raise self._missing(extent)

    async def load(self, found: Found, interest: Interest | None = None) -> PartitionState:
        """The fold up to the checkpoint's first slice. `interest` must start empty."""
        state: PartitionState | None = None
        between: list[Batch] = []
        joiner, opening = Joiner(), None
        fetches = scan(self.reader, self.topic, self.partition, found.as_of, found.end)
        async with aclosing(fetches):
            async for fetch in fetches:
                for record in fetch.records:
                    if opening is not None and not checkpoints.mark_of(record):
                        continue
                    batch = journal.decode_batch(self.partition, record)
                    entry = batch.entries[0]
                    if isinstance(entry, Checkpoint) and entry.as_of == found.as_of:
                        opening = opening or (record.offset, batch.writer, entry.ahead)
                        for value in self._join(joiner, entry):
                            if state is None:
                                state = journal.decode_state(value)
                            elif interest is not None:
                                image = journal.decode_image(value)
                                if contents := interest.of(image.session):
                                    contents.install(image)
                        await asyncio.sleep(0)  # A long load must not starve running turns.
                    elif opening is None:
                        between.append(batch)
                if state is not None and interest is None:
                    break
        if state is None or opening is None:
            raise self._damaged(found.as_of)
        state.journal_offset, writer, ahead = opening
        for batch in between:
            if batch.writer != writer or batch.sequence not in ahead:
                for entry in batch.entries:
                    apply(state, batch.writer, entry, interest)
        return state

    def _join(self, joiner: Joiner, entry: Checkpoint) -> list[bytes]:
        if entry.start != joiner.position:
            raise self._damaged(entry.as_of)
        return joiner.add(entry.data)

    def _found(self, record: Record) -> Found:
        batch = journal.decode_batch(self.partition, record)
        entry = batch.entries[0]
        assert isinstance(entry, Checkpoint)
        return Found(entry.as_of, record.offset + 1, entry.start + len(entry.data))

    def _missing(self, extent: Extent) -> UnreadableLog:
        return UnreadableLog(
            f"Partition {self.partition} of {self.topic} is deleted below offset {extent.start}, "
            "and no complete checkpoint follows. Restore the topic, or move to a new pool. Keep "
            "its retention at -1, and trim only with `drainline trim`."
        )

    def _damaged(self, as_of: int) -> UnreadableLog:
        return UnreadableLog(
            f"The checkpoint as of offset {as_of} in partition {self.partition} of {self.topic} "
            "lacks records. Check that the topic is not compacted, and see the brokers' logs."
        )


def _is_last(record: Record) -> bool:
    return checkpoints.mark_of(record) == checkpoints.LAST
