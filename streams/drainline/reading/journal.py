"""A partition's journal, folded from its newest checkpoint by someone who does not write it."""

from collections.abc import Callable, Iterable
from functools import partial
from typing import Self

from drainline.ports import Log
from drainline.protocol.cells import SESSIONS, Cells, MemoryCells
from drainline.protocol.contents import Contents
from drainline.protocol.entries import Batch, Entry
from drainline.protocol.state import PartitionState
from drainline.reading.checkpoints import Checkpoints, Found, Interest, apply
from drainline.reading.scan import open_reader, scan, settle
from drainline.wire.journal import decode_batch
from drainline.wire.names import Names


class Journal:
    """`contents` has the sessions that are named, or all for None."""

    def __init__(
        self,
        log: Log,
        names: Names,
        partition: int,
        sessions: Iterable[str] | None = (),
        cells: Cells | None = None,
        view: type[Contents] = Contents,
    ) -> None:
        self.state = PartitionState(partition)
        self._cells = MemoryCells() if cells is None else cells
        self.contents = view(self._cells)
        self.observer: Callable[[Entry], None] | None = None
        """Sees each entry that is not void, unless a checkpoint stood in for it."""
        self._log, self._topic = log, names.journal
        named = None if sessions is None else frozenset(sessions)
        self._interest = None if named == frozenset() else Interest(self.contents, named)

    async def catch_up(self, *, patient: bool = False) -> Self:
        """Fold all that is committed. If `patient`, also wait out what is being committed."""
        log, topic, partition = self._log, self._topic, self.state.partition
        if patient:
            end = (await log.extents(topic, [partition]))[partition].end
        else:
            end = (await settle(log, topic, [partition]))[partition].stable
        if self.state.journal_offset < end:
            async with open_reader(log) as reader:
                checkpoints = Checkpoints(log, reader, topic, partition)
                await checkpoints.despite_trims(partial(self._read, checkpoints, end))
        return self

    async def _read(self, checkpoints: Checkpoints, end: int) -> None:
        partition, offset = self.state.partition, self.state.journal_offset
        must = not offset or offset < (await checkpoints.extent()).start
        if must and (found := await self._starting_point(checkpoints)):
            for key, _ in list(self._cells.scan(SESSIONS)):
                self._cells.put(key, None)
            self.state = PartitionState(partition)
            self.state = await checkpoints.load(found, self._interest)
            self._loaded()
        start = self.state.journal_offset
        async for fetch in scan(checkpoints.reader, self._topic, partition, start, end):
            for record in fetch.records:
                batch = decode_batch(partition, record)
                for entry in batch.entries:
                    self._apply(batch, entry)
            self.state.journal_offset = fetch.end

    async def _starting_point(self, checkpoints: Checkpoints) -> Found | None:
        return await checkpoints.shortcut(self.state.journal_offset)

    def _loaded(self) -> None:
        """A checkpoint has just stood in for all that came before it."""

    def _apply(self, batch: Batch, entry: Entry) -> bool:
        applied = apply(self.state, batch.writer, entry, self._interest)
        if applied and self.observer:
            self.observer(entry)
        return applied
