"""A partition's journal, folded for a few sessions. It answers while no ledger runs."""

import asyncio
from collections.abc import Callable, Iterable

from drainline.ops.commanding import Desk
from drainline.protocol import fold
from drainline.protocol.contents import Contents
from drainline.protocol.entries import Entry, Finish, Park
from drainline.protocol.state import OpenTurn, PartitionState
from drainline.reading.scan import open_reader, scan, settle
from drainline.wire.journal import decode_batch

_POLL = 0.05
_BRIEFLY = 5.0


class _Cells(dict[bytes, bytes]):
    def put(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self.pop(key, None)
        else:
            self[key] = value


class Journal:
    """`contents` has those sessions only. `observer` sees each entry that is not void."""

    def __init__(self, desk: Desk, partition: int, sessions: Iterable[str] = ()) -> None:
        self.state = PartitionState(partition)
        self.contents = Contents(_Cells())
        self.parked_at: dict[int, int] = {}
        """When each open turn last parked, by its offset."""
        self.observer: Callable[[Entry], None] | None = None
        self._desk, self._next = desk, 0
        self._sessions = frozenset(sessions)

    async def catch_up(self) -> "Journal":
        log, topic, partition = self._desk.log, self._desk.names.journal, self.state.partition
        end = (await settle(log, topic, [partition]))[partition].stable
        if self._next >= end:
            return self
        async with open_reader(log) as reader:
            async for fetch in scan(reader, topic, partition, self._next, end):
                for record in fetch.records:
                    batch = decode_batch(partition, record)
                    for entry in batch.entries:
                        self._apply(batch.writer, entry)
                self._next = self.state.journal_offset = fetch.end
        return self

    async def until(self, condition: Callable[[], object], patience: float = _BRIEFLY) -> bool:
        """Follow the journal for some seconds, or not at all if no worker could write to it."""
        now = asyncio.get_running_loop().time
        give_up_at = now() + patience
        while not condition():
            if now() >= give_up_at or not self._desk.control.state.present():
                return False
            await asyncio.sleep(_POLL)
            await self.catch_up()
        return True

    def open_turn(self, session: str, turn_id: str) -> OpenTurn | None:
        turns = self.state.queues.get(session, {}).values()
        return next((turn for turn in turns if turn.turn_id == turn_id), None)

    def _apply(self, writer: str, entry: Entry) -> None:
        turn = self.state.turns.get(getattr(entry, "offset", -1))
        session = turn.session if turn else getattr(entry, "session", None)
        contents = self.contents if session in self._sessions else None
        if not fold.apply(self.state, writer, entry, contents):
            return
        if isinstance(entry, Park):
            self.parked_at[entry.offset] = entry.at
        elif isinstance(entry, Finish):
            self.parked_at.pop(entry.offset, None)
        if self.observer is not None:
            self.observer(entry)
