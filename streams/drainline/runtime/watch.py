"""Leases: a keeper shows that it is alive, and the owner fences one that has fallen silent."""

import asyncio

from drainline.protocol.decide.leases import Silence
from drainline.protocol.entries import Beat, Fenced
from drainline.runtime.assignment import Assignment
from drainline.runtime.context import Context
from drainline.runtime.fences import Fences
from drainline.runtime.replica import Replica
from drainline.runtime.tasks import persist

_BEATS_PER_LEASE = 8


class Watch:
    def __init__(
        self, context: Context, replica: Replica, assignment: Assignment, fences: Fences
    ) -> None:
        self._context, self._replica = context, replica
        self._assignment, self._fences = assignment, fences
        self._tick = context.lease_ms / 1000 / _BEATS_PER_LEASE
        self._deposed: set[str] = set()
        self.silence = Silence(context.lease_ms)

    async def beat(self) -> None:
        replica = self._replica
        while True:
            await replica.changed.until(
                lambda: self._keeping() or self._watched() or self._behind()
            )
            read = replica.state.journal_offset
            await asyncio.sleep(self._tick)
            stuck = self._behind() and replica.state.journal_offset == read
            if self._keeping() or self._watched() or stuck:
                # Measured by commits, not by reads: a dead writer's open transaction blocks those.
                await replica.commit(Beat())
            watched = self._watched() + ([_blockage(read)] if stuck else [])
            self.silence.committed(self._context.clock.now(), watched)
            replica.changed.fire()

    async def enforce(self) -> None:
        replica = self._replica
        while True:
            await replica.changed.until(lambda: self._suspect() or self._blocked(1))
            await replica.catch_up()  # It may only be this reader that is behind.
            position = {replica.partition: replica.state.position}
            if not replica.owns and not await self._assignment.confirm(position):
                await asyncio.sleep(self._tick)
            elif self._blocked(0.5):
                # Whoever seems silent may only be hidden behind another's open transaction.
                await self._unblock()
            elif writer := self._suspect():
                await self._depose(writer)

    async def _unblock(self) -> None:
        """Fence the writer whose open transaction stops every reader. It may be a stranger here."""
        context, replica = self._context, self._replica
        offset = replica.state.journal_offset
        record = await persist(
            lambda: context.log.blocker(context.names.journal, replica.partition),
            "read the journal",
        )
        writer = (record.key or b"").decode(errors="replace") if record else ""
        ours = writer.startswith(context.names.writer_prefix) and writer != replica.writer
        if ours and record and record.offset == offset and self._behind():
            await self._depose(writer)
        self.silence.forgive_all()

    async def _depose(self, writer: str) -> None:
        await self._fences.fence(writer)
        self._deposed.add(writer)
        # Its turns are adopted when this is read back, after all that it did commit.
        await self._replica.read_through(Fenced(writer), timeout=self._tick)
        self.silence.heard(writer)

    def _behind(self) -> bool:
        return self._replica.behind and self._assignment.wants(self._replica.partition)

    def _blocked(self, leases: float) -> bool:
        """Whether reading has stood still for this long while commits went through."""
        length = self.silence.length(_blockage(self._replica.state.journal_offset))
        return self._behind() and length >= leases * self._context.lease_ms

    def _keeping(self) -> bool:
        replica = self._replica
        return replica.writer in replica.state.parties and not replica.owns

    def _watched(self) -> list[str]:
        replica = self._replica
        if not self._assignment.wants(replica.partition):
            return []
        return [writer for writer in replica.state.parties if writer != replica.writer]

    def _suspect(self) -> str | None:
        watched = self._watched()
        if (overdue := self.silence.overdue()) in watched:
            return overdue
        processes, parties = self._context.control.state.processes, self._replica.state.parties
        for writer in watched:
            process = processes.get(parties[writer].process)
            known = self._fences.raised(writer) or (process and process.fenced)
            if known and self._replica.owns and writer not in self._deposed:
                return writer
        return None


def _blockage(offset: int) -> str:
    """Stands in for the unknown writer of whatever stops reading at this offset."""
    return f"@{offset}"
