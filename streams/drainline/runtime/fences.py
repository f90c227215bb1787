"""Fencing other workers' writers, once each however many partitions ask."""

import asyncio
from functools import partial

from drainline.protocol.control.commands import Command
from drainline.runtime.context import Context
from drainline.runtime.tasks import Spawn, logger, persist


class Fences:
    def __init__(self, context: Context, spawn: Spawn) -> None:
        self._context, self._spawn = context, spawn
        self._done: dict[str, asyncio.Event] = {}

    def raised(self, writer: str) -> bool:
        """Whether that writer is known to be fenced, so that there is nobody left to spare."""
        return writer in self._done and self._done[writer].is_set()

    async def fence(self, writer: str) -> None:
        if writer not in self._done:
            self._done[writer] = asyncio.Event()
            self._spawn(self._fence(writer))
        await self._done[writer].wait()

    async def _fence(self, writer: str) -> None:
        context = self._context
        await persist(lambda: context.log.fence(writer), f"fence writer {writer}")
        logger.warning("Fenced writer %s.", writer)
        context.stats.fences += 1
        self._done[writer].set()
        state = await persist(context.control.refresh, "read the control topic")
        for process in [process for process in state.present() if process.writer == writer]:
            goodbye = Command(
                "goodbye", context.identity.worker, "fenced", process=process.process, writer=writer
            )
            await persist(partial(context.control.send, goodbye), f"say goodbye for {writer}")
