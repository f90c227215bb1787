"""The thread on which one librdkafka client is made, used and destroyed."""

import asyncio
import atexit
import queue
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, TypeVar

from drainline.errors import ClusterError, DrainlineError
from drainline.kafka.link import logger

T = TypeVar("T")

_PARTING = 1.0
"""Seconds to wait for a thread to end. In an outage it may take longer, and then ends alone."""

_running: set["ClientThread"] = set()


class ClientThread:
    """Runs `body`, which calls `serve` until `stopping`. Make it on the event loop."""

    def __init__(self, name: str, body: Callable[[], None]) -> None:
        self.stopping = False
        self._loop = asyncio.get_running_loop()
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.error: Exception | None = None
        """Why calls fail, once they do."""
        self._jobs: queue.SimpleQueue[Callable[[], object]] = queue.SimpleQueue()
        self._calls: set[asyncio.Future[Any]] = set()
        self._thread = threading.Thread(
            target=self._run, args=(body,), name=f"drainline-{name}", daemon=True
        )

    def start(self) -> None:
        _running.add(self)
        self._thread.start()

    async def call(self, job: Callable[[], T]) -> T:
        """Run a job on the thread, after those before it. Cancelling does not withdraw it."""
        if self.error is not None:
            raise self.error.with_traceback(None)
        future: asyncio.Future[T] = self._loop.create_future()

        def run() -> None:
            try:
                self.post(settle, future, job())
            except Exception as error:
                self.post(settle, future, error)

        self._calls.add(future)
        self.submit(run)
        try:
            return await future
        finally:
            self._calls.discard(future)

    def submit(self, job: Callable[[], object]) -> None:
        self._jobs.put(job)

    def serve(self, timeout: float | None) -> None:
        """On the thread: wait this long for a job, and run those that are queued."""
        with suppress(queue.Empty):
            job = self._next_job(timeout)
            for _ in range(self._jobs.qsize()):
                if self.stopping:
                    return
                job()
                job = self._jobs.get_nowait()
            if not self.stopping:
                job()

    def wake(self) -> None:
        self.submit(lambda: None)

    def post(self, callback: Callable[..., object], *args: object) -> None:
        """From any thread: call this on the event loop, if that is still open."""
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, *args)

    def stop(self, error: Exception | None = None) -> None:
        """Tell the thread to end, and fail the calls that wait for it."""
        self.error = self.error or error or closed()
        self.stopping = True
        self.wake()
        for future in self._calls:
            settle(future, self.error)

    async def close(self) -> None:
        self.stop()
        await asyncio.wait([self.ended], timeout=_PARTING)

    def _next_job(self, timeout: float | None) -> Callable[[], object]:
        # After a job, CPython's `get` works out its time again, and waits for ever if the thread
        # was put aside for longer meanwhile. A look at the empty queue spares it that step.
        try:
            return self._jobs.get_nowait()
        except queue.Empty:
            return self._jobs.get(timeout=timeout)

    def _run(self, body: Callable[[], None]) -> None:
        failure: DrainlineError | None = None
        try:
            body()
        except DrainlineError as error:
            failure = error
        except Exception as error:
            logger.debug("%s failed", self._thread.name, exc_info=True)
            failure = ClusterError(f"The Kafka client failed: {error!r}. Restart this process.")
        self.post(self._finish, failure)
        _running.discard(self)

    def _finish(self, failure: DrainlineError | None) -> None:
        self.stop(failure)
        self.ended.set_result(None)


def settle(future: asyncio.Future[T], outcome: T | Exception) -> None:
    if future.done():
        return
    if isinstance(outcome, Exception):
        future.set_exception(outcome)
    else:
        future.set_result(outcome)


def closed() -> ClusterError:
    return ClusterError("This connection to Kafka was closed. Open a new one.")


@atexit.register
def _stop_all() -> None:
    """Destroy forgotten clients while librdkafka's threads can still call into Python."""
    threads = list(_running)
    for thread in threads:
        thread.stopping = True
        thread.wake()
    deadline = time.monotonic() + _PARTING
    for thread in threads:
        thread._thread.join(max(0.0, deadline - time.monotonic()))  # noqa: SLF001
