"""Reading sessions' committed state: from their owners, or else from the journal."""

import asyncio
import json
from dataclasses import dataclass, field
from typing import Any

from drainline.errors import InvalidInput
from drainline.protocol import limits, queries
from drainline.protocol.cells import Head
from drainline.protocol.events import Completion
from drainline.protocol.frontier import TurnSummary, describe
from drainline.protocol.queries import Query
from drainline.protocol.trace import wait_id
from drainline.reading.outline import outline
from drainline.reading.owners import Owners
from drainline.wire.events import decode_completion

PAGE = 100


@dataclass
class SessionTurn(TurnSummary):
    input: Any = None
    """Of the session's oldest 100 open turns."""


@dataclass
class SessionRow:
    id: str
    used_at: int | None
    """When a handler last ended, in epoch ms."""
    history_length: int
    open_turns: int


@dataclass
class OpenWait:
    turn_id: str
    wait_id: str
    name: str
    request: Any
    until: int | None
    """Epoch ms."""


@dataclass
class SessionTimer:
    name: str
    """A delayed turn's id, or a schedule's name."""
    due: int
    """Epoch ms. It is in the past while a cordon holds it."""
    input: Any
    handler: str | None
    cron: str | None
    tz: str | None


@dataclass
class SessionView:
    """A session as of the journal's end. One that never had a turn is empty."""

    id: str
    partition: int
    state: dict[str, Any]
    history: list[Any]
    open_turns: list[SessionTurn]
    """Oldest first, with those that are held or in the backlog."""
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
    history_start: int = 0
    """The index of the first item of `history`. Give it as `before` for the page before."""
    history_length: int = 0
    """Of the whole history."""
    timers: list[SessionTimer] = field(default_factory=list)
    """Delayed turns and schedules, soonest first."""


async def read_session(
    owners: Owners, session: str, last: int | None = None, before: int | None = None
) -> SessionView:
    limits.check_id(session, "session id")
    for count, what in ((last, "last"), (before, "before")):
        if count is not None:
            _check_count(count, what, 0)
    query = Query(queries.SESSION, session, count=last, before=before)
    found = await owners.read(query, patient=True)
    state, contents = found.state, found.contents
    head = contents.head(session) or Head()
    page, turns = queries.page_of(head, last, before), list(contents.open_turns(state, session))
    view = SessionView(
        session,
        state.partition,
        {key: json.loads(contents.value(session, key) or b"") for key in contents.keys(session)},
        [json.loads(contents.item(session, head.first + index)) for index in page],
        [SessionTurn(**vars(describe(state, turn))) for turn in turns],
        decode_completion(head.previous) if head.previous else None,
        used_at=head.used_at or None,
        size=head.size,
        pin=contents.pin(session),
        history_start=page.start,
        history_length=head.length,
        timers=[
            SessionTimer(t.name, t.due, json.loads(t.input), t.handler, t.cron, t.tz)
            for t in contents.timers.of(session)
            if not t.cancelled
        ],
    )
    for shown, each in zip(view.open_turns, turns[: queries.INPUTS_SHOWN], strict=False):
        shown.input = json.loads(contents.input(each)[0])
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


async def list_sessions(
    owners: Owners, prefix: str = "", after: str | None = None, limit: int = PAGE
) -> list[SessionRow]:
    for text, what in ((prefix, "prefix"), (after, "after")):
        if not isinstance(text, str | None) or (text or "").strip():
            limits.check_id(text, what)
    _check_count(limit, "limit", 1, queries.MAX_PAGE)
    query = Query(queries.SESSIONS, prefix or "", count=limit, after=after)
    answers = await asyncio.gather(*(owners.ask(query, p) for p in range(owners.partitions)))
    rows: list[list[Any]] = []
    for partition, found in enumerate(answers):
        if found is None:
            fold = await outline(owners.log, owners.names, partition).catch_up(patient=True)
            rows += queries.sessions_of(fold.state, fold.contents, query)
        else:
            rows += found.facts["sessions"]
    return [SessionRow(*row) for row in sorted(rows)[:limit]]


def _check_count(value: object, what: str, least: int, most: int = 1 << 62) -> None:
    if not (type(value) is int and least <= value <= most):
        upto = f" to {most:,}" if most < 1 << 62 else ""
        raise InvalidInput(f"{what} is {value!r:.60}. Give a whole number from {least}{upto}.")
