"""An agent with few slots, tenants, a limit and a second handler."""

import asyncio
import os
import random
import time

from agent import gate, note

from drainline import Limit, Pool, RetryAfter

pool = Pool(os.environ["TEST_POOL"], concurrency=4, tenant=lambda session: session.split("-")[0])
gpu = Limit("gpu", concurrency=2)


async def render(session):
    if session == "refused":
        raise RetryAfter("1d")
    began = time.time()
    await asyncio.sleep(0.05)
    note("rendered", began=began, ended=time.time())
    return session


@pool.handler
async def handle(turn):
    orders = turn.input or {}
    note("started", session=turn.session)
    if "gate" in orders:
        await gate(orders["gate"])
    if "ask" in orders:
        turn.stream("asking")
        await turn.wait_for(orders["ask"])
    if "take" in orders:
        await turn.take_queued()
        await turn.wait_for(orders["take"])
    if "render" in orders:
        await turn.step("render", render, turn.session, limit=gpu)
    if "fill" in orders:
        turn.state["notes"] = random.randbytes(orders["fill"] // 2).hex()
    turn.history.append(turn.id)


@pool.handler(name="tick")
async def tick(turn):
    note("ticked", session=turn.session)
