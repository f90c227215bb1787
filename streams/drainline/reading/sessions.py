"""One session's committed state, folded from its partition's journal."""

import json
from dataclasses import dataclass, field
from typing import Any

from drainline.ports import Log
from drainline.protocol import fold
from drainline.protocol.contents import Contents, Head, session_prefix
from drainline.protocol.events import Completion
from drainline.protocol.frontier import TurnSummary, describe
from drainline.protocol.homes import home
from drainline.protocol.state import PartitionState
from drainline.protocol.trace import wait_id
from drainline.reading.scan import open_reader, scan
from drainline.wire.events import decode_completion
from drainline.wire.journal import decode_batch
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


class OneSession:
    """Cells that keep one session's keys and drop the rest."""

    def __init__(self, session: str) -> None:
        self._prefix = session_prefix(session)
        self._values: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def put(self, key: bytes, value: bytes | None) -> None:
        if value is None:
            self._values.pop(key, None)
        elif key.startswith(self._prefix):
            self._values[key] = value


async def fold_journal(
    log: Log, names: Names, partition: int, contents: Contents | None = None, end: int | None = None
) -> PartitionState:
    """Fold up to `end`, or all that was committed or being committed when this was called."""
    state = PartitionState(partition)
    if end is None:
        end = (await log.extents(names.journal, [partition]))[partition].end
    async with open_reader(log) as reader:
        async for fetch in scan(reader, names.journal, partition, 0, end):
            for record in fetch.records:
                fold.apply_batch(state, record.offset, decode_batch(partition, record), contents)
    return state


async def read_session(log: Log, names: Names, partitions: int, session: str) -> SessionView:
    contents = Contents(OneSession(session))
    state = await fold_journal(log, names, home(session, partitions), contents)
    head = contents.head(session) or Head()
    places = range(head.first, head.first + head.length)
    view = SessionView(
        session,
        state.partition,
        {key: json.loads(contents.value(session, key) or b"") for key in contents.keys(session)},
        [json.loads(contents.item(session, place)) for place in places],
        [describe(state, turn) for turn in state.queues.get(session, {}).values()],
        decode_completion(head.previous) if head.previous else None,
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
