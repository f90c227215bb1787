"""A SQLite table behind a fence. It has no unique key, so a doubled effect shows as two rows."""

import sqlite3
from contextlib import closing

from drainline.fencing import SqliteFence

FENCE = SqliteFence()


def connect(folder):
    # The timeout outlasts any freeze of a worker that holds the lock.
    db = sqlite3.connect(folder / "resource.sqlite", timeout=120)
    db.execute("PRAGMA synchronous = OFF")  # Processes die here, and the machine does not.
    return db


def create(folder):
    with closing(connect(folder)) as db, db:
        db.execute("CREATE TABLE payments (session, turn, count, thought)")
        FENCE.create(db)


def pay(db, effect, *facts):
    insert = "INSERT INTO payments VALUES (?, ?, ?, ?)"
    return FENCE.run(db, effect, lambda db: db.execute(insert, facts).lastrowid)


def payments(folder):
    """Each is (row, session, turn, count, thought), in the order of writing."""
    with closing(connect(folder)) as db:
        return db.execute("SELECT rowid, * FROM payments ORDER BY rowid").fetchall()
