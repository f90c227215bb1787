"""Notices a blocked event loop, from another thread.

librdkafka keeps the group's heartbeat going by itself, so nobody else would ever take over.
"""

import asyncio
import os
import sys
import threading
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from types import FrameType

from drainline.telemetry.logs import RUNNING_TURN, logger
from drainline.worker.backstop import Backstop

BLOCKED = 70
"""The exit status."""

_TICK = 0.25
_FIRST_WARNING = 1.0
_LATER = 60.0
"""Seconds by which the backstop comes after this watch, so that a short freeze is survived."""


@contextmanager
def watch_loop(fatal: float | None) -> Iterator[None]:
    """Warn while the running loop is blocked, and exit once that has lasted `fatal` seconds."""
    done = threading.Event()
    arguments = asyncio.get_running_loop(), threading.get_ident(), fatal, done
    thread = threading.Thread(target=_watch, args=arguments, name="drainline-watchdog", daemon=True)
    thread.start()
    try:
        with nullcontext() if fatal is None else closing(Backstop(fatal + _LATER)):
            yield
    finally:
        done.set()
        thread.join()


def _watch(
    loop: asyncio.AbstractEventLoop, thread: int, fatal: float | None, done: threading.Event
) -> None:
    answered = threading.Event()
    answered.set()
    blocked, warn_at = 0.0, _FIRST_WARNING
    while not done.wait(_TICK):
        if answered.is_set():
            answered.clear()
            loop.call_soon_threadsafe(answered.set)
            blocked, warn_at = 0.0, _FIRST_WARNING
            continue
        blocked += _TICK  # Not by the clock, or a frozen process would blame a turn as it thaws.
        giving_up = fatal is not None and blocked >= fatal
        if blocked >= warn_at or giving_up:
            warn_at *= 4
            _report(sys._current_frames()[thread], blocked, giving_up)
        if giving_up:
            os._exit(BLOCKED)


def _report(frame: FrameType, seconds: float, giving_up: bool) -> None:
    culprit = None
    for outer, _ in traceback.walk_stack(frame):
        # Before Python 3.12, only the loop's handle tells another thread the running context.
        if outer.f_code is asyncio.Handle._run.__code__:
            culprit = outer.f_locals["self"]._context.get(RUNNING_TURN, culprit)
    then = "Exiting, so that another worker takes over. " if giving_up else ""
    places = reversed(traceback.extract_stack(frame, limit=5))
    logger.warning(
        "%s has blocked the event loop for %gs, at %s. %sRun blocking code in `turn.step`.",
        culprit or "Code outside any turn",
        seconds,
        " < ".join(f"{place.filename}:{place.lineno}" for place in places),
        then,
        extra={"drainline_turn": culprit},
    )
