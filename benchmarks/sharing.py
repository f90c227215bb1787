"""A handler with tenants and a limit. Apart from `agents`, which older checkouts import too."""

import asyncio
import os
import time

from drainline import Limit, Pool, Turn

shared = Pool(os.environ["BENCH_POOL"], concurrency=100, tenant=lambda s: s.split("-")[0])
model = Limit("model", rate="60/1s")


@shared.handler
async def share(turn: Turn) -> float:
    """Returns when it began, or when its limited call did."""
    began = time.time()
    if turn.input == "limited":
        return float(await turn.step("call", _now, limit=model))
    await asyncio.sleep(turn.input)
    return began


async def _now() -> float:
    return time.time()
