"""Running the handler for one attempt, and telling the engine how that ended."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

from drainline.authoring.failures import describe_error
from drainline.authoring.memory import Memory
from drainline.authoring.turn import Turn, parent_of
from drainline.errors import DrainlineError, InvalidInput
from drainline.ports import Outgoing, Timer
from drainline.protocol import durations, jsonvalue, limits
from drainline.protocol.decide.orphans import retried_id
from drainline.protocol.decide.turns import (
    CANCELLATION,
    Ending,
    Handoff,
    Pause,
    Verdict,
    on_timeout,
)
from drainline.protocol.engine.attempts import Attempt
from drainline.protocol.engine.engine import UNWIND_MS
from drainline.protocol.events import CANCELLED, COMPLETED, FAILED, WAITING
from drainline.protocol.trace import Trace
from drainline.runtime.context import Context
from drainline.runtime.execution import calling, eventloop
from drainline.runtime.execution.activity import MOVED, PARKED, STOPPED, Activity
from drainline.runtime.execution.branches import Branches
from drainline.runtime.execution.closing import Closing
from drainline.runtime.execution.recorder import Recorder
from drainline.runtime.execution.runner import Runner
from drainline.runtime.inbox import Inbox
from drainline.runtime.material import Material
from drainline.telemetry import tracing
from drainline.telemetry.logs import RUNNING_TURN, Running, logger
from drainline.vault import fields
from drainline.vault.box import Box

_UNAWAITED = "Effect {!r} was never awaited, so it did not run. Put `await` before the call."

EnterHook = Callable[[Recorder], Awaitable[Any]]


class Handling:
    def __init__(
        self,
        context: Context,
        inbox: Inbox,
        attempt: Attempt,
        value: Any,
        material: Material,
        box: Box | None,
        enter_hook: EnterHook | None,
        on_end: Callable[[Attempt], None],
    ) -> None:
        replica, turn = attempt.replica, attempt.turn
        self.attempt, self.recorder = (
            attempt,
            Recorder(context, inbox, attempt, box, material.marks),
        )
        self.result: Verdict | None = None
        """What to write once it has ended. Set early by `stop`, and None if it was abandoned."""
        self._context, self._inbox, self._on_end = context, inbox, on_end
        self._stopped = self._ended = False
        self._sends: Sequence[Outgoing] = ()
        self._runner: Runner | None = None
        self._closing: Closing | None = None
        self._halted: Verdict | None = None
        self._holdup = "is still running after it was cancelled"
        me, epoch = context.identity, replica.state.parties[replica.writer].epoch
        whose = turn.session, turn.turn_id, attempt.number, epoch
        self._name = Running(context.names.pool, me.worker, me.version, *whose)
        self._parent = replica.contents.traceparent(turn) if tracing.active() else None
        self._memory = Memory(
            replica.contents, turn.session, retried_id(turn), attempt.level, context.names.pool, box
        )
        # Not kept here: without cycles, all that a turn made is freed as it ends.
        view = Turn(
            turn.session,
            turn.turn_id,
            value,
            jsonvalue.read(material.metadata),
            attempt.number,
            context.identity.version,
            context.deps,
            None,
            self._memory,
            self.runner,
            parent=parent_of(attempt.caller),
        )
        self._due = context.clock.now() + context.pool.turn_timeout_ms - turn.spent_ms
        self._timer: Timer | None = None
        self._branches = Branches(context, turn, self)
        self.task = self._branches.start(self._run(view, enter_hook), f"turn {turn.turn_id}")
        self.task.add_done_callback(self._task_done)
        if self.recorder.replays:
            self.runner()
        self.look_at_requests()

    def runner(self) -> Runner:
        """Made on first use, since a plain turn needs none of it."""
        if self._runner is None:
            activity = Activity(self.recorder, self._branches, self.stop)
            self._runner = Runner(
                self._context,
                self.recorder,
                activity,
                self.attempt.replica.state.place_of(self.attempt.turn.offset),
                self._branches.loop,
            )
            if self._stopped or self._ended:
                self._close(activity)
            if self.recorder.storage is not None:
                self.recorder.storage.on_failure = activity.fail
        return self._runner

    def time(self) -> None:
        """Set the turn's timeout, if its handler has not ended at one go."""
        if not (self._stopped or self._ended):
            self._set_timer(max(self._due - self._context.clock.now(), 0), self._time_out)

    def looks_for(self, timer: str) -> bool:
        return False

    def look(self) -> None:
        """No timer waits for anything before there is a runner."""

    def timer_came_due(self, id: str) -> None:
        """Until the first call, a timer that comes alone needs no runner to give it a place."""
        if self._branches.quiet and not self.recorder.wakeups.full:
            self.recorder.wakeups.add_timer(id)
            self._branches.timers.fire(id)
        else:
            self.runner().activity.sequencer.timer_came_due(id)

    def look_at_requests(self) -> None:
        if self._ended:
            return
        if self.attempt.cancelled:
            self.runner().activity.ask_to_cancel()
        if self._runner is not None:
            self._runner.activity.wake()

    def stop(self, result: Verdict) -> None:
        """End with this result, whatever the handler goes on to do."""
        if not (self._stopped or self._ended) and self.result is None:
            self.result = result
            self._cancel()

    def halt(self, result: Verdict) -> None:
        """As `stop`, for the engine, which does not wait for a blob store that is away."""
        self.stop(result)
        if self._halted is None:
            self._halted = result
            if self._closing is not None:
                self._closing.hurry(result)

    def abandon(self) -> None:
        """End with nothing to write: the turn is no longer this attempt's."""
        self.result, self.recorder.closed = None, True
        self._cancel()
        if self._runner is not None:
            self._runner.streamer.abandon()
        if self._closing is not None:
            self._closing.end(None)

    def _cancel(self) -> None:
        if not self._stopped and not self._ended:
            # In halves, so that a stall of the process cannot use it all before the handler hears.
            half = UNWIND_MS // 2
            self._set_timer(half, lambda: self._set_timer(half, self._give_up))
            self.task.cancel()
            if self._runner is not None:
                self._close(self._runner.activity)
        self._stopped = True

    def _set_timer(self, ms: int, callback: Callable[[], None]) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self._timer = self._context.call_later(ms, callback)

    def _close(self, activity: Activity) -> None:
        reasons = {Pause: PARKED, Ending: STOPPED}
        activity.exit_reason = reasons.get(type(self.result), MOVED)
        activity.close(cut_effects=True)

    async def _run(self, turn: Turn, enter_hook: EnterHook | None) -> None:
        RUNNING_TURN.set(self._name)
        if self._parent is None:
            await self._handle(turn, enter_hook)
        else:
            with tracing.span(f"turn {self._name.pool}", self._name._asdict(), parent=self._parent):
                try:
                    await self._handle(turn, enter_hook)
                finally:
                    self._trace_result()
        RUNNING_TURN.set(None)  # What follows is the worker's, and can start other turns.
        eventloop.OWNER.set(None)
        self.task.remove_done_callback(self._task_done)
        self._context.guarded(self._end)  # Here and now, to catch the admitting transaction.

    async def _handle(self, turn: Turn, enter_hook: EnterHook | None) -> None:
        try:
            if self.attempt.commits_first:
                await self.recorder.token()  # If it kills this worker too, that is on record.
            if enter_hook is not None:
                turn.local = await enter_hook(self.recorder)
            output = await self._context.pool.require_handler(self.attempt.handler)(turn)
        except BaseException as error:  # A stray cancellation or sys.exit() fails only this turn.
            if calling.is_unwinding(error, self.task) and isinstance(error, GeneratorExit):
                raise
            ending = None if self._stopped else self._fail(error)
        else:
            ending = None if self._stopped else self._complete(output)
        if self._runner is not None or (self._branches.tasks and not self._branches.quiet):
            try:
                ending = await self._wind_up(self.runner(), ending)
            except Exception as error:
                self._context.crash(error)
        if not self._stopped:
            self.result = ending
            if ending is not None:
                ending.chunks_end = self._runner.streamer.end if self._runner else 0

    def _trace_result(self) -> None:
        match self.result:
            case Ending(outcome=outcome, error=error):
                tracing.note({"result": outcome}, error if outcome == FAILED else None)
            case Handoff():
                tracing.note({"result": "handoff"})
            case pause:
                tracing.note({"result": WAITING if pause else "abandoned"})

    def _task_done(self, _: object) -> None:
        self._context.guarded(self._end)

    async def _wind_up(self, runner: Runner, ending: Ending | None) -> Ending | None:
        """Let effects that are under way end, and check what the turn sends."""
        activity = runner.activity
        while True:
            try:
                if ending is not None and ending.outcome == COMPLETED and not activity.over:
                    if not await activity.finish():
                        ending = Ending(CANCELLED, CANCELLATION)
                    elif runner.unawaited is not None and not self._branches.cancelled_work:
                        ending = self._fail(InvalidInput(_UNAWAITED.format(runner.unawaited)))
                    runner.children.cut_cancelled()
                activity.close(cut_effects=False)
                if ending is not None and activity.mismatch is not None:
                    ending = self._failed(activity.mismatch)
                await activity.effects_ended()
                # A reader that sees the turn parked stops at the topic's end.
                if ending is not None or isinstance(self.result, Pause):
                    self._holdup = "has stopped, but its last chunks are not sent yet"
                    await runner.streamer.flush()
                if ending is not None and ending.outcome == COMPLETED:
                    self._sends = await runner.outbox.place()
                    if self._sends:
                        # So that this attempt is still there to blame, if the broker refuses one.
                        await self.recorder.durable()
                return ending
            except DrainlineError as error:
                return self._fail(error)
            except asyncio.CancelledError:
                # Unless stopped, this is a cancel that the handler ended too soon for.
                if self._stopped or activity.exit_reason is None:
                    raise

    def _complete(self, output: object) -> Ending:
        try:
            text = jsonvalue.dumps(output, "The output", limit := self.recorder.largest_value)
            limits.check_size(limits.size_of_text(text), limit, "The output")
            return Ending(
                COMPLETED, None, text, self._memory.change(), runs=self._memory.reckoning()
            )
        except BaseException as error:  # A model's own serialiser can raise anything.
            return self._fail(error)

    def _fail(self, error: BaseException) -> Ending:
        if activity := self._runner and self._runner.activity:
            error = activity.mismatch or error
            if activity.cancel_heard and isinstance(error, asyncio.CancelledError):
                return Ending(CANCELLED, CANCELLATION)
        self._warn("failed", error)
        return self._failed(error)

    def _failed(self, error: BaseException) -> Ending:
        text, box = describe_error(error), self.recorder.box
        return Ending(FAILED, box.seal_words(text) if box else text)

    def _time_out(self) -> None:
        limit = durations.describe(self._context.pool.turn_timeout_ms)
        self._warn(f"timed out after {limit}")
        self.stop(on_timeout(limit))

    def _give_up(self) -> None:
        self._warn(self._holdup)
        self._end()

    def _end(self) -> None:
        if self._ended:
            return
        self._ended = True
        if self._timer is not None:
            self._timer.cancel()
        self._branches.timers.close()
        trace = None
        annotations: str | None = None
        if self._runner is not None:
            self._runner.activity.close(cut_effects=True)
            for task in self._runner.activity.sequencer.calls:
                task.cancel()
            self._runner.effects.withdraw_uncalled()
            trace = self.recorder.trace
            if isinstance(self.result, Pause):
                self.result.silent = self._runner.streamer.silent
            if self._runner.annotations:
                annotations = jsonvalue.dumps(self._runner.annotations)
        self.recorder.closed = True
        if (storage := self.recorder.storage) is None:
            self._report(trace, annotations, self.result)
            return
        storage.on_failure = None
        annotations = annotations and fields.seal_annotations(storage.box, annotations)
        report = partial(self._report, trace, annotations)
        closing = Closing(self._context, self.attempt, storage, report)
        closing.begin(self.result)
        if not self.attempt.ended:
            self._closing = closing
            if self._halted is not None:
                closing.hurry(self._halted)

    def _report(self, trace: Trace | None, annotations: str | None, result: Verdict | None) -> None:
        if (storage := self.recorder.storage) and storage.altered:
            trace = None
        self._closing = self.result = None
        self._on_end(self.attempt)
        self._inbox.tell().attempt_ended(self.attempt, result, trace, annotations, self._sends)

    def _warn(self, what: str, error: BaseException | None = None) -> None:
        logger.warning(
            "%s %s.", self._name, what, exc_info=error, extra={"drainline_turn": self._name}
        )
