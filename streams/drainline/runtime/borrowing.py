"""Offer to borrow on a partition that another version owns, for as long as that is of use."""

from drainline.protocol.decide import versions
from drainline.protocol.entries import Offer, Withdraw
from drainline.runtime.assignment import Assignment
from drainline.runtime.context import Context
from drainline.runtime.replica import Replica
from drainline.runtime.tasks import logger


class Borrowing:
    def __init__(self, context: Context, replica: Replica, assignment: Assignment) -> None:
        self._me, self._replica, self._assignment = context.identity, replica, assignment
        self.undecided = False
        """An offer is on its way, so this writer may be about to become a party."""

    async def run(self) -> None:
        me, replica = self._me, self._replica
        while await replica.changed.until(lambda: self._wanted() != replica.offers):
            if replica.offers:
                await replica.read_through(Withdraw())
                logger.info("No longer borrowing on partition %d.", replica.partition)
                continue
            self.undecided = True
            await replica.read_through(Offer(me.worker, me.process, me.version))
            logger.info("Borrowing on partition %d.", replica.partition)
            self.undecided = False
            replica.changed.fire()

    def _wanted(self) -> bool:
        me, state = self._me, self._replica.state
        if not self._assignment.borrows(state.partition) or not versions.has_work(
            state, me.version
        ):
            return False
        if state.owner is None or self._assignment.wants(state.partition):
            return self._replica.offers  # Let the next claim decide.
        return state.parties[state.owner].version != me.version
