"""What a handler and a session hook are given."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from drainline.authoring.history import History
from drainline.authoring.memory import Memory
from drainline.authoring.state import State
from drainline.protocol.events import Completion


@dataclass(eq=False)
class Turn:
    """One attempt at one turn of a session."""

    session: str
    id: str
    input: Any
    """The JSON value that was sent, or an instance of the handler's `input` type."""
    metadata: dict[str, Any]
    attempt: int
    """1 at first, and one more each time that the turn is adopted after a recorded start."""
    version: str
    """The worker's version."""
    deps: Any = field(repr=False)
    """The value of the pool's lifespan."""
    local: Any = field(repr=False)
    """What the session hook yielded."""
    _memory: Memory = field(repr=False)

    @property
    def state(self) -> State:
        """A durable dict of JSON values. Edits, nested ones too, commit with the turn."""
        return self._memory.state

    @state.setter
    def state(self, values: Mapping[str, Any]) -> None:
        if values is not self.state:
            self.state.replace(values)

    @property
    def history(self) -> History:
        """A durable list of JSON values. Edits, nested ones too, commit with the turn."""
        return self._memory.history

    @history.setter
    def history(self, items: Iterable[Any]) -> None:
        if items is not self.history:
            self.history[:] = items

    @property
    def previous(self) -> Completion | None:
        """The completion of this session's last turn that was started, whatever its outcome."""
        return self._memory.previous


@dataclass(eq=False)
class Session:
    """A session while this process keeps something alive for it."""

    id: str
    token: int
    """The fencing token of the newest attempt. It rises with every attempt and never falls."""
    deps: Any = field(repr=False)
    exit_reason: str | None = None
    """Set before the hook resumes: moved, idle or fenced."""
