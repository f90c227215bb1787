"""Which sessions are pinned to a version. Frontiers only count them."""

import asyncio

from drainline.ports import Log
from drainline.protocol import cells
from drainline.reading.journal import Journal
from drainline.reading.outline import outline
from drainline.wire.names import Names


class Pins:
    """Folds a partition's journal when first asked, and from then on only what is new."""

    def __init__(self, log: Log, names: Names) -> None:
        self._log, self._names = log, names
        self._folds: dict[int, Journal] = {}
        self._lock = asyncio.Lock()

    async def sessions(self, partition: int, version: str) -> list[str]:
        if partition not in self._folds:
            self._folds[partition] = outline(self._log, self._names, partition)
        async with self._lock:
            journal = await self._folds[partition].catch_up()
        kept = ((*cells.split(key), pin) for key, pin in journal.contents.raw.scan(cells.SESSIONS))
        wanted = cells.PIN, version.encode()
        return sorted(name.decode() for name, tag, _, pin in kept if (tag, pin) == wanted)
