"""One turn, as its sender sees it."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import partial
from typing import Any

from drainline.client.inbox import Slot
from drainline.client.lookups import Lookups
from drainline.client.tasks import Tasks, join
from drainline.errors import DrainlineError, ResultTimeout
from drainline.protocol.durations import Duration, to_seconds
from drainline.protocol.events import DUPLICATE, REJECTED, Completion

Search = Callable[[], Coroutine[Any, Any, Slot]]


class TurnHandle:
    """From `Client.submit` or `Client.turn`. Dropping it does not affect the turn."""

    def __init__(
        self,
        pool: str,
        session: str,
        id: str,
        lookups: Lookups,
        tasks: Tasks,
        source: Slot | Search,
    ) -> None:
        self.session, self.id = session, id
        self._pool, self._lookups, self._tasks = pool, lookups, tasks
        self._source = source
        self._search: asyncio.Task[Slot] | None = None
        self._may_be_resent = not isinstance(source, Slot)
        self._outcome: Completion | None = None

    def __repr__(self) -> str:
        return f"TurnHandle(session={self.session!r}, id={self.id!r})"

    async def result(self, timeout: Duration | None = None) -> Completion:
        """Wait for the final outcome: for a repeated `turn_id`, that of the original turn.

        A failed turn is returned, not raised; see `Completion.raise_for_outcome`. After `timeout`
        this raises `ResultTimeout`, the turn goes on, and you may call this again.
        """
        seconds = None if timeout is None else to_seconds(timeout, "The timeout")
        try:
            async with asyncio.timeout(seconds):
                while self._outcome is None:
                    await self._advance()
        except TimeoutError:
            raise ResultTimeout(self._pool, self.session, self.id) from None
        return self._outcome

    async def _advance(self) -> None:
        """Take one step towards the outcome. Several callers may be here at once."""
        source = self._source
        slot = source if isinstance(source, Slot) else await self._find(source)
        event = await slot.wait()
        if self._source is not source:
            return
        self._search = None
        if event.outcome == DUPLICATE:
            self._source = partial(self._lookups.original, event)
        elif event.outcome == REJECTED and self._may_be_resent:
            self._source = partial(self._lookups.resend, event, slot)
        else:
            self._outcome = event
        self._may_be_resent = False

    async def _find(self, search: Search) -> Slot:
        # The search outlives a timeout, so that polling with short ones still gets somewhere.
        task = self._search = self._search or self._tasks.spawn(search())
        try:
            return await join(task)
        except DrainlineError:
            if self._search is task:
                self._search = None
            raise
