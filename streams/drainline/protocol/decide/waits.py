"""When a turn that is not running can go on."""

from collections.abc import Container

from drainline.protocol.contents import Contents
from drainline.protocol.entries import Signal
from drainline.protocol.replay import supplements
from drainline.protocol.replay.wakeups import heard_cancel
from drainline.protocol.state import ENDING, HELD, PARKED, UNRESOLVED, OpenTurn


def can_run(
    contents: Contents, turn: OpenTurn, input_read_at: int, uncommitted: Container[int]
) -> bool:
    """A wait times out only once the input is read that far: its signal may have been in time."""
    if turn.status != PARKED:
        return turn.status not in (HELD, UNRESOLVED, ENDING)
    if timed_out(turn, input_read_at):
        return True
    if turn.responses_seen is not None and turn.responses > turn.responses_seen:
        return True
    if turn.cancelled and not heard_cancel(
        supplements.read(contents.marks(turn), turn.offset).marks
    ):
        return True
    # Only signals that came since it parked, or one for a dropped wait would wake it for ever.
    if not (fresh := signals(contents, turn, uncommitted)[turn.signals_seen :]):
        return False
    trace = contents.trace(turn)
    return any(trace.answer_for(wait, fresh) for wait in trace.waits.values())


def signals(contents: Contents, turn: OpenTurn, uncommitted: Container[int]) -> list[Signal]:
    """Only committed ones: a signal that was acted on must never be refused when read again."""
    return [signal for signal in contents.signals(turn) if signal.source not in uncommitted]


def timed_out(turn: OpenTurn | None, by: int) -> bool:
    if turn is None or turn.status != PARKED:
        return False
    return turn.wake_at is not None and turn.wake_at <= by


def due(turn: OpenTurn) -> int | None:
    """When its ttl or its wait runs out."""
    return turn.wake_at if turn.attempt else turn.expires_at
