"""The timers that a handler's own code sets: `asyncio.sleep`, `timeout`, `wait(timeout=)`."""

import asyncio
from collections import deque
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple, Protocol

from drainline.protocol.replay.order import TimerIs
from drainline.runtime.execution import stacks
from drainline.runtime.execution.eventloop import Timer


class Held(NamedTuple):
    timer: Timer
    task: asyncio.Task[Any] | None
    """The one that set it."""


class Keeper(Protocol):
    def looks_for(self, timer: str) -> bool:
        """Whether a replay may want the timer before its time."""

    def timer_came_due(self, id: str) -> None: ...
    def look(self) -> None: ...


class Timers:
    """They fire when their keeper says so, which on a replay is long before they are due."""

    def __init__(self, keeper: Keeper | None) -> None:
        self.keeper = keeper
        self.locate: Callable[[], str] = str
        self.due: dict[str, bool] = {}
        """Those whose time has come, and whether each has its place in the order."""
        self._counts: dict[str, int] = {}
        self._held: dict[str, Held] = {}
        self._set: deque[Timer] = deque()

    @property
    def watched(self) -> bool:
        return bool(self._held)

    def any_set(self) -> bool:
        return any(timer.pending for timer in self._set)

    def hold(self, timer: Timer) -> None:
        """Most are cancelled before their time, so they are listed only for a replay."""
        if self.keeper is not None:
            for _ in range(min(len(self._set), 2)):  # So that those that are over do not pile up.
                if (old := self._set.popleft()).pending:
                    self._set.append(old)
            self._set.append(timer)
            site, task = self.locate() + stacks.site_of_timer(), asyncio.current_task()
            number = self._counts[site] = self._counts.get(site, 0) + 1
            timer.on_due = partial(self._came_due, id := f"{site}#{number}", task)
            if self.keeper.looks_for(id):
                self._held[id] = Held(timer, task)

    def state(self, id: str) -> TimerIs:
        if (held := self._held.get(id)) and held.timer.pending:
            return TimerIs.DUE if id in self.due else TimerIs.SET
        site, _, number = id.rpartition("#")
        return TimerIs.OVER if int(number) <= self._counts.get(site, 0) else TimerIs.UNSET

    def setter(self, id: str) -> asyncio.Task[Any] | None:
        return self._held[id].task

    def pending(self) -> Iterator[tuple[str, float]]:
        return ((id, held.timer.due) for id, held in self._held.items() if held.timer.pending)

    def fire(self, id: str) -> None:
        self.due.pop(id, None)
        if held := self._held.pop(id, None):
            held.timer.on_due = None
            held.timer.fire()

    def forget(self, scope: str) -> None:
        """The scope's code starts again, and so does the count."""
        for id in [id for id in self._held if id.startswith(scope)]:
            if id in self.due:
                self.fire(id)
            else:
                self._held.pop(id).timer.on_due = None
        self._counts = {s: n for s, n in self._counts.items() if not s.startswith(scope)}

    def close(self) -> None:
        """From here on they are ordinary timers."""
        self.keeper, self.locate = None, str
        self._set.clear()
        if self._held:
            self.forget("")

    def _came_due(self, id: str, task: asyncio.Task[Any] | None, timer: Timer) -> None:
        if self.keeper is None or self._held.setdefault(id, Held(timer, task)).timer is not timer:
            timer.fire()
        else:
            self.due[id] = False
            self.keeper.timer_came_due(id)
