"""Membership of one consumer group, which hints at the partitions to attend to."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence

from drainline.errors import ClusterError
from drainline.ports import Membership
from drainline.runtime.context import Context
from drainline.runtime.tasks import Pulse, logger


class Hint:
    def __init__(
        self,
        context: Context,
        group: str,
        eligible: Callable[[], bool],
        on_change: Callable[[], None],
        released: Callable[[Sequence[int]], Awaitable[None]] | None = None,
    ) -> None:
        self._context, self._group, self._eligible = context, group, eligible
        self._on_change, self._released = on_change, released
        self._assigned: set[int] = set()
        self._membership: Membership | None = None

    def partitions(self) -> set[int]:
        return set(self._assigned) if self._eligible() else set()

    def has(self, partition: int) -> bool:
        return partition in self._assigned and self._eligible()

    async def confirm(self, positions: Mapping[int, int]) -> bool:
        return self._membership is not None and await self._membership.confirm(positions)

    async def run(self, changed: Pulse) -> None:
        """Be in the group exactly while eligible."""
        log, names = self._context.log, self._context.names
        while True:
            await changed.until(self._eligible)
            timeout = self._context.lease_ms / 1000
            self._membership = log.join(self._group, names.turns, timeout, self)
            try:
                await changed.until(lambda: not self._eligible())
                logger.info("Leaving the group %s. Running turns finish here.", self._group)
            finally:
                await asyncio.shield(self._membership.leave())
            self._membership = None
            self._assigned.clear()
            self._on_change()

    def assigned(self, partitions: Sequence[int]) -> None:
        count = self._context.settings.partitions
        if extra := [p for p in partitions if p >= count]:
            logger.error(
                "%s has partitions %s beyond the pool's %d, and nothing reads them. Send turns "
                "only to partitions below %d.",
                *(self._context.names.turns, extra, count, count),
            )
        self._assigned.update(p for p in partitions if p < count)
        self._on_change()

    async def revoked(self, partitions: Sequence[int]) -> None:
        self._assigned.difference_update(partitions)
        self._on_change()
        if self._released is not None:
            # A successor that finds the release on record has nobody to fence.
            await self._released(partitions)

    def failed(self, error: ClusterError) -> None:
        self._context.crash(error)
