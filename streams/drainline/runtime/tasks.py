"""Small tools for running tasks and reporting how they end."""

import asyncio
import logging
import traceback
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import asynccontextmanager
from typing import Any, TypeVar

from drainline.errors import InvalidInput
from drainline.ports import Unavailable
from drainline.protocol import limits

T = TypeVar("T")
Spawn = Callable[[Coroutine[Any, Any, Any]], "asyncio.Task[Any]"]

logger = logging.getLogger("drainline.worker")


class Pulse:
    """Wakes whoever waits for a condition that may have changed."""

    def __init__(self) -> None:
        self._waiting: dict[asyncio.Future[None], Callable[[], object]] = {}

    def fire(self) -> None:
        for waiter in self._waiting:
            if not waiter.done():
                waiter.set_result(None)

    async def until(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Return True once the condition holds, or False after `timeout` seconds."""
        if condition():
            return True
        if timeout is not None:
            try:
                async with asyncio.timeout(timeout):
                    return await self.until(condition)
            except TimeoutError:
                return False
        while True:
            waiter = asyncio.get_running_loop().create_future()
            self._waiting[waiter] = condition
            try:
                await waiter
            finally:
                del self._waiting[waiter]
            if condition():
                return True


class BusyPulse(Pulse):
    """For one that fires often and mostly in vain: it tries the conditions without their tasks."""

    _due = False

    def fire(self) -> None:
        # Later, because whoever fires may have more to change.
        if self._waiting and not self._due:
            self._due = True
            asyncio.get_running_loop().call_soon(self._wake)

    def _wake(self) -> None:
        self._due = False
        for waiter, condition in self._waiting.items():
            try:
                if not waiter.done() and condition():
                    waiter.set_result(None)
            except Exception as error:
                waiter.set_exception(error)


@asynccontextmanager
async def background() -> AsyncIterator[Spawn]:
    """Run tasks for the length of a block. The first to fail ends the block with its error."""
    tasks: dict[asyncio.Task[Any], None] = {}
    try:
        async with asyncio.TaskGroup() as group:

            def spawn(work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
                task = group.create_task(work)
                tasks[task] = None
                task.add_done_callback(tasks.pop)
                return task

            yield spawn
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        first = errors.exceptions[0]
        raise first from first.__cause__


async def persist(
    action: Callable[[], Awaitable[T]], what: str, outage: type[Exception] = Unavailable
) -> T:
    """Repeat an action through an outage, saying so."""
    pause = 0.1
    while True:
        try:
            return await action()
        except outage as error:
            logger.warning("Still trying to %s. %s", what, error)
        await asyncio.sleep(pause)
        pause = min(2 * pause, 2.0)


def describe_error(error: BaseException) -> str:
    if isinstance(error, InvalidInput):
        return limits.clip(str(error))
    if isinstance(error, BaseExceptionGroup):
        return limits.clip("; ".join(map(describe_error, error.exceptions)))
    text = "".join(traceback.format_exception_only(error)).strip()
    # The formatter puts the module before any class that is not built in.
    return limits.clip(text.removeprefix(f"{type(error).__module__}."))
