"""What an autoscaler sees of a worker that is full."""

import asyncio
from functools import partial

from drainline import Pool
from drainline.runtime import worker
from drainline.telemetry.probes import Vitals
from tests.support import memory_site
from tests.support.memory_site import eventually, open_site


async def test_turns_that_wait_are_counted_whether_or_not_they_were_read(monkeypatch):
    vitals, pool, gate = Vitals(), Pool("p", concurrency=2), asyncio.Event()
    monkeypatch.setattr(memory_site, "serve", partial(worker.serve, vitals=vitals))

    @pool.handler
    async def handle(turn):
        await gate.wait()

    async def shows(running, runnable, waited):
        found = {sample.metric.name: sample.value for sample in await vitals.samples()}
        load = found["running_turns"], found["runnable_turns"], found["oldest_wait_seconds"] > 0
        return load == (running, runnable, waited)

    async with open_site() as site:
        assert vitals.unready() == "starting"
        sent = [await site.client.submit(f"s{n}", n) for n in range(500)]
        [started] = await site.start("w1", pool=pool)
        await eventually(partial(shows, 2, 498, True))
        assert vitals.unready() is None
        gate.set()
        await asyncio.gather(*(turn.result() for turn in sent))
        await eventually(partial(shows, 0, 0, False))
        await started.stop()
        assert vitals.unready() == "draining"
