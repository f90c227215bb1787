"""What an attempt's branches are doing, and so when it may stop or hear of a cancel."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple, TypeVar

from drainline.concurrency import Notifier
from drainline.errors import DrainlineError, ReplayMismatch, UnreadableValue
from drainline.protocol import levels
from drainline.protocol.decide.turns import Handoff, Pause, Verdict
from drainline.protocol.entries import Wait
from drainline.protocol.events import CANCELLED
from drainline.protocol.replay.events import scope_of
from drainline.protocol.replay.guard import Guard
from drainline.protocol.replay.order import Order
from drainline.protocol.replay.wakeups import WOKEN
from drainline.protocol.trace import wait_id
from drainline.runtime.execution import eventloop, stacks
from drainline.runtime.execution.branches import Branches
from drainline.runtime.execution.deadlocks import Deadlocks
from drainline.runtime.execution.lingering import Lingering
from drainline.runtime.execution.patience import Patience
from drainline.runtime.execution.recorder import Recorder
from drainline.runtime.execution.sequencer import Sequencer
from drainline.vault.box import Box

T = TypeVar("T")

_WAITS_LISTED = 4
_AT_LEVEL_1 = (
    "The pool has format 1, in which a race can also cause this. `drainline upgrade` ends that "
    "for new turns."
)

PARKED, MOVED, STOPPED = "parked", "moved", "stopped"
"""Why a handler is cancelled from outside, besides a client's cancel."""


class Postponed(NamedTuple):
    """A call that waits for its next try, or for a limit."""

    parks: bool
    until: int | None = None
    limit: str | None = None


class Child(NamedTuple):
    """A call that waits for its child, and has looked at so many responses."""

    seen: int


Obstacle = Wait | Postponed | Child | Handoff | None
"""What a branch is blocked on. None is an effect whose outcome nobody here can learn."""

Tasks = Callable[[], Iterable[asyncio.Task[Any]]]


@dataclass(eq=False)
class _Work:
    """What a framework does outside any call, such as a graph whose node asks a model."""

    tasks: Tasks
    busy: Tasks
    blocks: set[asyncio.Future[None]] = field(default_factory=set)
    """Those of its own branches."""


_WORK: ContextVar[_Work | None] = ContextVar("drainline_work", default=None)


class Activity:
    """Stops the attempt from outside, so that no `except` in the handler can keep it going."""

    def __init__(
        self, recorder: Recorder, branches: Branches, stop: Callable[[Verdict], None]
    ) -> None:
        self.sequencer = Sequencer(recorder, branches)
        self.sequencer.observer = self
        self.lineage = branches.lineage
        self.guard = Guard(recorder.trace, recorder.turn, self.lineage)
        self.over = False
        """The attempt is being stopped or wound up, so nothing may begin."""
        self.accepts_calls = True
        self.returned = False
        """The handler has, so only an effect may begin, which it did not wait for."""
        self.cancel_due = self.cancel_heard = False
        self.exit_reason: str | None = None
        self.mismatch: DrainlineError | None = None
        self.signals_seen = 0
        self.guarded = 0
        """How many new effects are being held back."""
        self._postponed = 0
        """How many effects wait for their next try, or for a limit."""
        self.scopes: set[str] = set()
        """Those whose code a framework is running."""
        self.awaited_scopes: set[str] = set()
        """Those that it has yet to run again."""
        self._recorder, self._branches, self._stop = recorder, branches, stop
        self._patience = Patience(self.sequencer, branches)
        self._deadlocks = Deadlocks(recorder.turn)
        self._lingering = Lingering(branches.loop)
        self._running = 0
        self._works: set[_Work] = set()
        self._effects: dict[str, asyncio.Task[None]] = {}
        self._blocked: dict[asyncio.Future[None], Obstacle] = {}
        self._idle = Notifier()

    async def running(self, work: Awaitable[T]) -> T:
        """While this goes on, the turn does not park."""
        self._running += 1
        try:
            return await work
        finally:
            self._running -= 1
            self.look()

    async def opened(self, convert: Callable[[Box], T]) -> T:
        """Of a value that came after the attempt began. If it cannot be read, the turn fails."""
        storage = self._recorder.storage
        assert storage is not None
        try:
            return await self.running(storage.settle(partial(convert, storage.box)))
        except UnreadableValue as error:
            self.fail(error)
            # Nobody may be left to await this branch, and the turn's outcome has the error.
            raise asyncio.CancelledError from error

    async def working(self, work: Awaitable[T], tasks: Tasks, busy: Tasks) -> T:
        """As `running`, except while it has a branch blocked, or one of `tasks` awaits one."""
        self._works.add(own := _Work(tasks, busy))
        token = _WORK.set(own)
        try:
            return await work
        finally:
            self._works.remove(own)
            self.look()
            _WORK.reset(token)

    def begin_effect(self, id: str, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """It runs to its end, even if the branch that asked for it is cancelled."""
        if id not in self._effects:
            token = eventloop.OWNER.set(eventloop.ASIDE)
            task = self._effects[id] = asyncio.create_task(work())
            task.add_done_callback(partial(self._effect_ended, id))
            eventloop.OWNER.reset(token)

    def after_effect(self, id: str, then: Callable[[], None]) -> None:
        self._effects[id].add_done_callback(lambda _: then())

    async def postponing(self, wait: Awaitable[T]) -> T:
        """An effect's wait. A handler that has returned without it waits too."""
        self._postponed += 1
        try:
            return await wait
        finally:
            self._postponed -= 1
            self._idle.fire()

    async def join_effect(self, id: str) -> None:
        if id in self._effects:
            await self.running(asyncio.shield(self._effects[id]))

    async def block(self, obstacle: Obstacle) -> None:
        """Wait for `wake`. If every other branch ends or blocks first, the attempt stops."""
        if self.over:
            raise asyncio.CancelledError
        future: asyncio.Future[None] = asyncio.Future()
        self._blocked[future] = obstacle
        blocks = work.blocks if (work := _WORK.get()) else set()
        blocks.add(future)
        self.look()
        try:
            await future
        finally:
            self._blocked.pop(future, None)
            blocks.remove(future)

    def wake(self) -> None:
        """Let every wait look again."""
        self._unblock(Wait, Postponed, Child)

    def ask_to_cancel(self) -> None:
        self.cancel_due = not self.cancel_heard
        self._idle.fire()
        self.look()

    def pass_cancel_on(self) -> None:
        self.cancel_due, self.cancel_heard, self.exit_reason = False, True, CANCELLED
        self._branches.root.cancel()

    def fail(self, mismatch: DrainlineError) -> None:
        """End the turn whatever the handler catches. Effects that are under way may end first."""
        if not self.over:
            if isinstance(mismatch, ReplayMismatch) and self._recorder.level == levels.FIRST:
                mismatch.args = (f"{mismatch} {_AT_LEVEL_1}",)
            self.mismatch, self.exit_reason = mismatch, STOPPED
            self.close(cut_effects=False)
            if not self.returned:
                self._branches.root.cancel()

    async def finish(self) -> bool:
        """The handler has returned. Let the effects end that it asked for and did not await.

        False if a client's cancel has kept one from beginning, so that the turn cannot complete.
        """
        self.returned = True
        self.sequencer.closed = True
        self._unblock(Handoff)
        self.look()
        await self._branches.gone_quiet()
        self.accepts_calls = False  # A replay would not be sure to get as far.
        self.sequencer.timers.close()
        while not self._is_idle():
            await self._idle.until(self._is_idle)
            await asyncio.sleep(0)  # Its call may begin it again.
            await self._branches.gone_quiet()
        if self.cancel_due and (self.guarded or self._postponed):
            return False
        try:
            self.guard.check_end(asked_for_more=bool(self.guarded))
        except ReplayMismatch as mismatch:
            self.fail(mismatch)
        return True

    async def effects_ended(self) -> None:
        await self._idle.until(lambda: not self._effects)

    def close(self, *, cut_effects: bool) -> None:
        self.over, self.accepts_calls = True, False
        self._stop = _too_late  # It refers back to the attempt.
        self._patience.close()
        self._lingering.close()
        self._deadlocks.leave()
        self.sequencer.dismiss()
        for waiter in (*self._blocked, *(self._effects.values() if cut_effects else ())):
            waiter.cancel()

    def look(self) -> None:
        if self.cancel_due or self._blocked or self.sequencer.holding:
            self.sequencer.look()

    def at_rest(self) -> None:
        self._deadlocks.leave()
        if self._effects or self.returned:
            return
        unreached, pending = self.guard.unreached, self._recorder.trace.pending
        caught_up = self.sequencer.orders[""].head is None and unreached.keys().isdisjoint(pending)
        if self.cancel_due and caught_up:
            self._cancel()
        elif self._running or self._stays():
            return
        elif order := self._patience.stalled():
            if self._deadlocks.must_yield(self.sequencer.outsiders(), self.sequencer.look):
                self._stop(self._recorder.short_pause())
            elif self._patience.is_over(order, self.sequencer.look):
                self._give_up_on(order)
        elif self._blocked and all(map(self._is_blocked, self._works)):
            if self._works and self._lingers():
                return
            if self._recorder.wakeups:
                self._recorder.note(WOKEN)  # No other mark is going to carry them.
            self._stop(self._verdict())
        elif self._is_guarded() and self._patience.is_over(None, self.sequencer.look):
            self._give_up_on(None)

    def _is_idle(self) -> bool:
        return not self._effects and (self.cancel_due or not self._postponed)

    def _stays(self) -> bool:
        """For a short wait, and where parking would lose a timer or work of the handler's own."""
        obstacles = self._blocked.values()
        postponed = [each for each in obstacles if isinstance(each, Postponed)]
        if not all(each.parks for each in postponed):
            return True
        if not postponed or any(isinstance(each, Handoff) for each in obstacles):
            return False
        # A graph's own plumbing looks like work, so only its nodes count.
        nodes = {task for work in self._works for task in work.tasks()} if self._works else None
        return self.sequencer.timers.any_set() or self.sequencer.works_outside(nodes)

    def _lingers(self) -> bool:
        """To park for the first of a graph's children would run them one after the other."""
        kinds = set(map(type, self._blocked.values()))
        if Child not in kinds or Handoff in kinds:
            return False
        busy = [task for work in self._works for task in work.busy()]
        return self._lingering.goes_on(busy, self.look)

    def _is_blocked(self, work: _Work) -> bool:
        return not (stacks.with_all_awaited(work.tasks()) | work.blocks).isdisjoint(self._blocked)

    def _is_guarded(self) -> bool:
        held = bool(self.guarded if self._blocked else self.sequencer.calls) or self.cancel_due
        return held and not all(map(self._is_on_its_way, self.guard.unreached))

    def _give_up_on(self, order: Order | None) -> None:
        if order is not None and order.head and order.hurry():
            self.sequencer.look()
        elif order is not None and order.head and (self.cancel_due or not order.head.firm):
            order.give_up()
            self.sequencer.look()
        elif self.cancel_due:
            self._cancel()
        else:
            self.fail(self._patience.mismatch(order, self.guard.unreached))

    def _cancel(self) -> None:
        self._recorder.wakeups.add_cancel()
        self.pass_cancel_on()
        self.sequencer.look()

    def _is_on_its_way(self, effect: str) -> bool:
        """A framework's scope may do any amount of unrecorded work before it gets to a call."""
        scope = scope_of(effect)
        calls = self.sequencer.calls.values()
        return scope in self.scopes and not any(id.startswith(scope) for id in calls)

    def _unblock(self, *kinds: type) -> None:
        for future, obstacle in list(self._blocked.items()):
            if isinstance(obstacle, kinds) and not future.done():
                del self._blocked[future]
                future.set_result(None)

    def _effect_ended(self, id: str, _: object) -> None:
        del self._effects[id]
        self._idle.fire()
        self.look()

    def _verdict(self) -> Verdict:
        obstacles = list(self._blocked.values())
        moves = [obstacle for obstacle in obstacles if isinstance(obstacle, Handoff)]
        if moves and None not in obstacles:
            return moves[0]
        # With an unknown effect, this pause is written as `needs_reconciliation`.
        waits = [obstacle for obstacle in obstacles if isinstance(obstacle, Wait)]
        ids = [wait_id(wait.offset, wait.id) for wait in waits if wait.name is not None]
        postponed = [obstacle for obstacle in obstacles if isinstance(obstacle, Postponed)]
        ends = filter(None, [*(each.until for each in waits), *(each.until for each in postponed)])
        limit = next((each.limit for each in postponed if each.limit), None)
        seen = min((each.seen for each in obstacles if isinstance(each, Child)), default=None)
        return Pause(ids[:_WAITS_LISTED], min(ends, default=None), self.signals_seen, limit, seen)


def _too_late(*_: object) -> None:
    pass
