"""What becomes of a turn that the owner has read."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from drainline.protocol import levels, limits
from drainline.protocol.callers import Caller
from drainline.protocol.cells import Seen
from drainline.protocol.contents import Contents
from drainline.protocol.entries import Admit, Cancel, Summon, Unhold
from drainline.protocol.events import REJECT, Submission
from drainline.protocol.homes import home
from drainline.protocol.policy import Cordon
from drainline.protocol.state import HELD, OpenTurn, PartitionState

_HEAVIEST_TURN = 3 * limits.MAX_ID

Ancestors = Sequence[tuple[int, str]]
"""The partition and the session of each open turn that a child is called on behalf of."""


@dataclass
class Arrival:
    offset: int
    session: str
    submission: Submission
    origin: str | None = None
    slots: int = 0
    """How many turns of the partition may be running or about to. The caps leave those out."""
    of_a_timer: bool = False
    """Its sender was told long ago that it would run, so a cordon holds it and does not reject."""
    ancestors: Ancestors = ()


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
    if sent.if_busy == REJECT and (running := next(contents.open_turns(state, session), None)):
        return Refusal(
            f"The session is busy with turn {running.turn_id!r}, and if_busy is reject. "
            "Send this turn again when that one has finished."
        )
    return _enqueue(state, contents, arrival, now)


def retry(state: PartitionState, contents: Contents, arrival: Arrival, now: int) -> Admit | Refusal:
    """Admit a turn again, with the input, the label and the trace that it left."""
    session, turn_id = arrival.session, arrival.submission.turn_id or ""
    seen = contents.seen(session, turn_id, now)
    if seen is None:
        return unknown_turn(session, turn_id)
    if how := why_no_retry(state, contents, session, seen):
        return Refusal(f"Turn {turn_id!r} {how}, so there is nothing to retry.")
    sent = replace(arrival.submission, traffic=contents.traffic(session, seen.offset))
    entry = _enqueue(state, contents, replace(arrival, submission=sent), now)
    if isinstance(entry, Admit):
        entry.retry_of, entry.root = seen.offset, seen.root
    return entry


def child(
    state: PartitionState, contents: Contents, arrival: Arrival, summons: Summon, now: int
) -> Admit | Refusal:
    """Admit or hold a child, or its retry. Its earlier run must be known, or it could pay twice."""
    session, turn_id = arrival.session, summons.turn_id
    seen = contents.seen(session, turn_id, now)
    decided: Admit | Refusal
    if contents.timers.get(session, turn_id) or (seen and summons.root is None):
        return Refusal(f"A client has used the child's id, {turn_id}. Send the parent anew.")
    if summons.root is None:
        decided = _enqueue(state, contents, arrival, now)
    elif seen is None or seen.root not in (-1, summons.root):
        return Refusal(
            "The child's earlier run has left the dedup window, so a retry could repeat its "
            "effects. Check them, and send the parent anew."
        )
    else:
        decided = retry(state, contents, arrival, now)
    if isinstance(decided, Admit):
        decided.caller, decided.expires_at = summons.caller, summons.until
    return decided


def ancestors_of(caller: Caller | None, partitions: int) -> Ancestors:
    return [(home(session, partitions), session) for session in caller.sessions] if caller else ()


def why_no_retry(state: PartitionState, contents: Contents, session: str, seen: Seen) -> str | None:
    if seen.offset < 0:
        return "ran before its session was imported"
    if seen.root < 0:
        turn = contents.open_turn(state, seen.offset)
        return "has completed" if turn is None else f"is still open ({turn.status})"
    return None if contents.has_input(session, seen.offset) else "was deleted with its session"


def unknown_turn(session: str, turn_id: str) -> Refusal:
    return Refusal(
        f"Session {session!r} has no turn {turn_id!r}, or it has left the dedup window. "
        "Check both ids with `drainline turns`."
    )


def interrupted(state: PartitionState, contents: Contents, session: str) -> list[Cancel]:
    """What a turn sent with `if_busy="interrupt"` does to those before it."""
    turns = contents.open_turns(state, session)
    return [Cancel(turn.offset) for turn in turns if not turn.cancelled]


def _enqueue(
    state: PartitionState, contents: Contents, arrival: Arrival, now: int
) -> Admit | Refusal:
    session, sent = arrival.session, arrival.submission
    cordons = _cordons_against(state, contents, session, sent.traffic, arrival.ancestors)
    for cordon in cordons:
        if cordon.reject and not arrival.of_a_timer:
            return Refusal(
                f"Cordon {cordon.id} on {cordon.scope} rejects this turn. "
                "Send it again after `drainline uncordon`."
            )
    queue = state.queues.get(session)
    held = bool(cordons) or bool(queue and next(reversed(queue.values())).status == HELD)
    # A turn that can run at once meets the cap only when parked turns have filled it.
    spare = 0 if held or queue else arrival.slots + len(state.keepers)
    waiting = len(queue or ()) + (contents.backlog.count(session) if state.backlog else 0)
    if refusal := _over_cap(state, waiting, spare):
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
        handler=sent.handler,
    )


def unhold(
    state: PartitionState, contents: Contents, session: str, partitions: int
) -> list[Unhold]:
    """Admit the session's held turns in order, up to the first that a cordon still blocks."""
    queue = state.queues.get(session)
    if not queue or next(reversed(queue.values())).status != HELD:
        return []
    freed = []
    for turn in queue.values():
        if turn.status == HELD:
            ancestors = ancestors_of(contents.caller(turn), partitions)
            if _cordons_against(state, contents, session, turn.traffic, ancestors):
                break
            freed.append(Unhold(turn.offset))
    return freed


def from_backlog(
    state: PartitionState, contents: Contents, turn: OpenTurn, partitions: int
) -> Admit | None:
    """For a session's oldest open turn. None while a cordon blocks it, even one that rejects."""
    caller = contents.caller(turn)
    ancestors = ancestors_of(caller, partitions)
    if _cordons_against(state, contents, turn.session, turn.traffic, ancestors):
        return None
    named = turn.offset, turn.session, turn.turn_id, turn.admitted_at
    entry = Admit(
        *named, "", "", False, turn.traffic, turn.expires_at, turn.origin, turn.retry_of, turn.root
    )
    entry.caller = caller.text() if caller else None
    return entry


def room(state: PartitionState, spare: int = 0) -> int:
    """How many more turns the ledger's value has room for, or that share of it by their ids."""
    most, bytes_left = limits.MAX_WAITING_IN_PARTITION, limits.MAX_INDEX_BYTES - state.weight
    by_bytes = (bytes_left + spare * _HEAVIEST_TURN) * most / limits.MAX_INDEX_BYTES
    return min(most + spare - len(state.turns), math.ceil(by_bytes))


def is_cordoned(
    state: PartitionState, contents: Contents, session: str, traffic: str | None
) -> bool:
    return bool(_cordons_against(state, contents, session, traffic))


def unknown_handler(name: str | None, known: Collection[str | None]) -> str:
    named = ", ".join(sorted(each for each in known if each)) or "none"
    lacks = "no unnamed handler" if name is None else f"no handler {name!r}"
    return f"The pool has {lacks}. Its named ones: {named}. Correct `handler`, or deploy that one."


def _cordons_against(
    state: PartitionState,
    contents: Contents,
    session: str,
    traffic: str | None,
    ancestors: Ancestors = (),
) -> list[Cordon]:
    """A child passes a cordon that covers an ancestor: a drain is waiting for that one anyway."""
    cordons = [c for c in state.policy.cordons if c.scope.covers_session(state.partition, session)]
    if not cordons:
        return cordons
    head = state.head(session)
    new = (head is None or head.status == HELD) and contents.head(session) is None
    closed = (cordon for cordon in cordons if cordon.blocks(traffic, new))
    return [c for c in closed if not any(c.scope.covers_session(*each) for each in ancestors)]


def _over_cap(state: PartitionState, queued: int, spare: int) -> Refusal | None:
    if queued >= limits.MAX_WAITING_IN_SESSION:
        full = f"This session already has {queued:,} open turns"
    elif state.policy.level == levels.FIRST and room(state, spare) <= 0:
        full = f"Partition {state.partition} already has {len(state.turns):,} open turns"
    else:
        return None
    return Refusal(f"{full}, which is the limit. Send this turn again when some have finished.")
