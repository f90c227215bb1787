"""What clients send, and what they get back."""

from dataclasses import dataclass, field
from typing import Any

from drainline.errors import TurnFailed

COMPLETED = "completed"
FAILED = "failed"
REJECTED = "rejected"
DUPLICATE = "duplicate"
EXPIRED = "expired"
ABORTED = "aborted"
OUTCOMES = (COMPLETED, FAILED, REJECTED, DUPLICATE, EXPIRED, ABORTED)

FORWARDED = "forwarded"
"""How the journal accounts for a stray record. Its copy on the home partition gets the outcome."""


@dataclass
class Submission:
    """A turn as it was sent, checked. `input` and `metadata` are JSON text."""

    input: str
    turn_id: str | None = None
    metadata: str = "{}"
    ttl_ms: int | None = None
    traffic: str | None = None


@dataclass
class Completion:
    """An outcome of a turn. schemas/completion.avsc documents the fields."""

    event_id: str
    session: str
    turn_id: str | None
    outcome: str
    partition: int
    offset: int
    finished_at: int
    epoch: int
    worker: str
    version: str
    is_final: bool = True
    attempt: int = 0
    output: Any = None
    error: str | None = None
    effects: list[Any] = field(default_factory=list)
    duplicate_of: int | None = None
    original_at: int | None = None
    origin: str | None = None
    metadata: Any = field(default_factory=dict)
    annotations: Any = field(default_factory=dict)

    def raise_for_outcome(self) -> "Completion":
        """Raise `TurnFailed` unless the turn completed."""
        if self.outcome != COMPLETED:
            raise TurnFailed(self)
        return self
