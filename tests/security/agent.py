"""An agent that uses each of a worker's rights."""

import asyncio
import os
from pathlib import Path

from drainline import Pool

FOLDER = Path(os.environ.get("TEST_FOLDER", ""))
WORKER = os.environ.get("TEST_WORKER", "here")


async def pay(effect):
    with (FOLDER / "paid").open("a") as paid:
        paid.write(f"{effect.session}\n")


async def handle(turn):
    turn.state["count"] = turn.state.get("count", 0) + 1
    turn.stream("hello")
    if turn.input == "pay":
        await turn.effect("pay", pay)
        (FOLDER / f"{WORKER}-has-paid").touch()
        while not (FOLDER / "go").exists():
            await asyncio.sleep(0.02)
    if turn.input == "wait":
        return await turn.wait_for("approval")
    if turn.input == "publish":
        turn.publish("elsewhere", "news")
    return turn.state["count"]


pool = Pool(os.environ.get("TEST_POOL", "unused"))
pool.handler(handle)
