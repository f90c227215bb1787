"""An agent with side effects, which a test can freeze or kill at their boundaries."""

import asyncio
import os
import signal
import sqlite3
import sys
import time
from contextlib import closing

import httpx
import psycopg
from agent import FOLDER, WORKER, gate, note
from redis import Redis

from drainline import Pool, StaleToken, fencing
from drainline.kafka.writer import KafkaWriter

pool = Pool(os.environ["TEST_POOL"])
sandboxed = Pool(os.environ["TEST_POOL"])

POSTGRES, REDIS, SERVICE = (os.environ.get(f"TEST_{n}") for n in ("POSTGRES", "REDIS", "SERVICE"))
in_sqlite, in_postgres = fencing.SqliteFence(), fencing.PostgresFence()
in_redis, in_file = fencing.RedisFence(), fencing.FileFence(FOLDER / "file-fence")


def write_sqlite(effect):
    with closing(sqlite3.connect(FOLDER / "db")) as db, db:
        in_sqlite.run(
            db, effect, lambda db: db.execute("INSERT INTO paid VALUES (?)", [WORKER]).rowcount
        )


def write_postgres(effect):
    with psycopg.connect(POSTGRES) as db:
        in_postgres.run(
            db, effect, lambda db: db.execute("INSERT INTO paid VALUES (%s)", [WORKER]).rowcount
        )


def write_redis(effect):
    in_redis.run(Redis.from_url(REDIS), effect, lambda pipe: pipe.rpush("paid", WORKER))


def write_file(effect):
    path = FOLDER / "paid"
    in_file.run(path, effect, lambda file: file.write(path.read_bytes() + WORKER.encode()))


def deliver(effect):
    headers = fencing.delivery_headers(effect)
    response = httpx.post(f"{SERVICE}/pay", content=WORKER, headers=headers, trust_env=False)
    fencing.raise_if_stale(response)
    response.raise_for_status()


def resources():
    return {
        "sqlite": (write_sqlite, in_sqlite.reconciler(lambda _: sqlite3.connect(FOLDER / "db"))),
        "postgres": (write_postgres, in_postgres.reconciler(lambda _: psycopg.connect(POSTGRES))),
        "redis": (write_redis, in_redis.reconciler(lambda _: Redis.from_url(REDIS))),
        "file": (write_file, in_file.reconciler()),
        "http": (deliver, fencing.delivery_reconciler(SERVICE)),
    }


@sandboxed.handler
async def pay_at_resource(turn):
    write, reconcile = resources()[turn.session]

    def pay(effect):
        """In a thread, so that the zombie's write is made whatever its runtime has learnt."""
        note("calling", session=effect.session, token=effect.token, key=effect.key)
        while not (FOLDER / f"{WORKER}-may-write").exists():
            time.sleep(0.02)
        try:
            write(effect)
        except StaleToken:
            note("refused", session=effect.session)
            raise

    await turn.effect("pay", pay, reconcile=reconcile)


@sandboxed.session
async def sandbox(session):
    if session.id != "file":
        yield None
        return
    processes = fencing.ProcessFence(FOLDER / "processes")
    await asyncio.to_thread(processes.stop, session)
    # It ends with the test, should nobody stop it.
    wait = f"import os, time\nwhile not os.path.exists({str(FOLDER / 'end')!r}): time.sleep(0.1)"
    child = await asyncio.to_thread(processes.start, session, [sys.executable, "-c", wait])
    note("spawned", pid=child.pid)
    yield child
    try:
        await asyncio.to_thread(processes.stop, session)
    except StaleToken:
        note("refused", session="process")


def die_at(boundary, turn):
    marker = FOLDER / f"died-{turn.id}"
    if turn.input.get("die") == boundary and not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


doomed = []
write_records = KafkaWriter._write


def write_then_die(writer, records):
    """The result is on the broker, and its transaction is still open."""
    offsets = write_records(writer, records)
    if doomed and any(b"receipt" in (record.value or b"") for record in records):
        die_at("before the result commits", doomed.pop())
    return offsets


KafkaWriter._write = write_then_die


@pool.handler
async def work(turn):
    async def pay(effect):
        die_at("before the call", turn)
        note("paid", turn=turn.id, token=effect.token, key=effect.key)
        die_at("after the call", turn)
        doomed.append(turn)
        if turn.input.get("lose_reply") and len(doomed) == 1:
            raise ConnectionError("no reply")
        return "receipt"

    async def step(name):
        note("step", turn=turn.id, name=name)
        for word in turn.input.get("words", {}).get(name, ()):
            if word == "GATE":
                await gate(f"{WORKER}-may-speak")
            else:
                turn.stream(word)
        if name in turn.input.get("gated", ()):
            await gate(name)
        return WORKER

    if "steps" in turn.input:
        results = []
        for name in turn.input["steps"]:
            if name == "approval":
                results.append(
                    await turn.wait_for(
                        name, request=len(results), timeout=turn.input.get("timeout")
                    )
                )
            else:
                results.append(await turn.step(name, step, name))
        return results
    if "publish" in turn.input:
        turn.publish(turn.input["publish"], turn.id, key=turn.input["key"])
        return None
    die_at("before the intent", turn)
    try:
        return await turn.effect("pay", pay, idempotent_for=turn.input.get("idempotent_for"))
    except Exception:
        return "swallowed"
