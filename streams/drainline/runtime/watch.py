"""Leases: a keeper shows that it is alive, and the owner fences one that has fallen silent."""

import asyncio

from drainline.protocol.decide.leases import Silence
from drainline.protocol.entries import Beat, Fenced
from drainline.runtime.assignment import Assignment
from drainline.runtime.context import Context
from drainline.runtime.fences import Fences
from drainline.runtime.replica import Replica

_BEATS_PER_LEASE = 8


class Watch:
    def __init__(
        self, context: Context, replica: Replica, assignment: Assignment, fences: Fences
    ) -> None:
        self._context, self._replica = context, replica
        self._assignment, self._fences = assignment, fences
        self._tick = context.lease_ms / 1000 / _BEATS_PER_LEASE
        self.silence = Silence(context.lease_ms)

    async def beat(self) -> None:
        replica = self._replica
        while True:
            await replica.changed.until(lambda: self._keeping() or self._watched())
            await asyncio.sleep(self._tick)
            if self._keeping() or self._watched():
                # Measured by commits, not by reads: a dead writer's open transaction blocks those.
                await replica.commit(Beat())
            self.silence.committed(self._context.clock.now(), self._watched())
            replica.changed.fire()

    async def enforce(self) -> None:
        replica = self._replica
        while True:
            await replica.changed.until(self._suspect)
            await replica.catch_up()  # It may only be this reader that is behind.
            position = {replica.partition: replica.state.position}
            if not replica.owns and not await self._assignment.confirm(position):
                await asyncio.sleep(self._tick)
            elif writer := self._suspect():
                await self._fences.fence(writer, replica.state.parties[writer])
                # Its turns are adopted when this is read back, after all that it did commit.
                await replica.read_through(Fenced(writer), timeout=self._context.lease_ms / 1000)
                self.silence.heard(writer)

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
            if self._replica.owns and (self._fences.raised(writer) or (process and process.fenced)):
                return writer
        return None
