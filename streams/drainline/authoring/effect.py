"""What an effect is given, and how it or its reconciler says what happened."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Effect:
    """One call that changes the world outside Kafka."""

    session: str
    token: int
    """The fencing token. A resource refuses it once it has seen a higher one for this session."""
    key: str
    """The idempotency key, the same in every attempt at this effect: 32 hexadecimal digits."""
    deps: Any = field(default=None, repr=False)
    """The value of the pool's lifespan."""


@dataclass(frozen=True)
class Happened:
    """A reconciler's finding that the effect took place, with the result that it had."""

    result: Any = None


class NotHappened(Exception):
    """The effect has certainly not taken place, and this call never will.

    From an effect, the handler gets `StepFailed`. From a reconciler, the effect is run again.
    """
