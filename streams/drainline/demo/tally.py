"""Compare what the demo sent with what Kafka holds."""

from collections.abc import Iterable, Mapping, Sequence

from drainline.protocol.events import COMPLETED, Completion


def faults(sent: Mapping[str, Sequence[str]], events: Iterable[Completion]) -> list[str]:
    """Each session's turns must have completed once each, counting 1, 2, 3 in the order sent."""
    found: dict[str, list[tuple[str | None, str, object]]] = {session: [] for session in sent}
    for event in events:
        if event.is_final:
            found.setdefault(event.session, []).append((event.turn_id, event.outcome, event.output))
    wanted = {
        session: [(turn_id, COMPLETED, {"turn": n}) for n, turn_id in enumerate(turn_ids, 1)]
        for session, turn_ids in sent.items()
    }
    return [
        f"session {session} should have {wanted.get(session, [])}, but has {outcomes}"
        for session, outcomes in found.items()
        if outcomes != wanted.get(session)
    ]
