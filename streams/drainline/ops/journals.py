"""An operator's fold of a partition's journal. It answers while no ledger runs."""

import asyncio
from collections.abc import Callable, Iterable

from drainline.ops.commanding import Desk
from drainline.protocol.state import OpenTurn
from drainline.reading import journal

_POLL = 0.05
_BRIEFLY = 5.0


class Journal(journal.Journal):
    def __init__(self, desk: Desk, partition: int, sessions: Iterable[str] = ()) -> None:
        super().__init__(desk.log, desk.names, partition, sessions)
        self._desk = desk

    async def until(self, condition: Callable[[], object], patience: float = _BRIEFLY) -> bool:
        """Follow the journal for some seconds, or not at all if no worker could write to it."""
        now = asyncio.get_running_loop().time
        give_up_at = now() + patience
        while not condition():
            if now() >= give_up_at or not self._desk.control.state.present():
                return False
            await asyncio.sleep(_POLL)
            await self.catch_up()
        return True

    def open_turn(self, session: str, turn_id: str) -> OpenTurn | None:
        turns = self.state.queues.get(session, {}).values()
        return next((turn for turn in turns if turn.turn_id == turn_id), None)
