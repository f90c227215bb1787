"""The handlers that are running."""

import asyncio

from drainline.authoring.failures import describe_error
from drainline.protocol.decide.turns import Verdict
from drainline.protocol.engine.attempts import Attempt
from drainline.protocol.engine.sessions import FENCED
from drainline.runtime.context import Context
from drainline.runtime.execution.handling import Handling
from drainline.runtime.hooks import Hooks
from drainline.runtime.inbox import Inbox


class Handlers:
    def __init__(self, context: Context, inbox: Inbox) -> None:
        self.hooks = Hooks(context, inbox)
        self._context, self._inbox = context, inbox
        self._running: dict[Attempt, Handling] = {}

    def start(self, attempt: Attempt) -> None:
        context, session = self._context, attempt.turn.session
        text, metadata = attempt.replica.contents.input(attempt.turn)
        try:
            value = context.variables.copy().run(context.pool.parse_input, text, attempt.handler)
        except BaseException as error:  # A validator is users' code, and can raise anything.
            self._inbox.tell().input_refused(attempt, describe_error(error))
            return
        self._inbox.tell().attempt_began(attempt)
        enter_hook = self.hooks.entry(session) if context.pool.hook else None
        self._running[attempt] = Handling(
            context, self._inbox, attempt, value, metadata, enter_hook, self._ended
        )

    def stop(self, attempt: Attempt, verdict: Verdict | None) -> None:
        if handling := self._running.get(attempt):
            handling.stop(verdict) if verdict else handling.abandon()

    def wake(self, attempt: Attempt) -> None:
        if handling := self._running.get(attempt):
            handling.look_at_requests()

    async def abandon_all(self) -> None:
        """Stop users' code as the worker ends, and give it a second to clean up."""
        tasks = [handling.task for handling in self._running.values()]
        for handling in self._running.values():
            handling.abandon()
        hooks = self.hooks.close_all(FENCED)
        if tasks or hooks:
            await asyncio.wait([*tasks, *hooks], timeout=1)
        for task in hooks:
            task.cancel()

    def _ended(self, attempt: Attempt) -> None:
        del self._running[attempt]
        if self._context.pool.hook:
            self.hooks.rest(attempt.turn.session)
