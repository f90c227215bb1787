"""This machine's time, in epoch ms."""

import time

from drainline.protocol.durations import Duration, to_ms


def now_ms() -> int:
    return time.time_ns() // 1_000_000


def cutoff(since: Duration) -> int:
    """The time that was this long ago."""
    return max(0, now_ms() - to_ms(since, "since"))
