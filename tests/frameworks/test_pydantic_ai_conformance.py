"""Pydantic AI's own suite, on the real runtime in memory."""

import asyncio
import uuid

import pytest
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun

from drainline import Pool
from drainline.protocol.entries import Step
from drainline.pydantic_ai import run_agent
from drainline.pydantic_ai.durability import Durability
from drainline.testing import MemoryPool


class Engine:
    """A recovery is a new pool's turn whose trace begins with what the first one recorded."""

    name = "Drainline"

    def __init__(self):
        self._runs = {}

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        return await self._turn(agent, prompt, [])

    async def recover(self, run, *, after=None):
        agent, prompt, marks = self._runs[run.id]
        return await self._turn(agent, prompt, marks if after is None else marks[: after + 1])

    async def _turn(self, agent, prompt, earlier):
        pool, run = Pool("p"), EngineRun(uuid.uuid4().hex, "")

        @pool.handler
        async def handle(turn):
            recorder = turn._runner()._recorder
            for mark in earlier:
                recorder.write(mark)
            try:
                run.output = (await run_agent(turn, agent, prompt)).output
            except Exception as error:
                run.output = error
            marks = [mark for mark in recorder.trace.done.values() if isinstance(mark, Step)]
            self._runs[run.id] = agent, prompt, marks
            # The first is the run's id and start.
            run.units = [mark.id for mark in marks[1:] if mark.error is None]
            run.failed = [mark.id for mark in marks[1:] if mark.error is not None]

        async with MemoryPool(pool) as mem, asyncio.timeout(60):
            (await mem.client.ask("s", None)).raise_for_outcome()
        return run


class TestDrainline(DurableEngineSuite):
    @pytest.fixture
    def anyio_backend(self):
        return "asyncio"

    @pytest.fixture
    def engine(self):
        return Engine()
