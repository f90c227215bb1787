"""The step or effect that the current code runs inside."""

from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Self


@dataclass
class Frame:
    owner: object
    id: str
    annotations: dict[str, Any] = field(default_factory=dict)
    """Recorded with the result, since a replay does not run the code that made them."""
    streamed: bool = False
    open: bool = True
    _outer: "Frame | None" = None

    def __enter__(self) -> Self:
        self._outer = _CURRENT.get()
        _CURRENT.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        self.open = False
        _CURRENT.set(self._outer)


_CURRENT: ContextVar[Frame | None] = ContextVar("drainline_frame", default=None)


def current(owner: object) -> Frame | None:
    frame = _CURRENT.get()
    return frame if frame is not None and frame.owner is owner else None
