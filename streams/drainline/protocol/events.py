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
CANCELLED = "cancelled"
WAITING = "waiting"
NEEDS_RECONCILIATION = "needs_reconciliation"
OUTCOMES = (
    *(COMPLETED, FAILED, CANCELLED, REJECTED, DUPLICATE, EXPIRED, ABORTED),
    *(WAITING, NEEDS_RECONCILIATION),
)
RETRIABLE = (FAILED, CANCELLED, EXPIRED, ABORTED)

QUEUE, REJECT, INTERRUPT = "queue", "reject", "interrupt"
"""What a turn does if its session is busy."""

TURN, SIGNAL, CANCEL, RETRY = "turn", "signal", "cancel", "retry"
SCHEDULE, UNSCHEDULE = "schedule", "unschedule"
"""The kinds of record on the turns topic."""
CALL = "call"
"""One more, which only gives an offset to a child that the journal has been told of."""

DELIVERED = "delivered"
"""How the journal accounts for a signal or a cancel that reached its turn."""
DELAYED = "delayed"
"""How it accounts for a turn that is not yet due. A later record gets the outcome."""
NOT_YET_DUE = -2
"""In `duplicate_of`: the original is a delayed turn, which has no offset yet."""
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
    if_busy: str = QUEUE
    handler: str | None = None
    delay_ms: int | None = None
    at: int | None = None

    @property
    def is_timed(self) -> bool:
        return self.delay_ms is not None or self.at is not None

    @property
    def needs_format_2(self) -> bool:
        return self.handler is not None or self.is_timed


@dataclass
class Schedule:
    """A request to set a schedule or, without a `turn`, to remove one, checked."""

    name: str
    turn: Submission | None = None
    cron: str = ""
    tz: str = ""

    @property
    def kind(self) -> str:
        return UNSCHEDULE if self.turn is None else SCHEDULE


@dataclass
class Request:
    """A signal, a cancel or a retry for an earlier turn, checked. `value` is JSON text."""

    kind: str
    turn_id: str
    name: str | None = None
    value: str = "null"
    wait_id: str | None = None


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
    kind: str = TURN
    retry_of: int | None = None
    wait_id: str | None = None
    wait_name: str | None = None
    request: Any = None
    ran_ms: int | None = None

    def raise_for_outcome(self) -> "Completion":
        """Raise `TurnFailed` unless the turn completed."""
        if self.outcome != COMPLETED:
            raise TurnFailed(self)
        return self
