"""The real runtime on an in-memory log."""

import asyncio
import uuid
from collections.abc import Callable
from contextlib import AsyncExitStack

from drainline.authoring.pool import Pool
from drainline.client import Client
from drainline.protocol.control.commands import Command
from drainline.protocol.durations import Duration, to_ms
from drainline.reading.control import open_control
from drainline.runtime.context import Identity
from drainline.runtime.worker import serve
from drainline.testing.harness import Harness, RunWorker
from drainline.testing.memory import MemoryCluster, MemoryLog, MemoryStore, MovableClock
from drainline.wire.names import Names

_QUIET_ROUNDS = 100


class MemoryPool(Harness):
    """A pool with one worker and no broker. Turns go through the same journal as on Kafka."""

    def __init__(self, pool: Pool, *, partitions: int = 2, format: str = "avro") -> None:
        super().__init__(pool)
        self._partitions, self._format = partitions, format
        self._clock = MovableClock()
        self.log = MemoryLog(MemoryCluster(self._clock.now))

    async def advance(self, duration: Duration) -> None:
        """Move the pool's clock, which timeouts, ttls and idle hooks run on. asyncio's stays."""
        await self._clock.advance(to_ms(duration), self._settle)

    async def _prepare(self, cleanup: AsyncExitStack) -> tuple[RunWorker, Client]:
        names = Names(self.pool.name)
        self.log.cluster.create_topics(names, self._partitions)
        control = await cleanup.enter_async_context(
            open_control(self.log, names, initialised=False)
        )
        init = Command(
            "init", pool_id=uuid.uuid4().hex, partition_count=self._partitions, format=self._format
        )
        (await control.send(init)).raise_if_refused()

        async def run(stop: asyncio.Event, on_ready: Callable[[], None]) -> None:
            await serve(
                self.pool,
                Identity("memory", f"memory-{uuid.uuid4().hex[:12]}"),
                self.log,
                control,
                MemoryStore(),
                self._clock,
                lease_ms=10_000,
                grace_ms=0,
                stop=stop,
                on_ready=on_ready,
            )

        return run, Client.on_log(self.log, self.pool)

    async def _settle(self) -> None:
        """Yield until nothing has been written for a while."""
        cluster, quiet = self.log.cluster, 0
        while quiet < _QUIET_ROUNDS:
            before = cluster.writes
            await asyncio.sleep(0)
            quiet = quiet + 1 if cluster.writes == before else 0
