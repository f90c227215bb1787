"""The agent that real worker processes run. A test steers it through files in its folder."""

import asyncio
import json
import os
import time
from pathlib import Path

from drainline import Pool

FOLDER = Path(os.environ["TEST_FOLDER"])
WORKER = os.environ["TEST_WORKER"]

pool = Pool(os.environ["TEST_POOL"], max_attempts=int(os.environ.get("TEST_MAX_ATTEMPTS", 5)))


def note(what, **facts):
    """Record what happened in this process, whether or not it ever commits."""
    with (FOLDER / "notes.jsonl").open("a") as notes:
        notes.write(json.dumps({"what": what, "worker": WORKER, **facts}) + "\n")


async def gate(name):
    while not (FOLDER / name).exists():
        await asyncio.sleep(0.02)


async def block(seconds):
    time.sleep(seconds)


@pool.handler
async def count(turn):
    orders = turn.input if isinstance(turn.input, dict) else {}
    number = turn.state["count"] = turn.state.get("count", 0) + 1
    turn.history.append(turn.id)
    if "gate" in orders or "seconds" in orders:
        note("started", turn=turn.id, attempt=turn.attempt)
    if "gate" in orders:
        await gate(orders["gate"])
    if "ask" in orders:
        await turn.wait_for(orders["ask"])
    await asyncio.sleep(orders.get("seconds", orders.get("pause", 0)))
    if "block" in orders:
        await asyncio.create_task(block(orders["block"]))
    if "fail" in orders:
        raise RuntimeError(orders["fail"])
    return {"count": number, "echo": turn.input}


if os.environ.get("TEST_HOOK"):

    @pool.session
    async def sandbox(session):
        note("entered", session=session.id, token=session.token)
        yield
        await gate("hooks-may-exit")
        note("exited", session=session.id, reason=session.exit_reason)
