"""One run of the handler for one turn. It can outlive the writer that started it."""

import asyncio
import json
import traceback
from collections.abc import Awaitable, Callable
from typing import Any

from drainline.authoring.memory import Memory
from drainline.authoring.turn import Turn
from drainline.errors import InvalidInput
from drainline.protocol import durations, jsonvalue, limits
from drainline.protocol.decide.turns import Ending, Handoff
from drainline.protocol.entries import Start
from drainline.protocol.events import COMPLETED, FAILED
from drainline.protocol.state import RUNNING, OpenTurn
from drainline.runtime.context import Context
from drainline.runtime.replica import Replica
from drainline.runtime.tasks import logger

UNWIND_MS = 1000
"""How long a stopped handler's clean-up delays its session. It can commit nothing either way."""


class Attempt:
    def __init__(
        self,
        context: Context,
        replica: Replica,
        turn: OpenTurn,
        value: Any,
        enter_hook: Callable[["Attempt"], Awaitable[Any]] | None,
        on_end: Callable[["Attempt"], None],
    ) -> None:
        self.partition, self.offset, self.session = replica.partition, turn.offset, turn.session
        self.number = turn.attempt + 1
        self.result: Ending | Handoff | None = None
        """What to write once it has ended. Set early by `stop`, and None if it was abandoned."""
        self.ended = False
        self.abandoned = False
        self._context, self._on_end = context, on_end
        self._stopped = False
        self._token: int | None = None
        self._started = asyncio.Event()
        self._memory = Memory(replica.contents, turn.session)
        self._turn = Turn(
            turn.session,
            turn.turn_id,
            value,
            json.loads(replica.contents.input(turn)[1]),
            self.number,
            context.identity.version,
            context.deps,
            None,
            self._memory,
        )
        replica.write(Start(turn.offset, self.number, context.clock.now()), self.start_is_durable)
        self._timer = context.call_later(context.pool.turn_timeout_ms, self._time_out)
        self._task = asyncio.create_task(self._run(enter_hook), name=f"turn {turn.turn_id}")
        self._task.add_done_callback(lambda _: context.guarded(self._end))

    async def token(self) -> int:
        """Wait until the start is durable."""
        await self._started.wait()
        assert self._token is not None
        return self._token

    def start_is_durable(self, journal_offset: int) -> None:
        if self._token is None:
            self._token = journal_offset
            self._started.set()

    def is_running_in(self, replica: Replica) -> bool:
        """Whether the journal shows this very attempt as running under that writer."""
        turn = replica.state.turns.get(self.offset)
        return (
            turn is not None
            and not self.abandoned
            and (turn.status, turn.attempt) == (RUNNING, self.number)
            and replica.holds(self.session)
        )

    def stop(self, result: Ending | Handoff) -> None:
        """End with this result, whatever the handler goes on to do."""
        if not self._stopped and self.result is None:
            self.result = result
            self._cancel()

    def abandon(self) -> None:
        """End with nothing to write: the turn is no longer this attempt's."""
        self.result, self.abandoned = None, True
        self._cancel()

    def _cancel(self) -> None:
        if not self._stopped and not self.ended:
            self._timer.cancel()
            self._timer = self._context.call_later(UNWIND_MS, self._give_up)
            self._task.cancel()
        self._stopped = True

    async def _run(self, enter_hook: Callable[["Attempt"], Awaitable[Any]] | None) -> None:
        try:
            if enter_hook is not None:
                self._turn.local = await enter_hook(self)
            output = await self._context.pool.require_handler()(self._turn)
        except (GeneratorExit, KeyboardInterrupt):
            raise
        except BaseException as error:  # A stray cancellation or sys.exit() fails only this turn.
            if not self._stopped:
                logger.warning("%s failed.", self._name(), exc_info=error)
                self.result = Ending(FAILED, describe_error(error))
        else:
            if not self._stopped:
                self.result = self._complete(output)
        self._context.guarded(self._end)  # Here and now, to catch the admitting transaction.

    def _complete(self, output: object) -> Ending:
        try:
            text = jsonvalue.dumps(output, "The output")
            limits.check_size(len(text.encode()), limits.MAX_OUTPUT, "The output")
            return Ending(COMPLETED, None, text, self._memory.change())
        except Exception as error:  # A model's own serialiser can raise anything.
            logger.warning("%s failed. %s", self._name(), describe_error(error))
            return Ending(FAILED, describe_error(error))

    def _time_out(self) -> None:
        limit = durations.describe(self._context.pool.turn_timeout_ms)
        logger.warning("%s timed out after %s.", self._name(), limit)
        why = f"The turn timed out after {limit}. Raise the pool's turn_timeout if it needs longer."
        self.stop(Ending(FAILED, why))

    def _give_up(self) -> None:
        logger.warning("%s is still running after it was cancelled.", self._name())
        self._end()

    def _end(self) -> None:
        if not self.ended:
            self.ended = True
            self._timer.cancel()
            self._on_end(self)

    def _name(self) -> str:
        return f"Turn {self._turn.id!r} of session {self.session!r}"


def describe_error(error: BaseException) -> str:
    if isinstance(error, InvalidInput):
        return limits.clip(str(error))
    if isinstance(error, BaseExceptionGroup):
        return limits.clip("; ".join(map(describe_error, error.exceptions)))
    return limits.clip("".join(traceback.format_exception_only(error)).strip())
