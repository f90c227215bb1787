"""What becomes of a turn that the owner has read."""

from dataclasses import dataclass

from drainline.protocol import limits
from drainline.protocol.contents import Contents, Seen
from drainline.protocol.entries import Admit, Unhold
from drainline.protocol.events import Submission
from drainline.protocol.policy import Cordon
from drainline.protocol.state import HELD, PartitionState


@dataclass
class Arrival:
    offset: int
    session: str
    submission: Submission
    origin: str | None = None


@dataclass
class Refusal:
    reason: str


def admit(
    state: PartitionState, contents: Contents, arrival: Arrival, now: int
) -> Admit | Seen | Refusal:
    """Admit or hold the turn, name the turn that it repeats, or refuse it."""
    session, sent = arrival.session, arrival.submission
    if sent.turn_id is not None and (original := contents.seen(session, sent.turn_id, now)):
        return original
    cordons = _cordons_against(state, contents, session, sent.traffic)
    for cordon in cordons:
        if cordon.reject:
            return Refusal(
                f"Cordon {cordon.id} on {cordon.scope} rejects this turn. "
                "Send it again after `drainline uncordon`."
            )
    queue = state.queues.get(session)
    held = bool(cordons) or bool(queue and next(reversed(queue.values())).status == HELD)
    # A turn that can run at once never counts against the caps: a backlog is not a fault.
    if (held or queue) and (refusal := _over_cap(state, len(queue or ()))):
        return refusal
    return Admit(
        arrival.offset,
        session,
        sent.turn_id or f"@{state.partition}:{arrival.offset}",
        now,
        sent.input,
        sent.metadata,
        held,
        sent.traffic,
        None if sent.ttl_ms is None else now + sent.ttl_ms,
        arrival.origin,
    )


def unhold(state: PartitionState, contents: Contents, session: str) -> list[Unhold]:
    """Admit the session's held turns in order, up to the first that a cordon still blocks."""
    queue = state.queues.get(session)
    if not queue or next(reversed(queue.values())).status != HELD:
        return []
    freed = []
    for turn in queue.values():
        if turn.status == HELD:
            if _cordons_against(state, contents, session, turn.traffic):
                break
            freed.append(Unhold(turn.offset))
    return freed


def _cordons_against(
    state: PartitionState, contents: Contents, session: str, traffic: str | None
) -> list[Cordon]:
    cordons = [c for c in state.policy.cordons if c.scope.covers_session(state.partition, session)]
    if not cordons:
        return cordons
    head = state.head(session)
    new = (head is None or head.status == HELD) and contents.head(session) is None
    return [cordon for cordon in cordons if cordon.blocks(traffic, new)]


def _over_cap(state: PartitionState, queued: int) -> Refusal | None:
    if queued >= limits.MAX_WAITING_IN_SESSION:
        full = f"This session already has {queued:,} open turns"
    elif (
        len(state.turns) >= limits.MAX_WAITING_IN_PARTITION
        or state.weight >= limits.MAX_INDEX_BYTES
    ):
        full = f"Partition {state.partition} already has {len(state.turns):,} open turns"
    else:
        return None
    return Refusal(f"{full}, which is the limit. Send this turn again when some have finished.")
