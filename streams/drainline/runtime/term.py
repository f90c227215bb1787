"""The life of one writer."""

import asyncio
from collections.abc import Sequence
from functools import partial

from drainline.ports import Reader
from drainline.reading.scan import open_reader
from drainline.runtime import roll_call
from drainline.runtime.assignment import Assignment
from drainline.runtime.committer import Committer
from drainline.runtime.context import Context
from drainline.runtime.fences import Fences
from drainline.runtime.recovery import recover
from drainline.runtime.replica import Replica
from drainline.runtime.scheduler import Scheduler
from drainline.runtime.steward import Steward
from drainline.runtime.tasks import Pulse, background

_REPORT_POSITIONS = 5.0


class Term:
    def __init__(
        self,
        context: Context,
        committer: Committer,
        scheduler: Scheduler,
        assignment: Assignment,
        fences: Fences,
        estates: dict[int, list[str]],
        progress: Pulse,
    ) -> None:
        """`estates` lists, by partition, this process's writers that may still hold something."""
        self._context, self._committer, self._scheduler = context, committer, scheduler
        self._assignment, self._fences = assignment, fences
        self._estates, self._progress = estates, progress
        self._attended: set[int] = set()
        self._stewards: dict[int, Steward] = {}

    def engaged(self, partitions: Sequence[int]) -> bool:
        stewards = self._stewards
        return any(stewards[p].engaged if p in stewards else p in self._estates for p in partitions)

    def look_again(self) -> None:
        for steward in self._stewards.values():
            steward.replica.changed.fire()

    async def run(self) -> None:
        """Ends only by raising, with `WriterEnded` when a new writer should go on."""
        async with open_reader(self._context.log) as reader, background() as spawn:
            spawn(self._committer.run())
            spawn(self._report_positions())
            spawn(
                roll_call.answer(self._context, self._committer, self._assignment, self._progress)
            )
            while await self._progress.until(self._unattended):
                for partition in sorted(self._unattended()):
                    self._attended.add(partition)
                    spawn(self._attend(partition, reader))

    def _unattended(self) -> set[int]:
        return (self._assignment.attended() | self._estates.keys()) - self._attended

    def _appoint(self, partition: int, reader: Reader) -> Steward:
        self._stewards[partition] = Steward(
            self._context,
            Replica(self._context, self._committer, partition),
            reader,
            self._scheduler,
            self._assignment,
            self._fences,
            self._progress,
        )
        return self._stewards[partition]

    async def _attend(self, partition: int, reader: Reader) -> None:
        abandon = (
            partial(self._scheduler.abandon, partition) if partition in self._estates else None
        )
        await recover(self._context, reader, partition, abandon)
        await self._appoint(partition, reader).run(self._estates.setdefault(partition, []))
        del self._stewards[partition], self._estates[partition]
        self._attended.remove(partition)
        self._progress.fire()

    async def _report_positions(self) -> None:
        """Group offsets are for lag tools only. The journal holds the real position."""
        reported: dict[int, int] = {}
        while True:
            await asyncio.sleep(_REPORT_POSITIONS)
            replicas = (steward.replica for steward in self._stewards.values())
            positions = {r.partition: r.state.position for r in replicas if r.owns}
            if positions and positions != reported and await self._assignment.confirm(positions):
                reported = positions
