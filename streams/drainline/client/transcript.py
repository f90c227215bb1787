"""A turn's streamed output, as its reader sees it."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Chunk:
    """One value that the handler streamed, or a reset. `Transcript` applies both."""

    data: Any
    """None for a reset."""
    cursor: str
    """Give it to `stream` as `after`, in any process, to go on with the next chunk."""
    step: str | None = None
    """The id of the step or effect that sent it, or None from outside any."""
    reset: bool = False
    """Withdraw every chunk so far that has the same `step`."""


class Transcript:
    """The chunks that still stand. `add` each chunk of a stream, and show `text` after each."""

    def __init__(self, chunks: Iterable[Chunk] = ()) -> None:
        self.chunks: list[Chunk] = []
        self.cursor: str | None = None
        """Where to resume: that of the last chunk added, which may have been a reset."""
        for chunk in chunks:
            self.add(chunk)

    def add(self, chunk: Chunk) -> None:
        if chunk.reset:
            self.chunks = [kept for kept in self.chunks if kept.step != chunk.step]
        else:
            self.chunks.append(chunk)
        self.cursor = chunk.cursor

    @property
    def text(self) -> str:
        """The chunks that are strings, joined."""
        return "".join(chunk.data for chunk in self.chunks if isinstance(chunk.data, str))
