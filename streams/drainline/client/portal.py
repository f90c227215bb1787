"""Carries calls from any thread to a client's event loop. Ctrl-C may land at any step of one."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import suppress
from functools import partial
from typing import Any, Generic, NamedTuple, TypeVar

from drainline.client.client import Client
from drainline.client.tasks import check_process
from drainline.errors import ClientClosed

T = TypeVar("T")

_NAP = 0.1
"""Seconds. A signal that comes just before a wait, or to another thread, does not end that wait."""


class _Call(Generic[T]):
    """Not a concurrent future, whose lock an interrupted caller could keep from the loop."""

    def __init__(self, work: Callable[[], Coroutine[Any, Any, T]]) -> None:
        self._work = work
        self._task: asyncio.Task[T] | None = None
        self._unfinished = threading.Lock()
        self._unfinished.acquire()

    @property
    def ended(self) -> bool:
        return self._task is not None and self._task.done()

    def begin(self) -> None:
        self._task = asyncio.create_task(self._work())
        self._task.add_done_callback(self._finish)

    def abandon(self) -> None:
        if self._task is not None:
            self._task.cancel()

    def wait(self) -> T:
        """On the caller's thread. The rest runs on the loop."""
        while not self._unfinished.acquire(timeout=_NAP):
            pass
        assert self._task is not None
        if self._task.cancelled():
            raise ClientClosed
        return self._task.result()

    def _finish(self, task: asyncio.Task[T]) -> None:
        if not task.cancelled():
            task.exception()  # Its caller may have left.
        # Once the loop has let go of the task, whose error will refer to the caller's frames.
        task.get_loop().call_soon(self._unfinished.release)


class _Running(NamedTuple):
    loop: asyncio.AbstractEventLoop
    thread: threading.Thread
    stop: asyncio.Event
    process: int

    def post(self, callback: Callable[[], object]) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self.loop.call_soon_threadsafe(callback)


class Portal:
    """Runs calls on one client, which it opens at the first of them."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._guard = threading.RLock()
        self._opening = asyncio.Lock()
        self._open = self._closed = False
        self._running: _Running | None = None

    def call(self, work: Callable[[Client], Awaitable[T]]) -> T:
        call = _Call(partial(self._call, work))
        try:
            with self._guard:
                if self._closed:
                    raise ClientClosed
                self._running = self._running or self._start()
                check_process(self._running.process)
                self._running.loop.call_soon_threadsafe(call.begin)
            return call.wait()
        except BaseException:
            if not call.ended and (running := self._here()):
                running.post(call.abandon)
            raise

    def stop(self) -> threading.Thread | None:
        """Begin to close, and return the thread that does it."""
        with self._guard:
            self._closed = True
            if (running := self._here()) is None:
                return None
            running.post(running.stop.set)
            return running.thread

    def _here(self) -> _Running | None:
        """A forked child leaves its parent's loop alone."""
        return self._running if self._running and self._running.process == os.getpid() else None

    def _start(self) -> _Running:
        # An interrupted start leaves an idle thread, so the next shares nothing with it.
        loop, stop = asyncio.new_event_loop(), asyncio.Event()

        async def serve() -> None:
            await stop.wait()
            await self._client.close()

        def run() -> None:
            with asyncio.Runner(loop_factory=lambda: loop) as runner:
                runner.run(serve())

        thread = threading.Thread(target=run, name="drainline-client", daemon=True)
        thread.start()
        return _Running(loop, thread, stop, os.getpid())

    async def _call(self, work: Callable[[Client], Awaitable[T]]) -> T:
        async with self._opening:
            if not self._open:
                await self._client.__aenter__()
                self._open = True
        return await work(self._client)
