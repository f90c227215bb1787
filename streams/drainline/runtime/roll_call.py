"""Find dead workers that hold nothing. While several versions run, one would pass for a live one.

Every worker then beats on one partition, whose owner fences those that it no longer hears.
"""

import asyncio

from drainline.protocol.decide.leases import Silence
from drainline.protocol.entries import Beat
from drainline.runtime.assignment import Assignment
from drainline.runtime.committer import Committer
from drainline.runtime.context import Context
from drainline.runtime.fences import Fences
from drainline.runtime.replica import Replica
from drainline.runtime.tasks import Pulse

PARTITION = 0
_LEASES = 3
"""Nobody waits for this fence, so it leaves time for a broker's failover."""


async def answer(
    context: Context, committer: Committer, assignment: Assignment, changed: Pulse
) -> None:
    while await changed.until(assignment.mixed):
        await committer.announce(PARTITION, Beat())
        await asyncio.sleep(context.lease_ms / 2000)


class RollCall:
    def __init__(self, context: Context, assignment: Assignment, fences: Fences) -> None:
        self._context, self._assignment, self._fences = context, assignment, fences
        self.silence = Silence(_LEASES * context.lease_ms)

    async def run(self, replica: Replica) -> None:
        context, silence = self._context, self.silence
        silence.forgive_all()
        while await replica.changed.until(self._assignment.mixed):
            await asyncio.sleep(context.lease_ms / 2000)
            await replica.read_through(Beat())  # Silence counts only while the journal is readable.
            present = context.control.state.present() if self._assignment.mixed() else []
            others = [p.writer for p in present if p.process != context.identity.process]
            silence.committed(context.clock.now(), others)
            while writer := silence.overdue():
                await self._fences.fence(writer)
                silence.heard(writer)
