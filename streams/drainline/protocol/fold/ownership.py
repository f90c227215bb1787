"""Who owns the partition, and who keeps which session."""

from dataclasses import replace

from drainline.protocol.contents import Contents
from drainline.protocol.entries import (
    Beat,
    Claim,
    Fenced,
    Inherit,
    Lend,
    Offer,
    Recall,
    Release,
    Return,
    Withdraw,
    Yield,
)
from drainline.protocol.fold.intake import adopt_policy
from drainline.protocol.state import QUEUED, RUNNING, PartitionState, Party

_FENCES_REMEMBERED = 32


def claim(state: PartitionState, writer: str, entry: Claim, _: Contents | None) -> bool:
    """The first claim wins: it raises the epoch, which makes every other of that epoch void."""
    # An owner that has not released must be the one that the claimant has fenced.
    if entry.epoch != state.epoch + 1 or state.owner not in (None, entry.fenced):
        return False
    # Judge by the claim's own policy, or the last worker could never be uncordoned. Only a winner
    # installs it: the real owner may still be admitting under the older one.
    policy = max(state.policy, entry.policy, key=lambda policy: policy.version)
    if not policy.lets_own(entry.worker, entry.process, entry.version):
        return False
    if entry.fenced is not None:
        _depose(state, entry.fenced)
    adopt_policy(state, policy)
    for session in state.kept_by(writer):
        del state.keepers[session]
    state.epoch, state.owner = entry.epoch, writer
    state.parties[writer] = Party(entry.worker, entry.process, entry.version, entry.epoch)
    return True


def begin_to_yield(state: PartitionState, writer: str, entry: Yield, _: Contents | None) -> bool:
    if writer == state.owner:
        state.yielding = True
    return writer == state.owner


def release(state: PartitionState, writer: str, entry: Release, _: Contents | None) -> bool:
    if writer != state.owner:
        return False
    for session in entry.keeps:
        state.keepers.setdefault(session, writer)
    if not entry.more:
        state.crashed = entry.suspects
        _disown(state)
        _dismiss_if_idle(state, writer)
    return True


def give_back(state: PartitionState, writer: str, entry: Return, _: Contents | None) -> bool:
    if state.holder(entry.session) != writer:
        return False
    state.keepers.pop(entry.session, None)
    _interrupt(state, entry.session)
    _dismiss_if_idle(state, writer)
    return True


def offer(state: PartitionState, writer: str, entry: Offer, _: Contents | None) -> bool:
    # Never void, so that it commutes with all that the owner and the writer have applied early.
    state.parties[writer] = Party(entry.worker, entry.process, entry.version, state.epoch, True)
    return True


def withdraw(state: PartitionState, writer: str, entry: Withdraw, _: Contents | None) -> bool:
    party = state.parties.get(writer)
    if party is None or not party.borrows:
        return False
    party.borrows = False
    _dismiss_if_idle(state, writer)
    return True


def lend(state: PartitionState, writer: str, entry: Lend, _: Contents | None) -> bool:
    borrower = state.parties.get(entry.borrower)
    if writer != state.owner or entry.session in state.keepers:
        return False
    if borrower is None or not borrower.borrows:
        return False
    _interrupt(state, entry.session)
    state.keepers[entry.session] = entry.borrower
    return True


def recall(state: PartitionState, writer: str, entry: Recall, _: Contents | None) -> bool:
    return writer == state.owner


def beat(state: PartitionState, writer: str, entry: Beat, _: Contents | None) -> bool:
    return True


def fenced(state: PartitionState, writer: str, entry: Fenced, _: Contents | None) -> bool:
    # The broker's fence is a fact whoever reports it, so the reporter needs no standing.
    return _depose(state, entry.writer)


def inherit(state: PartitionState, writer: str, entry: Inherit, _: Contents | None) -> bool:
    known = [old for old in entry.predecessors if old in state.parties]
    for session in entry.sessions:
        holder = state.holder(session)
        if holder is not None and holder in known:
            state.keepers[session] = writer
            state.parties.setdefault(writer, replace(state.parties[holder]))
    for old in known:
        if entry.more:
            _dismiss_if_idle(state, old)
        else:
            _free(state, old)
    return bool(known)


def _depose(state: PartitionState, writer: str) -> bool:
    party = state.parties.get(writer)
    if party is None:
        return False
    others = [process for process in state.fenced if process != party.process]
    state.fenced = [*others, party.process][-_FENCES_REMEMBERED:]
    state.crashed = state.crashed or writer == state.owner
    for session in state.queues:
        turn = state.head(session)
        if turn is not None and turn.status == RUNNING and state.holder(session) == writer:
            turn.crashes += 1
    _free(state, writer)
    return True


def _free(state: PartitionState, writer: str) -> None:
    for session in state.kept_by(writer):
        del state.keepers[session]
        _interrupt(state, session)
    if state.owner == writer:
        _disown(state)
    del state.parties[writer]


def _disown(state: PartitionState) -> None:
    state.owner, state.yielding = None, False
    for session in state.queues:
        if session not in state.keepers:
            _interrupt(state, session)


def _interrupt(state: PartitionState, session: str) -> None:
    turn = state.head(session)
    if turn is not None and turn.status == RUNNING:
        turn.status = QUEUED


def _dismiss_if_idle(state: PartitionState, writer: str) -> None:
    engaged = writer == state.owner or state.parties[writer].borrows
    if not engaged and writer not in state.keepers.values():
        del state.parties[writer]
