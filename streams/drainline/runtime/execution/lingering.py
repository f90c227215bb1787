"""Puts off parking for a child, while the nodes beside its caller may yet call their own."""

import asyncio
from collections.abc import Callable, Collection
from typing import Any

SECONDS = 60.0
"""In one attempt, in real time. A node may be waiting for the very one that called."""


class Lingering:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self._loop, self._watched = loop, set[asyncio.Task[Any]]()
        self._timer: asyncio.TimerHandle | None = None
        self._spent = False

    def goes_on(self, busy: Collection[asyncio.Task[Any]], look: Callable[[], object]) -> bool:
        """Ask when the handler is at rest. `look` is called when the answer may have changed."""

        def run_out() -> None:
            self._spent = True
            look()

        if self._spent or not busy:
            return False
        self._timer = self._timer or self._loop.call_later(SECONDS, run_out)
        for task in busy:
            if task not in self._watched:
                self._watched.add(task)
                task.add_done_callback(lambda _: look())
        return True

    def close(self) -> None:
        self._watched.clear()
        if self._timer is not None:
            self._timer.cancel()
