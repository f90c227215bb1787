"""How an admitted turn ends."""

from dataclasses import dataclass, field

from drainline.protocol.entries import Change
from drainline.protocol.events import ABORTED, EXPIRED
from drainline.protocol.policy import ABORT, HANDOFF, Policy
from drainline.protocol.state import HELD, OpenTurn, Party


@dataclass
class Ending:
    """A final outcome, not yet written. `output` is JSON text."""

    outcome: str
    error: str | None = None
    output: str = "null"
    change: Change = field(default_factory=Change)
    drain: str | None = None


@dataclass
class Handoff:
    """Stop the attempt and return the session, so that the owner adopts the turn."""

    drain: str | None


def on_expiry(turn: OpenTurn, now: int) -> Ending | None:
    if turn.attempt or turn.expires_at is None or now < turn.expires_at:
        return None
    return Ending(EXPIRED, "The turn's ttl ran out before it started. Send it with a new turn_id.")


def on_deadline(
    policy: Policy, partition: int, holder: Party, turn: OpenTurn, running: bool
) -> Ending | Handoff | None:
    """Decide what becomes of an open turn under the drains whose deadline has passed."""
    if turn.status == HELD:
        return None
    handoff = None
    for cordon in policy.cordons:
        # A worker's drain touches only what runs there. Its other turns move with the partition.
        here = running and cordon.scope.covers_process(holder.worker, holder.process)
        if here and cordon.overdue == HANDOFF:
            handoff = Handoff(cordon.id)
        if cordon.overdue == ABORT and (
            here or cordon.scope.covers_session(partition, turn.session)
        ):
            outcome, when = (ABORTED, "finished") if turn.attempt else (EXPIRED, "started")
            why = f"The deadline of drain {cordon.id} passed before the turn {when}."
            return Ending(outcome, f"{why} Send it again with a new turn_id.", drain=cordon.id)
    return handoff
