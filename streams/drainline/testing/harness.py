"""What the test pools share: a worker in this process, and a client."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack
from typing import Any, Self

from drainline.authoring.pool import Pool
from drainline.client import Client
from drainline.errors import InvalidInput

RunWorker = Callable[[asyncio.Event, Callable[[], None]], Coroutine[Any, Any, None]]
"""Gets the event that stops the worker, and what to call when it is ready."""


class Harness(ABC):
    """Uses no task group, since fixtures enter and exit it from different tasks."""

    def __init__(self, pool: Pool) -> None:
        self.pool = pool
        self._client: Client | None = None
        self._cleanup = AsyncExitStack()

    @property
    def client(self) -> Client:
        if self._client is None:
            raise InvalidInput(f"Enter the {type(self).__name__} with `async with` first.")
        return self._client

    async def __aenter__(self) -> Self:
        self.pool.require_handlers()
        async with AsyncExitStack() as cleanup:
            run, client = await self._prepare(cleanup)
            stop, ready = asyncio.Event(), asyncio.Event()
            worker = asyncio.create_task(_supervise(run(stop, ready.set), ready, client))
            cleanup.push_async_callback(_finish, worker, stop)
            await ready.wait()
            if worker.done():
                await worker
            self._client = await cleanup.enter_async_context(client)
            self._cleanup = cleanup.pop_all()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self._cleanup.aclose()

    @abstractmethod
    async def _prepare(self, cleanup: AsyncExitStack) -> tuple[RunWorker, Client]:
        """Create the pool, and say how to run its worker."""


async def _supervise(work: Coroutine[Any, Any, None], ready: asyncio.Event, client: Client) -> None:
    try:
        await work
    except Exception:
        await client.close()  # Or the test would wait for ever for a dead worker.
        raise
    finally:
        ready.set()


async def _finish(worker: asyncio.Task[None], stop: asyncio.Event) -> None:
    stop.set()
    await worker
