"""One session's committed state, folded from its partition's journal."""

import json
from dataclasses import dataclass, field
from typing import Any

from drainline.ports import Log
from drainline.protocol.cells import Head
from drainline.protocol.events import Completion
from drainline.protocol.frontier import TurnSummary, describe
from drainline.protocol.homes import home
from drainline.protocol.trace import wait_id
from drainline.reading.journal import Journal
from drainline.wire.events import decode_completion
from drainline.wire.names import Names


@dataclass
class OpenWait:
    turn_id: str
    wait_id: str
    name: str
    request: Any
    until: int | None
    """Epoch ms."""


@dataclass
class SessionView:
    """A session as of the journal's end. One that never had a turn is empty."""

    id: str
    partition: int
    state: dict[str, Any]
    history: list[Any]
    open_turns: list[TurnSummary]
    """Oldest first, held turns too."""
    previous: Completion | None
    """The completion of the last turn whose handler ran."""
    waits: list[OpenWait] = field(default_factory=list)
    """What the oldest open turn is waiting for."""
    effects: list[dict[str, str]] = field(default_factory=list)
    """The effects that the oldest open turn has begun, as a completion lists them."""
    used_at: int | None = None
    """When a handler last ended, in epoch ms. `session_ttl` counts from there."""
    size: int = 0
    """The bytes of the state and the history."""
    pin: str | None = None
    """The version that the session is pinned to."""


async def read_session(log: Log, names: Names, partitions: int, session: str) -> SessionView:
    journal = await Journal(log, names, home(session, partitions), [session]).catch_up(patient=True)
    state, contents = journal.state, journal.contents
    head = contents.head(session) or Head()
    places = range(head.first, head.first + head.length)
    view = SessionView(
        session,
        state.partition,
        {key: json.loads(contents.value(session, key) or b"") for key in contents.keys(session)},
        [json.loads(contents.item(session, place)) for place in places],
        [describe(state, turn) for turn in state.queues.get(session, {}).values()],
        decode_completion(head.previous) if head.previous else None,
        used_at=head.used_at or None,
        size=head.size,
        pin=contents.pin(session),
    )
    if turn := state.head(session):
        trace = contents.trace(turn)
        view.effects = trace.effects()
        view.waits = [
            OpenWait(
                turn.turn_id, wait_id(turn.offset, w.id), w.name, json.loads(w.request), w.until
            )
            for w in trace.waits.values()
            if w.name is not None
        ]
    return view
