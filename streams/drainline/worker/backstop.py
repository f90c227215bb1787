"""Ends a process in which no Python can run, because C code holds the GIL."""

import asyncio
import faulthandler
import os
import threading

_STDERR = 2


class Backstop:
    """Print every thread's stack and exit with status 1, unless the running loop keeps turning.

    The timer needs no GIL. But it goes by the clock, so it also ends a process that thaws after a
    freeze of that length.
    """

    def __init__(self, seconds: float) -> None:
        self._seconds, self._on = seconds, True
        self._lock = threading.Lock()
        # A child lacks the timer's thread, and would wait for it for ever as it exits.
        os.register_at_fork(
            before=self._before_fork, after_in_parent=self._in_parent, after_in_child=self._in_child
        )
        self._tick()

    def close(self) -> None:
        self._next.cancel()
        with self._lock:
            self._disarm()
            self._on = False

    def _tick(self) -> None:
        with self._lock:
            self._arm()
        self._next = asyncio.get_running_loop().call_later(self._seconds / 20, self._tick)

    def _arm(self) -> None:
        if self._on:
            faulthandler.dump_traceback_later(self._seconds, exit=True, file=_STDERR)

    def _disarm(self) -> None:
        if self._on:
            faulthandler.cancel_dump_traceback_later()

    def _before_fork(self) -> None:
        self._lock.acquire()
        self._disarm()

    def _in_parent(self) -> None:
        try:
            self._arm()
        finally:
            self._lock.release()

    def _in_child(self) -> None:
        self._on = False
        self._lock.release()
