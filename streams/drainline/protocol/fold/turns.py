"""The life of an admitted turn, which only its session's holder may write."""

from drainline.protocol.contents import Contents
from drainline.protocol.entries import Finish, Interrupt, Start
from drainline.protocol.events import EXPIRED
from drainline.protocol.state import HELD, QUEUED, RUNNING, OpenTurn, PartitionState, Tally

_TALLIES_REMEMBERED = 64


def start(state: PartitionState, writer: str, entry: Start, _: Contents | None) -> bool:
    turn = _held_by(state, writer, entry.offset)
    if turn is None or turn.status == HELD or turn is not state.head(turn.session):
        return False
    turn.status, turn.attempt, turn.started_at = RUNNING, entry.attempt, entry.at
    return True


def interrupt(state: PartitionState, writer: str, entry: Interrupt, _: Contents | None) -> bool:
    turn = _held_by(state, writer, entry.offset)
    if turn is None or turn.status != RUNNING:
        return False
    turn.status = QUEUED
    if entry.drain is not None:
        _tally(state, entry.drain).moved += 1
    return True


def finish(state: PartitionState, writer: str, entry: Finish, contents: Contents | None) -> bool:
    turn = _held_by(state, writer, entry.offset)
    if turn is None:
        return False
    state.remove(turn)
    state.highest_final = max(state.highest_final, entry.offset)
    if entry.drain is not None:
        counts = _tally(state, entry.drain)
        if entry.outcome == EXPIRED:
            counts.expired += 1
        else:
            counts.aborted += 1
    if contents is not None:
        contents.finish(turn, entry)
    return True


def _tally(state: PartitionState, drain: str) -> Tally:
    for counts in state.tallies:
        if counts.drain == drain:
            return counts
    # By the drain's age, not by arrival: a writer applies its own entries ahead of others'.
    new = Tally(drain)
    oldest_first = sorted([*state.tallies, new], key=lambda t: (len(t.drain), t.drain))
    state.tallies = oldest_first[-_TALLIES_REMEMBERED:]
    return new


def _held_by(state: PartitionState, writer: str, offset: int) -> OpenTurn | None:
    turn = state.turns.get(offset)
    return turn if turn is not None and state.holder(turn.session) == writer else None
