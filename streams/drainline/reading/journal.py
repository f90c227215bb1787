"""The one reader of a partition's journal, for those who do not write it.

`Journal` folds it. `read_entries` and `follow_entries` cost no fold, and so give void entries too.
"""

from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing
from functools import partial
from typing import NamedTuple, Self

from drainline.ports import Feed, Log, Reader, Record
from drainline.protocol.cells import Cells, MemoryCells
from drainline.protocol.contents import Contents
from drainline.protocol.entries import Entry
from drainline.protocol.frontier import TurnSummary, describe
from drainline.protocol.state import OpenTurn, PartitionState
from drainline.reading.checkpoints import Checkpoints, Found, Interest, apply
from drainline.reading.scan import open_reader, scan, scan_retained, settle
from drainline.wire.journal import decode_batch
from drainline.wire.names import Names


class Written(NamedTuple):
    """An entry, with the offset, the time and the writer of its record."""

    entry: Entry
    offset: int
    at: int
    writer: str


async def read_entries(
    reader: Reader, names: Names, partition: int, start: int, end: int
) -> AsyncGenerator[Written, None]:
    """Those of a range, less whatever a trim takes meanwhile."""
    async with aclosing(scan_retained(reader, names.journal, partition, start, end)) as fetches:
        async for records in fetches:
            for written in _decode(partition, records):
                yield written


async def follow_entries(feed: Feed, partition: int) -> AsyncGenerator[Written, None]:
    """Each as it is committed. The caller closes the feed."""
    while True:
        for written in _decode(partition, (await feed.next()).records):
            yield written


def _decode(partition: int, records: Iterable[Record]) -> Iterator[Written]:
    for record in records:
        batch = decode_batch(partition, record)
        for entry in batch.entries:
            yield Written(entry, record.offset, batch.at, batch.writer)


class Journal:
    """A fold from the newest checkpoint. `contents` has the named sessions, or all for None.

    To see what goes by, extend `apply` and `loaded`. To begin earlier, override `starting_point`.
    """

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
                await self.fold_to(end, reader)
        return self

    async def fold_to(self, end: int, reader: Reader) -> None:
        checkpoints = Checkpoints(self._log, reader, self._topic, self.state.partition)
        await checkpoints.despite_trims(partial(self._fold, checkpoints, end))

    def open_turn(self, session: str, turn_id: str) -> OpenTurn | None:
        turns = self.contents.open_turns(self.state, session)
        return next((turn for turn in turns if turn.turn_id == turn_id), None)

    def open_turns(self) -> Iterator[OpenTurn]:
        """All that are admitted or held, then the deferred ones that `contents` has."""
        yield from self.state.turns.values()
        yield from filter(None, map(self.contents.backlog.turn, self.state.backlog))

    def summaries(self) -> list[TurnSummary]:
        """As a frontier would list them."""
        return [describe(self.state, turn) for turn in self.open_turns()]

    async def starting_point(self, checkpoints: Checkpoints) -> Found | None:
        """Asked at first, and again if a trim overtakes the fold. None is offset 0."""
        return await checkpoints.shortcut(self.state.journal_offset)

    def loaded(self) -> None:
        """A checkpoint has just stood in for all that came before it."""

    def apply(self, written: Written) -> bool:
        """False if the entry is void."""
        return apply(self.state, written.writer, written.entry, self._interest)

    async def _fold(self, checkpoints: Checkpoints, end: int) -> None:
        partition, offset = self.state.partition, self.state.journal_offset
        must = not offset or offset < (await checkpoints.extent()).start
        if must and (found := await self.starting_point(checkpoints)):
            for key, _ in list(self._cells.scan(b"")):
                self._cells.put(key, None)
            self.state = PartitionState(partition)
            self.state = await checkpoints.load(found, self._interest)
            self.loaded()
        start = self.state.journal_offset
        async for fetch in scan(checkpoints.reader, self._topic, partition, start, end):
            for written in _decode(partition, fetch.records):
                self.apply(written)
            self.state.journal_offset = fetch.end


async def read_open_turns(
    log: Log, names: Names, partition: int, wanted: Callable[[OpenTurn], bool]
) -> tuple[Journal, list[OpenTurn]]:
    """It folds twice, so that only the sessions of the wanted turns are ever held in memory."""
    journal = await Journal(log, names, partition).catch_up()
    if sessions := {turn.session for turn in journal.state.turns.values() if wanted(turn)}:
        journal = await Journal(log, names, partition, sessions).catch_up()
    turns = journal.state.turns.values()
    return journal, [turn for turn in turns if turn.session in sessions and wanted(turn)]
