import asyncio
import gc
import weakref

from drainline import Pool
from tests.support.memory_site import eventually, open_site


async def nothing(*_):
    pass


async def test_a_turn_that_has_ended_is_freed_without_the_collector():
    """Collecting such cycles was the largest single cost of a busy worker."""
    pool, parts = Pool("p"), weakref.WeakSet()

    @pool.handler
    async def handle(turn):
        await turn.step("think", nothing)
        await turn.effect("act", nothing)
        parts.update([turn, turn._runner(), turn._runner.__self__])

    async def freed():
        return not parts

    async with open_site() as site:
        await site.start("w1", pool=pool)
        gc.disable()
        try:
            done = await asyncio.gather(*(site.client.ask(f"s{n}", n) for n in range(3)))
            assert {each.outcome for each in done} == {"completed"}
            await eventually(freed)
        finally:
            gc.enable()
