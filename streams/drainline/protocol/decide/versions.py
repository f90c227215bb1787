"""Which version runs a session's next turn. All of it goes by the policy in the journal."""

from drainline.protocol.contents import Contents
from drainline.protocol.decide.turns import Handoff
from drainline.protocol.entries import Move, Pin
from drainline.protocol.policy import ABORT, ANY_VERSION, HANDOFF, STEPS
from drainline.protocol.state import ENDING, RUNNING, OpenTurn, PartitionState


def version_for(state: PartitionState, contents: Contents, session: str) -> str | None:
    """None in a pool that has only ever had one version."""
    routing = state.policy.routing
    if routing is None:
        return None
    if (turn := state.head(session)) and turn.version is not None:
        return (turn.status != RUNNING and _successor(state, contents, turn)) or turn.version
    return (contents.pin(session) if state.pinned else None) or routing.version_for(session)


def runs_on(state: PartitionState, contents: Contents, session: str, version: str) -> bool:
    return state.policy.routing is None or version_for(state, contents, session) == version


def move(state: PartitionState, contents: Contents, turn: OpenTurn) -> Move | None:
    """Bind a started turn to the version that its session is routed to, if that can replay it.

    Ask only as that version starts the turn, or once the turn's own is cordoned. A rollback would
    otherwise strand it on a version that never ran it.
    """
    successor = _successor(state, contents, turn)
    return Move(turn.offset, successor) if successor and turn.status != RUNNING else None


def handoff(
    state: PartitionState, contents: Contents, turn: OpenTurn, *, at_step: bool = False
) -> Handoff | None:
    """Whether the drain of its version stops a running turn, for another version to replay."""
    for cordon in state.policy.cordons_of(turn.version):
        due = cordon.overdue == HANDOFF or (at_step and STEPS in cordon.stages)
        if due and _successor(state, contents, turn):
            return Handoff(cordon.id)
    return None


def aborted(state: PartitionState) -> set[str]:
    """The versions that have pinned sessions, and a drain whose deadline unpins those."""
    return {v for v in state.pinned if any(c.overdue == ABORT for c in state.policy.cordons_of(v))}


def unpin(state: PartitionState, contents: Contents, session: str) -> Pin | None:
    doomed = aborted(state)
    if doomed and (version := contents.pin(session)) in doomed:
        drain = next(c for c in state.policy.cordons_of(version) if c.overdue == ABORT)
        return Pin(session, None, version, drain.id)
    return None


def _successor(state: PartitionState, contents: Contents, turn: OpenTurn) -> str | None:
    routing = state.policy.routing
    if routing is None or turn.version is None or turn.status == ENDING:
        return None
    target = routing.version_for(turn.session)
    able = not {turn.version, ANY_VERSION}.isdisjoint(routing.replays.get(target, ()))
    return target if able and target != turn.version and not contents.pin(turn.session) else None
