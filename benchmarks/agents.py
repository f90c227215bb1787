"""The handlers that benchmarks run."""

import os

from drainline import Pool, Turn

overwriting = Pool(os.environ["BENCH_POOL"], dedup_window="1s")


@overwriting.handler
async def overwrite(turn: Turn) -> None:
    turn.state.update(turn.input)
