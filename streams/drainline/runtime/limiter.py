"""A worker's gates, one for each `Limit` in use, and the reports by which workers share them."""

import asyncio
from contextlib import closing, suppress
from functools import partial

from drainline.concurrency import background
from drainline.errors import ClusterError, InvalidInput, NewerFormat
from drainline.ports import Outgoing, Record, Timer
from drainline.protocol.quotas.gate import Gate, Terms, Ticket
from drainline.protocol.quotas.shares import LAPSE_MS, Board, Report
from drainline.reading.scan import open_reader
from drainline.runtime.context import Context
from drainline.runtime.inbox import Inbox
from drainline.telemetry.logs import logger
from drainline.wire.reports import decode_report, encode_report

_PULSE, _GAP = 0.5, 0.03
"""Seconds between two reports, at most and at least."""
_DEAF = 1.0
"""Seconds without its own report read back, after which a worker goes by what it knows."""
_LINGER = 5.0
"""Seconds for which a limit that is no longer used is still reported."""
_TO_GET_A_SLOT, _TO_REPLAY = 1.0, 10.0
"""Seconds for which a permit is saved for a turn that had parked."""
_LOOK_BACK = 256
_MOST_REPORTED = 2000


class Limiter:
    def __init__(self, context: Context, inbox: Inbox) -> None:
        self._context, self._inbox, self._board = context, inbox, Board()
        self._gates: dict[str, Gate] = {}
        self._timers: dict[str, Timer] = {}
        self._used_at: dict[str, float] = {}
        self._parked: dict[tuple[str, str], int] = {}
        """For each limit and session, the offset of the turn that has parked for it."""
        self._saved_at: dict[tuple[str, str], float] = {}
        self._news, self._now = asyncio.Event(), asyncio.get_running_loop().time
        self._unheard_since: float | None = None
        """When it sent the oldest report that it has not read back."""
        self._number, self._heard = 0, asyncio.Event()
        """Of its last report, and whether that has been read back."""
        self._informed = False
        """It has read the others' reports once."""

    def join(self, name: str, terms: Terms, session: str, ticket: Ticket) -> float:
        """About how many ms the call will wait, unless its ticket has a permit already."""
        gate = self._gate(name)
        for woken in gate.learn(terms):
            self._saved_at.pop((name, woken), None)
        self._forget(name, session)
        gate.join(session, ticket, self._context.clock.now())
        self._advance(name)
        if ticket.permit is None or gate.has_places:
            self._news.set()
        return gate.expected_wait()

    def leave(self, name: str, session: str, ticket: Ticket, *, parks: int | None = None) -> None:
        """`parks` is the turn's offset, if that is why."""
        gate = self._gate(name)
        if parks is not None and ticket.permit is None:
            self._parked[name, session] = parks
        gate.leave(session, ticket, parks=parks is not None)
        self._advance(name)
        if gate.has_places:
            self._news.set()

    def parked(self, session: str, offset: int, name: str) -> None:
        """The engine holds a turn that waits for this limit."""
        gate, self._parked[name, session] = self._gate(name), offset
        if session in gate.saved:
            self._rouse(name, session)
        elif session not in gate.line:
            gate.expect(session, self._context.clock.now())
            self._advance(name)

    def pause(self, name: str, ms: int) -> None:
        gate = self._gate(name)
        gate.paused_until = max(gate.paused_until, self._context.clock.now() + ms)
        self._news.set()

    async def run(self) -> None:
        """A pool that uses no limit never touches their topic."""
        await self._news.wait()
        try:
            async with background() as spawn:
                spawn(self._listen())
                spawn(self._keep_time())
                await self._report()
        finally:
            for timer in self._timers.values():
                timer.cancel()

    def _gate(self, name: str) -> Gate:
        if name not in self._gates:
            self._gates[name] = Gate(self._context.identity.process, self._inbox.engine.tenant_of)
            self._news.set()
        self._used_at[name] = self._now()
        return self._gates[name]

    def _advance(self, name: str) -> None:
        gate, context = self._gates[name], self._context
        deaf = self._unheard_since is not None and self._now() > self._unheard_since + _DEAF
        heard = None if deaf else self._heard.is_set()
        gate.share(context.clock.now(), self._board.users(name), heard=heard)
        if not (self._informed or deaf):
            return
        for session, ticket in gate.grant():
            if gate.has_places:
                self._news.set()
            if ticket is None:
                self._rouse(name, session)
            else:
                ticket.wake()
        if timer := self._timers.pop(name, None):
            timer.cancel()
        if (ms := gate.opens_in()) is not None:
            self._timers[name] = context.call_later(ms, partial(self._advance, name))

    def _rouse(self, name: str, session: str) -> None:
        """Or take the permit back, if its turn has ended or moved, or does not get to its call."""
        offset, since = self._parked.get((name, session)), self._now()
        since = self._saved_at.setdefault((name, session), since)
        running = None if offset is None else self._inbox.tell().limit_opened(session, offset)
        if running is None or self._now() > since + (_TO_REPLAY if running else _TO_GET_A_SLOT):
            self._forget(name, session)
            self._gates[name].take_back(session, returns=running is not None)

    def _forget(self, name: str, session: str) -> None:
        self._parked.pop((name, session), None)
        self._saved_at.pop((name, session), None)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(_PULSE)
            self._board.lapse(round(1000 * self._now()))
            for name, gate in list(self._gates.items()):
                for session in list(gate.saved):
                    self._rouse(name, session)
                self._advance(name)
                if gate.is_idle and self._now() > self._used_at[name] + _LINGER:
                    del self._gates[name], self._used_at[name]
                self._news.set()

    async def _report(self) -> None:
        context, complained = self._context, False
        while await self._news.wait():
            self._news.clear()
            gates = list(self._gates.items())[:_MOST_REPORTED]
            self._number += 1
            usages = {name: gate.usage() for name, gate in gates}
            report = self._board.dated(Report(context.identity.process, self._number, usages))
            self._heard.clear()
            self._unheard_since = self._unheard_since or self._now()
            try:
                await context.log.append(
                    Outgoing(context.names.limits, 0, None, encode_report(report))
                )
                complained = False
            except ClusterError as error:
                if not complained:
                    logger.warning("Limits are not shared with other workers for now. %s", error)
                complained = True
            with suppress(TimeoutError):
                async with asyncio.timeout(_DEAF):
                    await self._heard.wait()
            await asyncio.sleep(_GAP)

    async def _listen(self) -> None:
        log, topic = self._context.log, self._context.names.limits
        async with open_reader(log) as reader:
            while True:
                with suppress(ClusterError):  # Reporting fails too, and says why.
                    start, _, end = (await log.extents(topic, [0]))[0]
                    with closing(reader.follow(topic, 0, max(start, end - _LOOK_BACK))) as feed:
                        while True:
                            for record in (await feed.next()).records:
                                self._read(record, old=record.offset < end)
                await asyncio.sleep(_DEAF)

    def _read(self, record: Record, old: bool) -> None:
        now = self._context.clock.now()
        if old and record.timestamp < now - LAPSE_MS:
            return
        try:
            report = decode_report(record.value)
        except (InvalidInput, NewerFormat):
            return
        self._board.read(record.offset, report, now, round(1000 * self._now()))
        me = self._context.identity.process
        if (report.process, report.number) == (me, self._number):
            self._unheard_since, self._informed = None, True
            self._heard.set()
        for name in [name for name in self._gates if name in report.usages or report.process == me]:
            self._advance(name)
            if any(
                p.process == me and p.allotted > max(p.share, p.usage.held)
                for p in self._board.users(name)
            ):
                self._news.set()  # Another worker needs places that this one has to spare.
