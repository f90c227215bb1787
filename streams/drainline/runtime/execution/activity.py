"""What an attempt's branches are doing, and so when it may stop or hear of a cancel."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from drainline.protocol.decide.turns import Handoff, Pause, Verdict
from drainline.protocol.entries import Wait
from drainline.protocol.trace import wait_id
from drainline.runtime.tasks import Pulse

T = TypeVar("T")

QUIET_ROUNDS = 25
"""Turns of the event loop in which a branch may get from one call to its next."""
_WAITS_LISTED = 4

Obstacle = Wait | Handoff | None
"""What a branch is blocked on. None is an effect whose outcome nobody here can learn."""


class Activity:
    """Stops the attempt from outside, so that no `except` in the handler can keep it going."""

    def __init__(
        self, stop: Callable[[Verdict], None], cancel_handler: Callable[[], object]
    ) -> None:
        self.over = False
        """The handler has returned or is being stopped, so no call may begin."""
        self.cancel_due = False
        self.cancel_heard = False
        self.signals_seen = 0
        self._stop, self._cancel_handler = stop, cancel_handler
        self._running = 0
        self._effects: dict[asyncio.Task[Any], None] = {}
        self._blocked: dict[asyncio.Future[None], Obstacle] = {}
        self._changes = 0
        self._idle = Pulse()

    @contextmanager
    def running(self) -> Iterator[None]:
        self._running += 1
        self._changes += 1
        try:
            yield
        finally:
            self._running -= 1
            self._look()

    async def shielded(self, work: Coroutine[Any, Any, T]) -> T:
        """Run an effect to its end, even if the branch that asked for it is cancelled."""
        task = asyncio.create_task(work)
        self._effects[task] = None
        task.add_done_callback(self._effect_ended)
        with self.running():
            return await asyncio.shield(task)

    async def block(self, obstacle: Obstacle) -> None:
        """Wait for `wake`. If every other branch ends or blocks first, the attempt stops."""
        if self.over:
            raise asyncio.CancelledError
        future: asyncio.Future[None] = asyncio.Future()
        self._blocked[future] = obstacle
        self._look()
        try:
            await future
        finally:
            self._blocked.pop(future, None)

    def wake(self) -> None:
        """Let every wait look again."""
        for future, obstacle in list(self._blocked.items()):
            if isinstance(obstacle, Wait) and not future.done():
                del self._blocked[future]
                future.set_result(None)
        self._look()

    def offer_cancel(self) -> bool:
        """Cancel the handler if that is due, but never across an effect that is under way."""
        if not self.cancel_due or self._effects or self.over:
            return False
        self.cancel_due, self.cancel_heard = False, True
        self._changes += 1
        self._cancel_handler()
        return True

    async def effects_ended(self) -> None:
        await self._idle.until(lambda: not self._effects)

    def close(self, *, cut_effects: bool) -> None:
        self.over = True
        self._stop = self._cancel_handler = _too_late  # They refer back to the attempt.
        for waiter in (*self._blocked, *(self._effects if cut_effects else ())):
            waiter.cancel()

    def _effect_ended(self, task: asyncio.Task[Any]) -> None:
        del self._effects[task]
        self._idle.fire()
        self._look()

    def _look(self) -> None:
        self._changes += 1
        if not self.over and (self.cancel_due or (self._blocked and not self._running)):
            self._settle(self._changes, QUIET_ROUNDS)

    def _settle(self, changes: int, rounds: int) -> None:
        if self.over or changes != self._changes or self._effects:
            return
        if rounds:
            asyncio.get_running_loop().call_soon(self._settle, changes, rounds - 1)
        elif not self.offer_cancel() and self._blocked and not self._running:
            self._stop(self._verdict())

    def _verdict(self) -> Verdict:
        obstacles = list(self._blocked.values())
        moves = [obstacle for obstacle in obstacles if isinstance(obstacle, Handoff)]
        if moves and None not in obstacles:
            return moves[0]
        # With an unknown effect, this pause is written as `needs_reconciliation`.
        waits = [obstacle for obstacle in obstacles if isinstance(obstacle, Wait)]
        ids = [wait_id(wait.offset, wait.id) for wait in waits if wait.name is not None]
        ends = [wait.until for wait in waits if wait.until is not None]
        return Pause(ids[:_WAITS_LISTED], min(ends, default=None), self.signals_seen)


def _too_late(*_: object) -> None:
    pass
