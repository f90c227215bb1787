"""The step or effect that the current code runs inside."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any


@dataclass
class Frame:
    owner: object
    id: str
    annotations: dict[str, Any] = field(default_factory=dict)
    """Recorded with the result, since a replay does not run the code that made them."""
    streamed: bool = False
    open: bool = True


_CURRENT: ContextVar[Frame | None] = ContextVar("drainline_frame", default=None)


def current(owner: object) -> Frame | None:
    frame = _CURRENT.get()
    return frame if frame is not None and frame.owner is owner else None


@contextmanager
def inside(frame: Frame) -> Iterator[Frame]:
    before = _CURRENT.get()
    _CURRENT.set(frame)
    try:
        yield frame
    finally:
        frame.open = False
        _CURRENT.set(before)
