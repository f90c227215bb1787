"""One limit on one worker."""

import math
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from drainline.protocol.line import Line, Tenant
from drainline.protocol.quotas.shares import Peer, Usage, split

_BURST = 1 / 20
"""Of a period's amount, what may go at once. Providers count over shorter spans than they name."""
_RECENT_MS = 1000
_EAGER_MS = 250
"""A worker asks for the rate that would clear what it owes and what waits in this time."""
_UNKNOWN_AT_ONCE = 10


class Terms(NamedTuple):
    amount: float | None
    period_ms: int
    concurrency: int | None


@dataclass(eq=False)
class Permit:
    cost: float
    tenant: Tenant


@dataclass(eq=False)
class Ticket:
    """A call that waits in a running attempt."""

    cost: float
    wake: Callable[[], None]
    permit: Permit | None = None


class Gate:
    """Sessions wait in one line, whether their turns are running or have parked."""

    def __init__(self, process: str, tenant_of: Callable[[str], str]) -> None:
        self.terms: Terms | None = None
        """None while only turns that parked elsewhere wait, until the first of them calls."""
        self.line: Line[float] = Line(tenant_of)
        """Each with its next call's cost."""
        self.saved: dict[str, Permit] = {}
        """For turns that had parked, until they have replayed as far as the call."""
        self.paused_until = 0
        """At this worker's own request. Passing on others' would make it creep later for ever."""
        self._closed_until = 0
        self._process = process
        self._tickets: dict[str, deque[Ticket]] = {}
        self._passed_over: set[str] = set()
        self._held = self._granted = self._at = 0
        self._owed = self._recent = self._last_cost = 0.0
        """What the rate has yet to make up for; a fading sum of costs; one cost."""
        self._rate = self._burst = 0.0
        self._places = 0

    @property
    def has_places(self) -> bool:
        """Whether it limits concurrency, so that other workers must hear of each call."""
        return self.terms is not None and self.terms.concurrency is not None

    @property
    def is_idle(self) -> bool:
        return not (self._held or self.line or self._owed) and self.paused_until <= self._at

    def usage(self) -> Usage:
        waiting = len(self.line) + sum(len(each) - 1 for each in self._tickets.values())
        backlog = self._owed + waiting * self._last_cost
        demand = 1000 * max(1.1 * self._recent / _RECENT_MS, backlog / _EAGER_MS)
        paused_ms = max(self.paused_until - self._at, 0)
        concurrency = self.terms.concurrency if self.terms else None
        return Usage(demand, self._held, waiting, self._granted, paused_ms, concurrency)

    def learn(self, terms: Terms) -> list[str]:
        """Permits that were saved before any terms were known only served to wake their turns.

        Those go back to the head of the line, and their sessions are returned.
        """
        woken = list(self.saved) if self.terms is None else []
        for session in woken:
            self.take_back(session, returns=True)
            self.expect(session, self._at)
        self.terms = terms
        return woken

    def join(self, session: str, ticket: Ticket, now: int) -> None:
        self._last_cost = ticket.cost
        # The cost of a turn that parked elsewhere was a guess, and the rate may be used up by now.
        saved = self.saved.get(session)
        if saved and saved.cost < ticket.cost and self._owed - saved.cost > self._burst:
            self.take_back(session, returns=True)
        if permit := self.saved.pop(session, None):
            self._spend(ticket.cost - permit.cost)
            permit.cost, ticket.permit = ticket.cost, permit
        else:
            self._tickets.setdefault(session, deque()).append(ticket)
            self.expect(session, now)

    def expect(self, session: str, now: int) -> None:
        """The session has a call that waits, perhaps in a turn that has parked."""
        if session not in self.line:
            self.line.add(session, self._last_cost, now, new=session not in self._passed_over)
            self._passed_over.discard(session)

    def leave(self, session: str, ticket: Ticket, *, parks: bool) -> None:
        """The call has ended, or is stopped. A turn that parks keeps its place."""
        if ticket.permit is not None:
            self.release(ticket.permit)
            return
        self._tickets[session].remove(ticket)
        if not self._tickets[session]:
            del self._tickets[session]
            if not parks:
                self.line.discard(session)

    def release(self, permit: Permit) -> None:
        self._held -= 1
        self.line.release(permit.tenant)

    def take_back(self, session: str, *, returns: bool) -> None:
        """A saved permit. A turn that `returns` for it later is then first in line."""
        self.release(permit := self.saved.pop(session))
        self._spend(-permit.cost)
        if returns:
            self._passed_over.add(session)

    def share(self, now: int, users: Sequence[Peer], *, heard: bool | None) -> None:
        """Take in the time and the reports.

        `heard` is whether its own last report has been read back, or None if that is given up.
        """
        passed, self._at = max(now - self._at, 0), now
        self._owed = max(self._owed - passed * self._rate, 0)
        self._recent *= math.exp(-passed / _RECENT_MS)
        pauses = (peer.paused_until for peer in users if peer.process != self._process)
        self._closed_until = max([self._closed_until, self.paused_until, *pauses])
        if self.terms is None:
            return
        own, (amount, period_ms, concurrency) = self.usage(), self.terms
        others = [peer.usage for peer in users if peer.process != self._process]
        if amount is not None:
            demands = [usage.demand for usage in (own, *others)]
            self._rate = split(1000 * amount / period_ms, demands)[0] / 1000
            self._burst = amount * _BURST / len(demands)
        if concurrency is not None:
            me = next((peer for peer in users if peer.process == self._process), None)
            self._places = min(me.allotted, me.share) if me and heard else 0
            if heard is None:
                self._places = concurrency - sum(p.allotted for p in users if p is not me)

    def grant(self) -> Iterator[tuple[str, Ticket | None]]:
        """Those that may go now. Without a ticket, the permit is `saved` for a parked turn."""
        while self._is_open() and (place := self.line.next()):
            session, tickets = place.session, self._tickets.get(place.session)
            if not tickets and session in self.saved:
                self.line.discard(session)
                continue
            ticket = tickets.popleft() if tickets else None
            permit = Permit(ticket.cost if ticket else place.value, self.line.serve(session))
            self._held, self._granted = self._held + 1, self._granted + 1
            self._spend(permit.cost)
            if tickets:
                self.expect(session, self._at)
            else:
                self._tickets.pop(session, None)
            if ticket is None:
                self.saved[session] = permit
            else:
                ticket.permit = permit
            yield session, ticket

    def opens_in(self) -> int | None:
        """In how many ms time alone may let the next one go."""
        by_rate = (self._owed - self._burst) / self._rate if self._rate else 0
        ms = math.ceil(max(self._closed_until - self._at, by_rate))
        return ms if self.line and ms > 0 else None

    def expected_wait(self) -> float:
        """About how many ms the last in line will wait, as far as that can be known."""
        ahead = self._owed - self._burst + (len(self.line) - 1) * self._last_cost
        return max(self._closed_until - self._at, ahead / self._rate if self._rate else 0)

    def _is_open(self) -> bool:
        if self._closed_until > self._at:
            return False
        if self.terms is None:
            return len(self.saved) < _UNKNOWN_AT_ONCE
        if self.has_places and self._held >= self._places:
            return False
        # Turns that wait for a slot with their permits could all call at once.
        unclaimed = len(self.saved) * self._last_cost
        bunched = bool(self.saved) and unclaimed > max(self._burst, 1000 * self._rate)
        return self.terms.amount is None or (self._owed <= self._burst and not bunched)

    def _spend(self, cost: float) -> None:
        if self.terms is not None and self.terms.amount is not None:
            self._owed, self._recent = max(self._owed + cost, 0), max(self._recent + cost, 0)
