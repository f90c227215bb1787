"""The life of an admitted turn, which only its session's holder may write."""

from drainline.protocol import life
from drainline.protocol.contents import Contents
from drainline.protocol.entries import (
    Answer,
    Finish,
    Intent,
    Interrupt,
    Mark,
    Move,
    Park,
    Result,
    Start,
    Step,
    Unresolved,
    Unwind,
)
from drainline.protocol.events import EXPIRED
from drainline.protocol.state import RUNNING, UNRESOLVED, OpenTurn, PartitionState

_OfTurn = Start | Move | Mark | Park | Unwind | Unresolved | Interrupt | Finish


def start(state: PartitionState, writer: str, entry: Start, _: Contents | None) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None or turn is not state.head(turn.session):
        return False
    version = state.parties[writer].version
    if turn.version not in (None, version):
        return False
    state.bind(turn, version)
    state.block(turn, life.after(turn.status, Start), [])
    turn.attempt, turn.started_at, turn.wake_at = entry.attempt, entry.at, None
    turn.silent = False
    return True


def move(state: PartitionState, writer: str, entry: Move, _: Contents | None) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None or turn.version is None:
        return False
    state.bind(turn, entry.version)
    return True


def mark(state: PartitionState, writer: str, entry: Mark, contents: Contents | None) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None:
        return False
    if isinstance(entry, Step | Result | Answer):
        turn.crashes = 0  # It got further, so earlier crashes say nothing against it.
    if contents is not None:
        contents.mark(turn, entry)
    return True


def intent(state: PartitionState, writer: str, entry: Intent, contents: Contents | None) -> bool:
    if not mark(state, writer, entry, contents):
        return False
    turn = state.turns[entry.offset]
    if entry.callee is None:
        turn.pending += 1
    else:
        turn.calls += 1
    return True


def result(state: PartitionState, writer: str, entry: Result, contents: Contents | None) -> bool:
    if not mark(state, writer, entry, contents):
        return False
    turn = state.turns[entry.offset]
    turn.pending -= entry.completion is None
    if turn.status == UNRESOLVED:
        left = [effect for effect in turn.blocked_on if effect != entry.id]
        state.block(turn, UNRESOLVED if turn.pending else life.after(UNRESOLVED, Result), left)
    return True


def park(state: PartitionState, writer: str, entry: Park, contents: Contents | None) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None or turn.pending:
        return False
    state.block(turn, life.after(turn.status, Park), entry.waits, entry.limit)
    turn.parked_at, turn.wake_at, turn.signals_seen = entry.at, entry.until, entry.signals_seen
    turn.responses_seen, turn.silent = entry.responses_seen, entry.silent
    turn.spent_ms += max(entry.at - (turn.started_at or entry.at), 0)
    if contents is not None:
        contents.annotate(turn, entry.annotations)
    return True


def unwind(state: PartitionState, writer: str, entry: Unwind, contents: Contents | None) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None or turn.pending:
        return False
    if turn.status == RUNNING:
        turn.spent_ms += max(entry.at - (turn.started_at or entry.at), 0)
    state.block(turn, life.after(turn.status, Unwind), [])
    turn.parked_at, turn.wake_at = entry.at, None
    if contents is not None:
        contents.unwind(turn, entry)
    return True


def unresolved(
    state: PartitionState, writer: str, entry: Unresolved, contents: Contents | None
) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None or not turn.pending:
        return False
    state.block(turn, life.after(turn.status, Unresolved), entry.effects)
    turn.stopped_by = entry.drain
    turn.spent_ms = 0  # A turn that timed out in an effect needs time to go on.
    if contents is not None:
        contents.annotate(turn, entry.annotations)
    return True


def interrupt(state: PartitionState, writer: str, entry: Interrupt, _: Contents | None) -> bool:
    turn = _held_by(state, writer, entry)
    if turn is None:
        return False
    turn.status = life.after(turn.status, Interrupt)
    if entry.drain is not None:
        state.tally(entry.drain).moved += 1
    return True


def finish(state: PartitionState, writer: str, entry: Finish, contents: Contents | None) -> bool:
    if entry.offset in state.backlog:
        return _finish_deferred(state, writer, entry, contents)
    turn = _held_by(state, writer, entry)
    # An unknown outcome is never a final one, and a parent never ends before its children.
    if turn is None or turn.pending or turn.children:
        return False
    state.remove(turn)
    state.highest_final = max(state.highest_final, entry.offset)
    if entry.drain is not None:
        counts = state.tally(entry.drain)
        if entry.outcome == EXPIRED:
            counts.expired += 1
        else:
            counts.aborted += 1
    if contents is not None:
        contents.finish(turn, entry)
    return True


def _finish_deferred(
    state: PartitionState, writer: str, entry: Finish, contents: Contents | None
) -> bool:
    """It touches nothing that the session's keeper writes, so the two commute."""
    if writer != state.owner:
        return False
    del state.backlog[entry.offset]
    state.highest_final = max(state.highest_final, entry.offset)
    if contents is not None and (turn := contents.backlog.turn(entry.offset)):
        contents.backlog.remove(entry.offset)
        contents.finish(turn, entry)
    return True


def _held_by(state: PartitionState, writer: str, entry: _OfTurn) -> OpenTurn | None:
    """The entry's turn, if this writer holds it and its status allows such an entry."""
    turn = state.turns.get(entry.offset)
    if turn is None or turn.status not in life.TRANSITIONS[type(entry)]:
        return None
    return turn if state.holder(turn.session) == writer else None
