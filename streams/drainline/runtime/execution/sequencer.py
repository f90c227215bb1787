"""Hands a handler its results, cancels and timers one at a time, each once it has gone quiet."""

import asyncio
from collections.abc import Awaitable, Callable, Container, Iterator
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, Protocol

from drainline.protocol.entries import Cut, Step
from drainline.protocol.replay.events import Event, Kind, events_of, scope_of
from drainline.protocol.replay.order import Order, TimerIs
from drainline.protocol.replay.wakeups import WOKEN
from drainline.runtime.execution import stacks
from drainline.runtime.execution.branches import Branches
from drainline.runtime.execution.recorder import Recorder


class Observer(Protocol):
    def pass_cancel_on(self) -> None: ...
    def at_rest(self) -> None:
        """The handler is quiet, and there is nothing to hand out."""


@dataclass(eq=False)
class _Hold:
    until: Callable[[], object]
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Sequencer:
    """Has one order for the handler, and one for each scope that a framework runs by itself."""

    def __init__(self, recorder: Recorder, branches: Branches) -> None:
        self.observer: Observer | None = None
        self.orders = {"": Order(events_of(recorder.trace, recorder.turn.offset))}
        self.calls: dict[asyncio.Task[Any], str] = {}
        """The tasks that are in a call, and its id."""
        self.timers, branches.timers.keeper = branches.timers, self
        self.progress = 0
        """How many recorded events have been repeated."""
        self.closed = False
        """Nothing more is handed out."""
        self._recorder, self._branches = recorder, branches
        self._ending: dict[str, asyncio.Event] = {}
        self._holds: dict[_Hold, None] = {}
        self._answers: dict[asyncio.Event, int] = {}
        recorder.unwinding = self._unwinding

    @property
    def holding(self) -> bool:
        return bool(self._holds or self._ending)

    def order(self, id: str) -> Order:
        orders = self.orders
        return orders.get(scope_of(id), orders[""]) if len(orders) > 1 else orders[""]

    def reorder(self, scope: str) -> None:
        """Give a scope an order of its own, from all that the trace has of it."""
        recorder = self._recorder
        self.orders[""].disown(lambda id: id.startswith(scope))
        if scope in self.orders:
            self.timers.forget(scope)
        self.orders[scope] = Order(events_of(recorder.trace, recorder.turn.offset, scope))
        for id in [id for id in self._ending if id.startswith(scope)]:
            self._ending.pop(id).set()  # A branch of the scope's last run.

    def retire(self, scope: str) -> None:
        if (order := self.orders.get(scope)) is not None:
            order.remove(lambda _: True)
            if order.idle and not any(id.startswith(scope) for id in self.calls.values()):
                del self.orders[scope]

    async def call(self, id: str, work: Callable[[], Awaitable[None]]) -> None:
        """Do a call's work unless it was cut short, then return or raise in its place."""
        task = asyncio.current_task()
        assert task is not None
        self.calls[task] = id
        try:
            (order := self.order(id)).reach(id)
            if order is not self.orders[""]:
                self.orders[""].reach(id)  # A client's cancel has its place there, whatever it cut.
            if id in order.cut:
                await self.hold(lambda: id not in self.order(id).cut)
            await work()
            if self._alone(task) and self.order(id).take(id):
                self._took()
            else:
                done = self._recorder.trace.done.get(id)
                await self._await_place(id, deaf=isinstance(done, Step) and done.cancelled)
        except asyncio.CancelledError:
            await (self.stand_still(deaf=True) if self.closed else self._cut(id))
            raise
        finally:
            del self.calls[task]

    def ended(self, id: str) -> None:
        """The call's result has just been written, which gives it its place."""
        if id in self.calls.values():
            self.order(id).add(Event(Kind.RESULT, id))

    async def hold(self, until: Callable[[], object], *, deaf: bool = False) -> None:
        """Wait until the handler is quiet and this is true."""
        self._holds[hold := _Hold(until)] = None
        try:
            await self._await(hold.over, deaf)
        finally:
            self._holds.pop(hold, None)

    async def stand_still(self, *, deaf: bool = False) -> None:
        """After the handler's return, a branch must set nothing off. It is cancelled at the end."""
        await self.hold(bool, deaf=deaf)

    async def go_first(self, id: str, since: int) -> bool:
        """Wait until a result would be handed out at once, and say whether that is still so.

        An answer uses a signal up, so nothing may cut its call short. The oldest goes first.
        """
        self._answers[turn := asyncio.Event()] = since
        try:
            await self._await(turn, deaf=False)
        finally:
            self._answers.pop(turn, None)
        return self.order(id).idle

    def looks_for(self, timer: str) -> bool:
        if behind := self.order(timer).head is not None:
            self.look()
        return behind

    def timer_came_due(self, id: str) -> None:
        self._place_timer(id)
        self.look()

    def timer(self, id: str) -> TimerIs:
        return self.timers.state(id)

    def waits_outside(self) -> bool:
        return any(not stacks.sleeps(task) for task in self.outsiders())

    def works_outside(self, among: Container[object] | None = None) -> bool:
        tasks = (task for task in self.outsiders() if among is None or task in among)
        return any(stacks.does_work(task) and not stacks.sleeps(task) for task in tasks)

    def outsiders(self) -> Iterator[asyncio.Task[Any]]:
        """The tasks that wait for something other than a call or another task of the handler."""
        return filter(self._is_outside, (*self._branches.tasks, self._branches.root))

    def look(self) -> None:
        if self.observer is not None:
            self._branches.when_quiet(self._advance)

    def when_quiet(self, then: Callable[[], object]) -> None:
        self._branches.when_quiet(then)

    def dismiss(self) -> None:
        """End the calls that are held, and let go of what refers back to the attempt."""
        self.closed, self.observer = True, None
        self.timers.close()
        self._recorder.unwinding = tuple
        for event in (*self._ending.values(), *self._answers, *(h.over for h in self._holds)):
            event.set()

    def _alone(self, task: asyncio.Task[Any]) -> bool:
        """Whether to go on at once is the same as to wait for quiet. Eager tasks differ."""
        return self._branches.quiet and task is self._branches.root and not self.closed

    def _took(self) -> None:
        self.progress += 1
        if self._holds or self._answers or self.timers.watched:
            self.look()

    async def _await_place(self, id: str, deaf: bool) -> None:
        self.order(id).ready(id)
        await self._await(self._ending.setdefault(id, asyncio.Event()), deaf)

    async def _await(self, event: asyncio.Event, deaf: bool) -> None:
        self.look()
        while self.observer is not None and not event.is_set():
            try:
                await event.wait()
            except asyncio.CancelledError:
                if not deaf or self.observer is None:
                    raise
        if self.observer is None:
            raise asyncio.CancelledError

    async def _cut(self, id: str) -> None:
        """Hold a cancel back until its place, which is recorded if this is the first time."""
        order = self.order(id)
        if id not in order.cut:
            order.withdraw(id)
            if order.lacks_cuts and order.head and id not in self._recorder.trace.unwinding:
                # No run has a mark for it, so every run passes it on at once.
                self._ending.pop(id, None)
                self.look()
                return
            if order.head is not None:
                # A crash or a retry has dropped its mark, so it came after all that is left.
                await self.hold(lambda: order.head is None and not self.closed, deaf=True)
            self._recorder.write(Cut(self._recorder.turn.offset, id))
            order.add(Event(Kind.CUT, id))
        await self._await_place(id, deaf=True)

    def _unwinding(self) -> list[str]:
        ids = compress(self.calls.values(), map(asyncio.Task.cancelling, self.calls))
        return [id for id in ids if not (id in self.order(id).cut or self.order(id).lacks_cuts)]

    def _advance(self) -> None:
        if self.observer is None:
            return
        if self._repeat() or self._release() or self._hand_out() or self._let_timer_go():
            self.look()
        else:
            self.observer.at_rest()

    def _repeat(self) -> bool:
        for order in () if self.closed else self.orders.values():
            if event := order.next_recorded(self):
                self.progress += 1
                return self._deliver(event)
        return False

    def _release(self) -> bool:
        ready = [hold for hold in self._holds if hold.until()]
        for hold in ready:
            del self._holds[hold]
            hold.over.set()
        return bool(ready)

    def _hand_out(self) -> bool:
        if self.closed:
            return False
        for id in [id for id, placed in self.timers.due.items() if not placed]:
            self._place_timer(id)
        for order in self.orders.values():
            if event := order.next_new():
                return self._deliver(event)
        if not self._answers:
            return False
        oldest = min(self._answers, key=self._answers.__getitem__)
        del self._answers[oldest]
        oldest.set()
        return True

    def _let_timer_go(self) -> bool:
        """A stuck replay may need a timer that is not in its order, but not to end a held call."""
        for id in () if self.closed else self.timers.due:
            order, setter = self.order(id), self.timers.setter(id)
            if order.head is None or order.expects(id) or order.sits_out_a_timer(self):
                continue
            held = any(self.order(call) is order for call in self.calls.values())
            if (
                order.may_lack_timers
                or not held
                or setter is None
                or not self._awaits_a_call(setter)
            ):
                self.timers.fire(id)
                return True
        return False

    def _deliver(self, event: Event) -> bool:
        assert self.observer is not None
        if event.kind is Kind.TIMER:
            self.timers.fire(event.id)
        elif event.kind is Kind.CANCEL:
            self.observer.pass_cancel_on()
        else:
            self._ending.pop(event.id).set()
        return True

    def _place_timer(self, id: str) -> None:
        if (order := self.order(id)).head is None:
            self.timers.due[id] = True
            self._recorder.wakeups.add_timer(id)
            order.add(Event(Kind.TIMER, id))
            if self._recorder.wakeups.full and not self.closed:
                self._recorder.note(WOKEN)

    def _awaits_a_call(self, task: asyncio.Task[Any]) -> bool:
        return not stacks.with_all_awaited([task]).isdisjoint(self.calls)

    def _is_outside(self, task: asyncio.Task[Any]) -> bool:
        if task.done() or task in self.calls:
            return False
        return not stacks.waits_only_for(task, self._branches.tasks)
