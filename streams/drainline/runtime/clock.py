"""The real clock."""

import asyncio
from collections.abc import Callable

from drainline.ports import Timer
from drainline.reading.clock import now_ms


class SystemClock:
    def now(self) -> int:
        return now_ms()

    def call_later(self, ms: int, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(ms / 1000, callback)
