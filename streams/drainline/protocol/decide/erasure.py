"""The journal's side of an erasure. Whoever ordered it has destroyed the key already."""

from drainline.protocol.contents import Contents
from drainline.protocol.decide.turns import Ending
from drainline.protocol.entries import Cancel, Disarm, Erase, Revoke
from drainline.protocol.events import CANCELLED
from drainline.protocol.state import OpenTurn, PartitionState

NO_RECORD = -1
"""The source of what an erasure does to a timer."""
WAS_ERASED = "The session was erased."


def begin(
    state: PartitionState, contents: Contents, session: str, key: int
) -> list[Erase | Cancel | Revoke | Disarm]:
    """None if the session has this key already, so that an order that comes twice is harmless."""
    if key <= contents.key_number(session):
        return []
    entries: list[Erase | Cancel | Revoke | Disarm] = [Erase(session, key)]
    for timer in contents.timers.of(session):
        if timer.recurs:
            entries.append(Disarm(session, timer.name, True, NO_RECORD))
        elif not timer.cancelled:
            entries.append(Revoke(session, timer.name, NO_RECORD))
    return [*entries, *(Cancel(turn.offset) for turn in contents.open_turns(state, session))]


def on_erasure(
    state: PartitionState, turn: OpenTurn, running: bool, committed: bool
) -> Ending | None:
    """Nothing can replay the turn, so it does not get to hear of its cancel.

    An effect that is under way is left to end, or its outcome would be unknown. Nor is a handler
    stopped before the erasure has `committed`: its verdict would outlive a failed commit.
    """
    if turn.session not in state.erasing or (running and (turn.pending or not committed)):
        return None
    return Ending(CANCELLED, WAS_ERASED)


def is_empty(state: PartitionState, contents: Contents, session: str) -> bool:
    """Whether the session can be dropped, which ends its erasure."""
    waiting = contents.backlog.count(session) or contents.timers.usage(session)[0]
    return state.at_rest(session) and not waiting
