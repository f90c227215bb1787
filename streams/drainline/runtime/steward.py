"""One writer's business with one partition: inherit, claim, serve, release, keep, borrow."""

import asyncio
from collections.abc import Sequence
from functools import partial

from drainline.ports import Reader
from drainline.protocol import fold
from drainline.protocol.entries import (
    Acknowledge,
    Admit,
    Batch,
    Beat,
    Cancel,
    Claim,
    Inherit,
    Lend,
    Offer,
    Recall,
    Release,
    Return,
    Signal,
    Unhold,
    Withdraw,
)
from drainline.runtime import roll_call
from drainline.runtime.assignment import Assignment
from drainline.runtime.borrowing import Borrowing
from drainline.runtime.context import Context
from drainline.runtime.fences import Fences
from drainline.runtime.intake import InputReader
from drainline.runtime.orders import OrderReader
from drainline.runtime.replica import Replica
from drainline.runtime.scheduler import Scheduler
from drainline.runtime.tasks import Pulse, background, logger, persist
from drainline.runtime.upkeep import Upkeep
from drainline.runtime.watch import Watch

_LOOK_FOR_RELEASE = 0.5
_CONFIRM_AGAIN = 0.2


class Steward:
    def __init__(
        self,
        context: Context,
        replica: Replica,
        reader: Reader,
        scheduler: Scheduler,
        assignment: Assignment,
        fences: Fences,
        progress: Pulse,
    ) -> None:
        self.replica = replica
        self.engaged = False
        """It may own the partition, as far as the journal shows."""
        self._context, self._reader, self._scheduler = context, reader, scheduler
        self._assignment, self._fences, self._progress = assignment, fences, progress
        self._watch = Watch(context, replica, assignment, fences)
        self._borrowing = Borrowing(context, replica, assignment)
        self._roll_call = roll_call.RollCall(context, assignment, fences)
        self._attached = False

    async def run(self, estate: list[str]) -> None:
        """Return once the partition is not wanted and nothing of it is left here.

        `estate` lists the process's writers that may hold something here, and is kept up to date.
        """
        replica, predecessors = self.replica, list(estate)
        estate.append(replica.writer)
        try:
            async with background() as spawn:
                spawn(replica.follow(self._reader, self._read))
                self._engage(bool(predecessors))
                if not predecessors:
                    await replica.catch_up(unless=lambda: not self._attending())
                spawn(self._watch.beat())
                spawn(self._watch.enforce())
                self._scheduler.attach(replica, await self._inherit(predecessors))
                self._attached = True
                estate[:] = [replica.writer]
                spawn(self._obey())
                spawn(self._borrowing.run())
                spawn(self._scheduler.wake_sleepers(replica))
                while True:
                    self._engage(False)
                    await replica.changed.until(lambda: self._wanted() or self._finished())
                    if not self._wanted():
                        return
                    self._engage(True)
                    await self._claim()
                    if replica.owns:
                        await self._serve()
                    else:
                        self._scheduler.review(replica)
        finally:
            self._scheduler.detach(replica)

    async def _inherit(self, predecessors: Sequence[str]) -> int:
        if not predecessors:
            return 0
        seats = self._scheduler.seats.on(self.replica.partition)
        entry = Inherit(list(predecessors), [seat.session for seat in seats])
        return await self.replica.read_through(entry)

    async def _claim(self) -> None:
        """Try once to take the partition. The order of these steps is what makes it safe."""
        context, replica, state = self._context, self.replica, self.replica.state
        # 1. Find the owner and its epoch.
        await persist(context.control.refresh, "read the control topic")
        await replica.catch_up(unless=lambda: not self._wanted())
        owner, epoch = state.owner, state.epoch

        def still_open() -> bool:
            return self._wanted() and (state.owner, state.epoch) == (owner, epoch)

        # 2. Fence an owner that has not released, unless it is this worker that is out of date.
        if owner is not None and not self._fences.raised(owner):
            if not await self._assignment.confirm({replica.partition: state.position}):
                await asyncio.sleep(_CONFIRM_AGAIN)
                return
            await replica.read_through(Beat(), timeout=_LOOK_FOR_RELEASE)
            if not still_open():
                return
            await self._fences.fence(owner)
        if owner is not None or state.crashed:
            turns = partial(context.log.extents, context.names.turns, [replica.partition])
            replica.suspect_below = (await persist(turns, "read the input"))[replica.partition].end
        if not still_open():
            return
        # 3. Commit the claim, and 4. read through it: the first claim of an epoch wins.
        me = context.identity
        claim = Claim(epoch + 1, me.worker, me.process, me.version, owner, context.policy)
        await replica.read_through(claim)

    async def _serve(self) -> None:
        replica = self.replica
        logger.info("Serving partition %d at epoch %d.", replica.partition, replica.state.epoch)
        self._acknowledge()
        self._scheduler.review(replica)
        async with background() as spawn:
            spawn(InputReader(self._context, replica, self._scheduler).run(self._reader))
            upkeep = Upkeep(self._context, replica, self._scheduler.seats)
            spawn(upkeep.run())
            if replica.partition == roll_call.PARTITION:
                spawn(self._roll_call.run(replica))
            spawn(OrderReader(self._context, replica, upkeep).run(self._reader))
            await replica.changed.until(lambda: not self._wanted())
        # Applied early, a release would void loans that precede it in the journal.
        await replica.changed.until(lambda: not replica.lending)
        # The policy that sends this worker away needs an acknowledgment, and no successor may come.
        self._acknowledge()
        seats = self._scheduler.seats.on(replica.partition)
        keeps = [seat.session for seat in seats if seat.busy and replica.holds(seat.session)]
        released = asyncio.Event()
        unstarted = (turn.offset for turn in replica.state.turns.values() if not turn.attempt)
        suspects = next(unstarted, replica.state.position) < replica.suspect_below
        replica.write(Release(keeps, suspects), lambda _: released.set())
        self._scheduler.review(replica, keeps)
        await released.wait()
        logger.info("Released partition %d, keeping %d sessions.", replica.partition, len(keeps))

    async def _obey(self) -> None:
        context, obeyed = self._context, (-1, -1)

        def orders() -> tuple[int, int]:
            return context.policy.version, len(context.control.state.verdicts)

        def news() -> bool:
            return orders() != obeyed

        while await self.replica.changed.until(news):
            obeyed = orders()
            self._acknowledge()
            self._scheduler.review(self.replica)

    def _acknowledge(self) -> None:
        replica, policy = self.replica, self._context.policy
        if replica.owns and policy.version > replica.state.policy.version:
            replica.write(Acknowledge(policy, replica.state.position))

    def _read(self, batch: Batch) -> None:
        """React to entries that this writer did not decide, or could not be sure of."""
        self._watch.silence.heard(batch.writer)
        self._roll_call.silence.heard(batch.writer)
        if not self._attached or self.replica.writer not in self.replica.state.parties:
            return
        for entry in batch.entries:
            if isinstance(entry, Return | Lend):
                self._scheduler.review(self.replica, [entry.session])
            elif isinstance(entry, Recall):
                self._scheduler.recall(self.replica, entry.session)
            elif isinstance(entry, Admit):
                self._scheduler.admitted(self.replica, entry)
            elif isinstance(entry, Signal | Cancel | Unhold):
                self._scheduler.requested(self.replica, entry.offset)
            elif isinstance(entry, (*fold.FREEING, Acknowledge, Offer, Withdraw)):
                self._acknowledge()
                self._scheduler.review(self.replica)

    def _wanted(self) -> bool:
        return self._assignment.wants(self.replica.partition)

    def _attending(self) -> bool:
        return self._wanted() or self._assignment.borrows(self.replica.partition)

    def _finished(self) -> bool:
        replica = self.replica
        busy = replica.uncommitted or self._borrowing.undecided or self._attending()
        return replica.writer not in replica.state.parties and not busy

    def _engage(self, engaged: bool) -> None:
        self.engaged = engaged
        self._progress.fire()
