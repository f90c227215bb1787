"""The owner's account of the input: what was read, admitted, held, deferred, dismissed or lost."""

from drainline.errors import UnreadableLog
from drainline.protocol import life
from drainline.protocol.callers import depth_of
from drainline.protocol.contents import Contents
from drainline.protocol.entries import (
    Acknowledge,
    Admit,
    Cancel,
    Defer,
    Dismiss,
    Intake,
    Lost,
    Signal,
    Unhold,
)
from drainline.protocol.policy import Policy
from drainline.protocol.state import DEFERRED, HELD, QUEUED, OpenTurn, PartitionState


def acknowledge(state: PartitionState, writer: str, entry: Acknowledge, _: Contents | None) -> bool:
    if writer != state.owner or entry.policy.version <= state.policy.version:
        return False
    adopt_policy(state, entry.policy)
    return True


def adopt_policy(state: PartitionState, policy: Policy) -> None:
    state.policy = policy
    ends = [end for _, end in state.lost]
    for loss in policy.accepted:
        # Only the exact end of a range counts, so nobody accepts a loss before it happens.
        if loss.partition == state.partition and loss.through in ends:
            state.lost = [[start, end] for start, end in state.lost if end > loss.through]


def advance(state: PartitionState, writer: str, entry: Intake | Lost, _: Contents | None) -> bool:
    if writer != state.owner:
        return False
    if entry.start != state.position or entry.end <= entry.start:
        raise UnreadableLog(
            f"The journal of partition {state.partition} goes on at input offset {entry.start}, "
            f"but what came before ends at {state.position}. Journal records are missing: check "
            "the topic's retention and the brokers' logs."
        )
    state.position = entry.end
    return True


def lose(state: PartitionState, writer: str, entry: Lost, contents: Contents | None) -> bool:
    if not advance(state, writer, entry, contents):
        return False
    state.lost.append([entry.start, entry.end])
    return True


def admit(state: PartitionState, writer: str, entry: Admit, contents: Contents | None) -> bool:
    if writer != state.owner:
        return False
    state.add(turn := _turn(entry, HELD if entry.held else QUEUED))
    if entry.offset in state.backlog:
        del state.backlog[entry.offset]
        if contents is not None:
            contents.backlog.remove(entry.offset)
    elif contents is not None:
        contents.admit(turn, entry, state.policy.level)
    return True


def defer(state: PartitionState, writer: str, entry: Defer, contents: Contents | None) -> bool:
    if writer != state.owner:
        return False
    state.backlog[entry.offset] = None
    if contents is not None:
        contents.defer(_turn(entry.turn, DEFERRED), entry.turn, state.policy.level)
    return True


def unhold(state: PartitionState, writer: str, entry: Unhold, _: Contents | None) -> bool:
    turn = state.turns.get(entry.offset)
    if writer != state.owner or turn is None or turn.status not in life.TRANSITIONS[Unhold]:
        return False
    turn.status = life.after(turn.status, Unhold)
    return True


def dismiss(state: PartitionState, writer: str, entry: Dismiss, contents: Contents | None) -> bool:
    if writer != state.owner:
        return False
    state.highest_final = max(state.highest_final, entry.offset)
    if contents is not None:
        contents.dismiss(entry)
    return True


def signal(state: PartitionState, writer: str, entry: Signal, contents: Contents | None) -> bool:
    if writer != state.owner or not (entry.offset in state.turns or entry.offset in state.backlog):
        return False
    if contents is not None and (turn := contents.open_turn(state, entry.offset)):
        contents.signal(turn, entry)
    return True


def cancel(state: PartitionState, writer: str, entry: Cancel, _: Contents | None) -> bool:
    turn = state.turns.get(entry.offset)
    if writer != state.owner or turn is None:
        # A deferred turn needs no flag: the owner ends it in the same transaction.
        return writer == state.owner and entry.offset in state.backlog
    turn.cancelled = True
    return True


def _turn(entry: Admit, status: str) -> OpenTurn:
    return OpenTurn(
        entry.offset,
        entry.session,
        entry.turn_id,
        entry.at,
        status,
        entry.traffic,
        entry.expires_at,
        entry.origin,
        retry_of=entry.retry_of,
        root=entry.root,
        depth=depth_of(entry.caller),
    )
