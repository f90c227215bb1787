"""A turn's calls: replayed if the trace has them, otherwise run and recorded."""

import asyncio
from collections.abc import Callable
from functools import partial
from typing import Any

from drainline.authoring import values
from drainline.authoring.steps import Call
from drainline.errors import InvalidInput, ReplayMismatch, StepFailed
from drainline.protocol import jsonvalue, limits
from drainline.protocol.entries import Answer, Result, Step, Wait
from drainline.runtime.context import Context
from drainline.runtime.execution import calling, frame
from drainline.runtime.execution.activity import QUIET_ROUNDS, Activity
from drainline.runtime.execution.effects import Effects
from drainline.runtime.execution.notes import Notes
from drainline.runtime.execution.outbox import Outbox
from drainline.runtime.execution.recorder import Recorder
from drainline.runtime.execution.streamer import Streamer
from drainline.runtime.tasks import describe_error
from drainline.telemetry import tracing
from drainline.wire.chunks import Item


class Runner:
    def __init__(
        self,
        context: Context,
        recorder: Recorder,
        activity: Activity,
        partition: int,
        loop: asyncio.AbstractEventLoop,
    ) -> None:
        self.activity, self.annotations = activity, dict[str, Any]()
        self.outbox = Outbox(context, recorder.turn)
        self.streamer = Streamer(context, recorder, partition)
        self._perform = partial(_perform, context, recorder, self.streamer)
        self.effects = Effects(context, recorder, self._perform)
        self._context, self._recorder, self._trace = context, recorder, recorder.trace
        self._offset = recorder.turn.offset
        self._occurrences: dict[str, int] = {}
        self._unreached = self._trace.ids()
        self._begun: set[str] = set()
        self._cancel_asked = False
        self._loop = loop
        if recorder.replays:
            done = self._trace.done.items()
            self.streamer.begin_replay(
                [id for id, m in done if not isinstance(m, Answer) and not m.error]
            )

    @property
    def notes(self) -> Notes:
        parts = self._recorder, self.activity, self.streamer, self._occurrences, self._loop
        return Notes(*parts, partial(self._gate, may_move=True), self._skip_replay)

    def cancel(self) -> None:
        """Pass a client's cancel on, once the replay has caught up with what the turn had done."""
        if not self._cancel_asked:
            self._cancel_asked = True
            self._arm_cancel(when=not self._unreached)

    async def step(self, call: Call) -> Any:
        id, cause = self._reach(call.path, Step), None
        if id not in self._trace.done:
            await self._gate(may_move=True)
            with self.activity.running():
                cause = await self._run_step(id, call)
        return self._value(id, call, cause)

    async def effect(self, call: Call) -> Any:
        id, trace = self._reach(call.path, Result), self._trace
        arguments = values.digest(call.arguments)
        if id in trace.intents and trace.intents[id].arguments != arguments:
            raise ReplayMismatch(id, "with other arguments than it was called with")
        if id in self._begun:  # Before a rewind, by a branch whose call may still be under way.
            await self.activity.effects_ended()
        self._begun.add(id)
        if id in trace.pending:
            await self.activity.shielded(self.effects.settle(id, call))
        while id not in trace.done:
            while id in trace.pending:
                await self.activity.block(None)
            await self._gate(may_move=True)
            if id not in trace.intents and len(trace.intents) >= limits.MAX_EFFECTS:
                raise InvalidInput(
                    f"This turn has begun {limits.MAX_EFFECTS:,} effects, which is the limit. "
                    "Go on in a new turn, with `turn.send`."
                )
            await self.activity.shielded(self.effects.run(id, call, arguments))
        return self._value(id, call, None)

    async def wait(self, path: str, name: str | None, request: Any, timeout_ms: int | None) -> Any:
        id, trace = self._reach(path, Answer), self._trace
        if id not in trace.done:
            if self._unreached:
                await self._let_replay_pass()
            await self._gate(may_move=False)
            text = self._recorder.check_size(jsonvalue.dumps(request, "The request"), "The request")
            until = None if timeout_ms is None else self._context.clock.now() + timeout_ms
            await self._await_answer(
                trace.waits.get(id) or Wait(self._offset, id, name, text, until)
            )
        answer = trace.done.get(id)
        if not isinstance(answer, Answer):
            raise asyncio.CancelledError  # The attempt is over, so nothing was recorded.
        if answer.value is None:
            raise TimeoutError(f"No signal {name!r} came in time.")
        return jsonvalue.read(answer.value)

    def send(self, session: str, fields: dict[str, Any]) -> str:
        self._check_outside_step("turn.send")
        return self.outbox.send(session, fields)

    def publish(self, topic: str, value: Any, key: str | bytes | None) -> None:
        self._check_outside_step("turn.publish")
        self.outbox.publish(topic, value, key)

    def stream(self, chunk: Any) -> None:
        text = self.streamer.encode(chunk)
        calling.call_on(self._loop, self._stream, frame.current(self._recorder), text)

    def annotate(self, values: dict[str, Any]) -> None:
        plain = jsonvalue.read(jsonvalue.dumps(values, "An annotation"))
        size = len(jsonvalue.dumps(self.annotations | plain).encode())
        limits.check_size(size, limits.MAX_METADATA, "What this turn annotates")
        self.annotations = self.annotations | plain
        if inside := frame.current(self._recorder):
            inside.annotations.update(plain)

    def _skip_replay(self) -> None:
        """Only effects that are still to be settled must be reached before a cancel is heard."""
        self._unreached &= self._trace.pending.keys()
        self._arm_cancel(when=not self._unreached)

    def _stream(self, inside: frame.Frame | None, text: str) -> None:
        if not self.activity.over and (inside is None or inside.open):
            self.streamer.add(Item(inside.id if inside else None, False, text))
            if inside is not None:
                inside.streamed = True

    def _reach(self, path: str, kind: type) -> str:
        self._check_outside_step("A step, an effect or a wait")
        if self.activity.over:
            raise asyncio.CancelledError
        occurrence = self._occurrences[path] = self._occurrences.get(path, 0) + 1
        id, trace = f"{path}#{occurrence}", self._trace
        recorded = Result if id in trace.intents else Answer if id in trace.waits else kind
        if (type(trace.done[id]) if id in trace.done else recorded) is not kind:
            raise ReplayMismatch(id, "as another kind of call than it recorded")
        self._unreached.discard(id)
        self._arm_cancel(when=not self._unreached)
        return id

    async def _let_replay_pass(self) -> None:
        """Hold a wait back while other branches replay: if it lost a race, they cancel it again."""
        with self.activity.running():
            quiet = 0
            while quiet < QUIET_ROUNDS:
                before = len(self._unreached)
                await asyncio.sleep(0)
                quiet = quiet + 1 if len(self._unreached) == before else 0

    async def _gate(self, may_move: bool) -> None:
        """The boundary before anything new, where a turn hears of a cancel or moves."""
        activity = self.activity
        self._arm_cancel(when=True)
        if activity.cancel_due:
            while activity.cancel_due and not activity.over:
                await activity.effects_ended()
                activity.offer_cancel()
            # Long enough for the cancel to get from the handler's task to this branch.
            await calling.pause(self._context, 50)
        while may_move and (handoff := self._recorder.moving()):
            await activity.block(handoff)
        if activity.over:
            raise asyncio.CancelledError
        self._recorder.check_room()

    def _arm_cancel(self, when: bool) -> None:
        if when and self._cancel_asked and not self.activity.cancel_heard:
            self.activity.cancel_due = True
            self.activity.wake()

    async def _run_step(self, id: str, call: Call) -> Exception | None:
        recorder, retry, tries = self._recorder, call.retry, 0
        while True:
            tries += 1
            try:
                with tracing.span(f"step {call.name}", {"call": id}):
                    value, inside = await self._perform(
                        id, call.function, call.arguments, call.timeout_ms
                    )
            except Exception as error:
                if retry is None or tries >= retry.attempts or not isinstance(error, retry.on):
                    self._finish_step(Step(self._offset, id, error=describe_error(error)))
                    return error
                await calling.pause(self._context, retry.pause_ms(tries))
                continue
            try:
                text = recorder.check_size(values.dump_result(value, call.returns), "The result")
            except Exception as error:
                self._finish_step(Step(self._offset, id, error=describe_error(error)))
                return error
            self._finish_step(
                Step(self._offset, id, text, None, jsonvalue.dumps(inside.annotations))
            )
            return None

    def _finish_step(self, mark: Step) -> None:
        if mark.id not in self._trace.done:  # After a rewind, the first of two runs counts.
            self._recorder.write(mark)

    async def _await_answer(self, wait: Wait) -> None:
        context, recorder, trace = self._context, self._recorder, self._trace
        while True:
            signals = recorder.signals()
            self.activity.signals_seen = len(signals)
            signal = trace.answer_for(wait, signals)
            left = None if wait.until is None else wait.until - context.clock.now()
            if signal is not None:
                recorder.write(Answer(self._offset, wait.id, signal.source, signal.value))
                return
            ran_out = wait.id in trace.waits and left is not None and left <= 0
            if ran_out and wait.name and not recorder.input_is_read(wait.until or 0):
                left = None  # A signal that was sent in time may still be unread.
            if left is not None and left <= 0:
                recorder.write(Answer(self._offset, wait.id, None, None if wait.name else "null"))
                await asyncio.sleep(0)  # A loop that only looks must not starve the worker.
                return
            if wait.id not in trace.waits:
                recorder.write(wait)
            timer = None if left is None else context.call_later(left, self.activity.wake)
            try:
                await self.activity.block(wait)
            finally:
                if timer is not None:
                    timer.cancel()

    def _value(self, id: str, call: Call, cause: Exception | None) -> Any:
        done = self._trace.done.get(id)
        if not isinstance(done, Step | Result):
            raise asyncio.CancelledError  # The attempt is over, so nothing was recorded.
        self.annotations = self.annotations | jsonvalue.read(done.annotations)
        if done.error is not None:
            raise StepFailed(id, done.error) from cause
        try:
            return values.load_result(done.result, call.returns)
        except InvalidInput as error:
            raise StepFailed(id, str(error)) from None

    def _check_outside_step(self, what: str) -> None:
        if inside := frame.current(self._recorder):
            raise InvalidInput(
                f"{what} cannot be used inside {inside.id}, which a replay skips. Call it from the "
                "handler, and use `turn.scope` to group calls."
            )


async def _perform(
    context: Context,
    recorder: Recorder,
    streamer: Streamer,
    id: str,
    function: Callable[..., Any],
    arguments: tuple[Any, ...],
    timeout_ms: int | None,
) -> tuple[Any, frame.Frame]:
    with frame.Frame(recorder, id) as inside:
        try:
            value = await calling.invoke(context, function, arguments, timeout_ms)
        except BaseException:
            if inside.streamed and not recorder.closed:
                streamer.add(Item(id, True, "null"))
            raise
    if inside.streamed:
        await streamer.flush()
    return value, inside
