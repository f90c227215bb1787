"""Which of a turn's `waiting` and `needs_reconciliation` events the journal shows to be over."""

from collections.abc import Iterable

from drainline.protocol.contents import Contents
from drainline.protocol.entries import (
    Answer,
    Cancel,
    Cut,
    Entry,
    Finish,
    Result,
    Signal,
    Start,
    Wait,
)
from drainline.protocol.events import WAITING, Completion
from drainline.protocol.state import PartitionState
from drainline.protocol.trace import UNKNOWN, wait_id

TELLING = (Wait, Answer, Cut, Signal, Cancel, Start, Result, Finish)
"""The entries that `over` looks at."""


def retold(state: PartitionState, contents: Contents, offset: int) -> list[Entry]:
    """Entries that tell as much of a turn as its own did, which a trim may have deleted."""
    turn = contents.open_turn(state, offset)
    if turn is None:
        return [Finish(offset, "", 0, 0)]
    cancels = [Cancel(offset)] if turn.cancelled else []
    return [
        *contents.signals(turn),
        *contents.marks(turn),
        *cancels,
        Start(offset, turn.attempt, 0),
    ]


def over(events: Iterable[Completion], entries: Iterable[Entry]) -> set[str]:
    """The ids of the events that need nobody any more. Both are of one turn, oldest first."""
    begun: set[str | None] = set()
    ended: set[str | None] = set()
    settled: set[str] = set()
    signals: dict[int | None, Signal] = {}
    attempt, finished = 0, False
    for entry in entries:
        if isinstance(entry, Wait):
            begun.add(wait_id(entry.offset, entry.id))
        elif isinstance(entry, Answer):
            ended.add(wait_id(entry.offset, entry.id))
            signals.pop(entry.source, None)
        elif isinstance(entry, Cut):
            ended.add(wait_id(entry.offset, entry.id))
        elif isinstance(entry, Signal):
            signals[entry.source] = entry
        elif isinstance(entry, Cancel):
            ended |= begun
        elif isinstance(entry, Start):
            attempt, settled = entry.attempt, set()
        elif isinstance(entry, Result):
            if entry.settled_by is not None:
                settled.add(entry.id)
        elif isinstance(entry, Finish):
            finished = True

    def is_over(event: Completion) -> bool:
        if event.outcome != WAITING:
            unknown = {effect["id"] for effect in event.effects if effect["status"] == UNKNOWN}
            return attempt > event.attempt or (bool(unknown) and unknown <= settled)
        if event.wait_id in ended:
            return True
        # A signal that the turn has yet to wake up to.
        for source, signal in signals.items():
            if signal.name == event.wait_name and signal.wait_id in (None, event.wait_id):
                del signals[source]
                return True
        return False

    return {event.event_id for event in events if finished or is_over(event)}
