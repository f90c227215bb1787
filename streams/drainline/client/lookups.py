"""Finding outcomes that were written before anybody here waited for them.

Concurrent look-ups share their reads, and all reads of a topic share one connection.
"""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from drainline.client.inbox import Inbox, Slot
from drainline.client.tasks import Rounds, Tasks
from drainline.errors import InvalidInput, OutcomeDeleted
from drainline.ports import Log, OutOfRange, Reader, Record
from drainline.protocol.events import Completion
from drainline.reading.scan import scan
from drainline.reading.sessions import fold_journal
from drainline.wire import turns
from drainline.wire.names import Names

_SKEW_MS = 600_000
"""How far workers' clocks may differ, and so how far timestamps may be out of order."""


class Lookups:
    def __init__(self, log: Log, names: Names, inbox: Inbox, tasks: Tasks) -> None:
        self._log, self._names, self._inbox = log, names, inbox
        self._reader: Reader | None = None
        self._one_fold = asyncio.Lock()
        self._replays = Rounds(tasks, self._replay)
        self._resends = Rounds(tasks, self._read_resends)
        self._deletions = Rounds(tasks, self._read_closed)

    async def by_id(self, session: str, partition: int, turn_id: str) -> Slot:
        slot = self._inbox.slot(session, partition, turn_id)
        await self._replays.ask(partition, (0, False))
        return slot

    async def original(self, duplicate: Completion) -> Slot:
        """The turn that this one repeats, which may still be running."""
        partition, offset = duplicate.partition, duplicate.duplicate_of
        assert offset is not None
        slot = self._inbox.slot(duplicate.session, partition, offset)
        since = duplicate.original_at or 0
        if slot.event is None:
            await self._replays.ask(partition, (since, False))
        if slot.event is None and offset in await self._deletions.ask(partition, (offset, since)):
            # Its event was committed with the journal's record, but may not be readable yet.
            await self._replays.ask(partition, (since, True))
            if slot.event is None:
                raise OutcomeDeleted(
                    f"Turn {duplicate.turn_id!r} of session {duplicate.session!r} has already "
                    f"ended, and retention has deleted its outcome from {self._names.completions}. "
                    "It did not run again. Read the session's state, or use a new turn_id."
                )
        return slot

    async def resend(self, rejection: Completion, rejected: Slot) -> Slot:
        """The last turn sent under a rejected turn's id, or else the rejection's own slot."""
        session, partition = rejection.session, rejection.partition
        resends = await self._resends.ask(partition, rejection)
        offset = resends.get((session, rejection.turn_id), rejection.offset)
        if offset <= rejection.offset:
            return rejected
        slot = self._inbox.slot(session, partition, offset)
        await self._replays.ask(partition, (0, False))
        return slot

    async def close(self) -> None:
        if self._reader is not None:
            await self._reader.close()

    async def _replay(self, partition: int, asked: list[tuple[int, bool]]) -> None:
        """Deliver old events again: each asker gives a time, and whether to wait out commits."""
        topic = self._names.completions
        extent = (await self._log.extents(topic, [partition]))[partition]
        since = min(since for since, _ in asked)
        start = await self._log.offset_at(topic, partition, since) if since else extent.start
        end = extent.end if any(patient for _, patient in asked) else extent.stable
        # A search by time can miss what a transaction has not yet committed.
        async for records in self._read(
            topic, partition, extent.stable if start is None else start, end
        ):
            self._inbox.deliver(partition, records)

    async def _read_closed(self, partition: int, asked: list[tuple[int, int]]) -> set[int]:
        """Of these (input offset, time) turns, those that have ended and may be out of retention.

        Only the journal tells a running turn from one whose event is gone. Folding it is slow, so
        that is left out while the topic still reaches back far enough.
        """
        topic = self._names.completions
        if not (await self._log.extents(topic, [partition]))[partition].start:
            return set()
        since = max(0, min(since for _, since in asked) - _SKEW_MS)
        oldest = await self._log.offset_at(topic, partition, 0)
        if await self._log.offset_at(topic, partition, since) != oldest:
            return set()
        async with self._one_fold:
            state = await fold_journal(self._log, self._names, partition)
        return {offset for offset, _ in asked if offset not in state.turns}

    async def _read_resends(
        self, partition: int, rejections: list[Completion]
    ) -> dict[tuple[str, str | None], int]:
        topic = self._names.turns
        sessions: dict[bytes | None, str] = {r.session.encode(): r.session for r in rejections}
        last = {(r.session, r.turn_id): r.offset for r in rejections}
        extent = (await self._log.extents(topic, [partition]))[partition]
        start = max(extent.start, min(r.offset for r in rejections) + 1)
        async for records in self._read(topic, partition, start, extent.stable):
            for record in records:
                if record.key in sessions:
                    with suppress(InvalidInput):
                        turn = sessions[record.key], turns.decode(record.value).turn_id
                        if turn in last:
                            last[turn] = record.offset
        return last

    async def _read(
        self, topic: str, partition: int, start: int, end: int
    ) -> AsyncIterator[Sequence[Record]]:
        """Read a range, less whatever retention takes meanwhile."""
        self._reader = self._reader or self._log.reader()
        while start < end:
            try:
                async for fetch in scan(self._reader, topic, partition, start, end):
                    start = fetch.end
                    yield fetch.records
            except OutOfRange as error:
                if error.offset >= error.extent.start:
                    raise
                start = error.extent.start
