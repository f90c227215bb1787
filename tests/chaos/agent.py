"""The agent that the workers run. It notes what really runs, whether or not that ever commits."""

import asyncio
import json
import os
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path

from drainline import Pool
from tests.chaos import resource

FOLDER = Path(os.environ["TEST_FOLDER"])

pool = Pool(os.environ["TEST_POOL"])
settle = resource.FENCE.reconciler(lambda _: resource.connect(FOLDER))
_notes = (FOLDER / f"runs-{os.getpid()}.jsonl").open("ab", buffering=0)


@contextmanager
def noted(what, session, turn):
    run = uuid.uuid4().hex
    who = {"worker": os.environ["TEST_WORKER"], "pid": os.getpid()}
    _note(id=run, what=what, session=session, turn=turn, began=time.time(), **who)
    try:
        yield run
    finally:
        _note(id=run, ended=time.time())


def _note(**facts):
    _notes.write(json.dumps(facts).encode() + b"\n")


async def think(seconds):
    await asyncio.sleep(seconds)
    return uuid.uuid4().hex


def pay(effect, session, turn, count, thought, seconds):
    with noted("effect", session, turn):
        time.sleep(seconds / 2)  # A fault here leaves a zombie that has yet to write,
        with closing(resource.connect(FOLDER)) as db, db:
            row = resource.pay(db, effect, session, turn, count, thought)
        time.sleep(seconds / 2)  # and here a write that the journal does not know of.
        return row


@pool.handler
async def count(turn):
    orders = turn.input
    with noted("turn", turn.session, turn.id) as run:
        number = turn.state["count"] = turn.state.get("count", 0) + 1
        thought = row = None
        if "step" in orders:
            thought = await turn.step("think", think, orders["step"])
        if "effect" in orders:
            facts = turn.session, turn.id, number, thought
            if "child" in orders:
                row = await turn.call("delegate", None, [*facts, orders["effect"]], handler="payer")
            else:
                row = await turn.effect("pay", pay, *facts, orders["effect"], reconcile=settle)
        await asyncio.sleep(orders.get("pause", 0))
        return {"count": number, "thought": thought, "row": row, "run": run}


@pool.handler(name="payer")
async def payer(turn):
    """Noted as its parent, whose drain must wait for it."""
    with noted("child", turn.parent.session, turn.parent.turn_id):
        return await turn.effect("pay", pay, *turn.input, reconcile=settle)
