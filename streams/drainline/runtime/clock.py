"""The real clock."""

import asyncio
import time
from collections.abc import Callable

from drainline.ports import Timer


class SystemClock:
    def now(self) -> int:
        return time.time_ns() // 1_000_000

    def call_later(self, ms: int, callback: Callable[[], object]) -> Timer:
        return asyncio.get_running_loop().call_later(ms / 1000, callback)
