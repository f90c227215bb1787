"""A tree of 100 turns: a root, 9 branches, and 10 leaves on each. Every turn pays once."""

import asyncio
import os
import sqlite3
from contextlib import closing

from agent import FOLDER, gate, note

from drainline import Pool
from drainline.fencing import SqliteFence

pool, fence = Pool(os.environ["TEST_POOL"]), SqliteFence()


def connect(_=None):
    return sqlite3.connect(FOLDER / "paid.db", timeout=30)


def insert(effect, name):
    with closing(connect()) as db, db:
        fence.run(db, effect, lambda db: db.execute("INSERT INTO paid VALUES (?)", [name]).rowcount)


async def pay(effect, name):
    await asyncio.to_thread(insert, effect, name)
    note("paid", name=name)
    if len(name) == 3 and name.endswith("0"):
        await gate("paid")  # A kill here leaves the effect in doubt.


@pool.handler
async def grow(turn):
    name = turn.input
    await turn.step("gate", gate, f"depth-{len(name)}")
    await turn.effect("pay", pay, name, reconcile=fence.reconciler(connect))
    turn.annotate(tokens=1)
    width = {1: 9, 2: 10}.get(len(name), 0)
    calls = (turn.call("grow", None, f"{name}{number}") for number in range(width))
    return 1 + sum(await asyncio.gather(*calls))
