"""Which partitions this process should try to own: the group's hint, unless it is cordoned."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from drainline.errors import ClusterError
from drainline.ports import Membership
from drainline.runtime.context import Context
from drainline.runtime.tasks import Pulse, logger


class Assignment:
    def __init__(
        self,
        context: Context,
        on_change: Callable[[], None],
        released: Callable[[Sequence[int]], Awaitable[None]],
    ) -> None:
        self._context, self._on_change, self._released = context, on_change, released
        self._assigned: set[int] = set()
        self._membership: Membership | None = None
        self._retiring = False
        self._changed = Pulse()

    @property
    def serving(self) -> bool:
        me = self._context.identity
        return not self._retiring and not self._context.policy.bars(me.worker, me.process)

    def wanted(self) -> set[int]:
        return set(self._assigned) if self.serving else set()

    def wants(self, partition: int) -> bool:
        return partition in self._assigned and self.serving

    def retire(self) -> None:
        self._retiring = True
        self.changed()

    def changed(self) -> None:
        self._changed.fire()
        self._on_change()

    async def left(self) -> None:
        await self._changed.until(lambda: self._membership is None)

    async def confirm(self, positions: Mapping[int, int]) -> bool:
        return self._membership is not None and await self._membership.confirm(positions)

    async def run(self) -> None:
        """Be in the group exactly while serving."""
        log, names = self._context.log, self._context.names
        while True:
            await self._changed.until(lambda: self.serving)
            timeout = self._context.lease_ms / 1000
            self._membership = log.join(names.worker_group, names.turns, timeout, self)
            try:
                await self._changed.until(lambda: not self.serving)
                logger.info("Leaving the group. Running turns finish here, and the rest move.")
            finally:
                await asyncio.shield(self._membership.leave())
            self._membership = None
            self._assigned.clear()
            self.changed()

    def assigned(self, partitions: Sequence[int]) -> None:
        count = self._context.settings.partitions
        if extra := [p for p in partitions if p >= count]:
            logger.error(
                "%s has partitions %s beyond the pool's %d, and nothing reads them. Send turns "
                "only to partitions below %d.",
                *(self._context.names.turns, extra, count, count),
            )
        self._assigned.update(p for p in partitions if p < count)
        self.changed()

    async def revoked(self, partitions: Sequence[int]) -> None:
        self._assigned.difference_update(partitions)
        self.changed()
        # A successor that finds the release on record has nobody to fence.
        await self._released(partitions)

    def failed(self, error: ClusterError) -> None:
        self._context.crash(error)
