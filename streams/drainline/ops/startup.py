"""How a worker or a ledger finds its pool."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager

from drainline.concurrency import persist
from drainline.kafka import KafkaLog
from drainline.reading.control import Control, open_control
from drainline.wire.names import Names


@asynccontextmanager
async def reach_pool(
    log: KafkaLog, names: Names, check: Callable[[Control], Awaitable[None]], stop: asyncio.Event
) -> AsyncIterator[Control | None]:
    """Follow the control topic once `check` has passed. None if `stop` came first.

    An address at which nothing answers is an error. A cluster that is only failing over is not.
    """

    async def attempt() -> Control | None:
        if stop.is_set():
            return None
        async with AsyncExitStack() as trial:
            control = await trial.enter_async_context(open_control(log, names))
            await check(control)
            await log.require_groups()
            stack.push_async_exit(trial.pop_all())
            return control

    await log.admin().require_contact()
    async with AsyncExitStack() as stack:
        yield await persist(attempt, "start")
