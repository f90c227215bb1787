"""Where a session runs while several versions do, and when a writer offers to borrow."""

from drainline.protocol import limits
from drainline.protocol.contents import Contents
from drainline.protocol.decide import versions
from drainline.protocol.identity import Identity
from drainline.protocol.state import QUEUED, PartitionState


def offers(state: PartitionState, writer: str) -> bool:
    party = state.parties.get(writer)
    return party is not None and party.borrows


def should_offer(state: PartitionState, writer: str, version: str, claiming: bool) -> bool:
    """For a writer whose version's group has given it the partition."""
    routing = state.policy.routing
    routed = routing is not None and version in (routing.current, routing.ramp)
    if not (routed or version in state.bound or version in state.pinned):
        return False
    if state.owner is None or claiming:
        return offers(state, writer)  # Let the next claim decide.
    return state.parties[state.owner].version != version


def may_start(state: PartitionState, writer: str, me: Identity) -> bool:
    """Whether a holder that is not the owner starts turns. One that only keeps does not."""
    return offers(state, writer) and not state.policy.bars(me.worker, me.process)


def borrower(state: PartitionState, contents: Contents, session: str) -> str | None:
    """The writer of the session's version that last joined the partition, of those that offer."""
    version = versions.version_for(state, contents, session)
    for writer, party in reversed(state.parties.items()):
        willing = party.borrows and party.version == version
        if willing and not state.policy.bars(party.worker, party.process):
            return writer
    return None


def backlogged(state: PartitionState, on_their_way: int) -> bool:
    """Whether borrowers are short of slots."""
    if on_their_way + len(state.keepers) < limits.MAX_LENT_WAITING:
        return False
    return on_their_way + len(short_of_slots(state)) >= limits.MAX_LENT_WAITING


def short_of_slots(state: PartitionState) -> list[str]:
    """The lent sessions whose next turn has not started."""
    heads = (state.head(s) for s, keeper in state.keepers.items() if state.parties[keeper].borrows)
    return [turn.session for turn in heads if turn is not None and turn.status == QUEUED]
