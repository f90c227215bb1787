"""What the support agents share: a model's address, and refunds in a fenced SQLite database."""

import os
import sqlite3
from contextlib import closing

from drainline import Effect
from drainline.fencing import SqliteFence

# Any OpenAI-compatible endpoint will do. The clients read OPENAI_BASE_URL and OPENAI_API_KEY.
MODEL = os.environ.get("MODEL", "gpt-4o-mini")
POOL = os.environ.get("POOL", "support")
INSTRUCTIONS = "You are a shop's support agent. Look an order up before you refund it."

_fence = SqliteFence()


def look_up(order: int) -> str:
    """Tell the state of an order."""
    with closing(_connect()) as db:
        refunded = db.execute("SELECT 1 FROM refunds WHERE order_id = ?", [order]).fetchone()
    return f"Order {order} was {'refunded' if refunded else 'paid, and arrived broken'}."


def pay_back(effect: Effect, order: int) -> str:
    """The fence refuses a replaced worker, and commits the key together with the refund."""

    def insert(db: sqlite3.Connection) -> str:
        row = db.execute("INSERT INTO refunds VALUES (?, ?)", [order, effect.session])
        return f"Refund {row.lastrowid} is on its way."

    with closing(_connect()) as db, db:
        return str(_fence.run(db, effect, insert))


def _connect(_deps: object = None) -> sqlite3.Connection:
    db = sqlite3.connect(os.environ.get("SHOP_DATABASE", "shop.db"), timeout=30)
    with db:
        db.execute("CREATE TABLE IF NOT EXISTS refunds (order_id INTEGER, session TEXT)")
        _fence.create(db)
    return db


was_paid_back = _fence.reconciler(_connect)
"""After a crash in `pay_back`, this finds out whether it happened."""
