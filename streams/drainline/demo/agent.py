"""The demo's agent. It needs no model: it counts its turns, and pays refunds into SQLite."""

import logging
import os
import sqlite3
import time
from contextlib import closing
from pathlib import Path

from drainline import Effect, Pool, StaleToken, Turn
from drainline.fencing import SqliteFence

BANK = "bank.sqlite"
BANK_REFUSED = "The bank refused this worker."

fence = SqliteFence()


def build(name: str) -> Pool:
    pool = Pool(name)

    @pool.handler
    async def chat(turn: Turn) -> dict[str, object]:
        turn.history.append({"role": "user", "content": turn.input["text"]})
        if order := turn.input.get("refund"):
            settle = fence.reconciler(lambda deps: sqlite3.connect(BANK))
            await turn.effect("refund", refund, order, reconcile=settle)
        turn.state["turns"] = turn.state.get("turns", 0) + 1
        return {"turn": turn.state["turns"]}

    return pool


def refund(effect: Effect, order: str) -> None:
    # The bank is slow until the demo creates a file, so that the story never depends on timing.
    Path(f"{order}.{os.getpid()}.calling").touch()
    while not Path(order).exists():
        time.sleep(0.05)
    row = order, os.getpid(), effect.token
    try:
        with closing(sqlite3.connect(BANK)) as db, db:
            fence.run(db, effect, lambda db: db.execute(_PAY, row).lastrowid)
    except StaleToken as error:
        logging.getLogger(__name__).warning("%s %s", BANK_REFUSED, error)
        raise


def open_bank(folder: Path) -> None:
    with closing(sqlite3.connect(folder / BANK)) as db, db:
        db.execute("CREATE TABLE refunds (order_id TEXT, pid INTEGER, token INTEGER)")
        fence.create(db)


def refunds(folder: Path) -> list[tuple[str, int, int]]:
    with closing(sqlite3.connect(folder / BANK)) as db:
        return db.execute("SELECT * FROM refunds").fetchall()


_PAY = "INSERT INTO refunds VALUES (?, ?, ?)"
