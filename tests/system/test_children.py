"""A tree runs once through a drain, a rollout and kills, and is drained only as a whole."""

import asyncio
import sqlite3
from contextlib import closing

from drainline.fencing import SqliteFence
from drainline.verify import verify
from tests.system.deployment import eventually

AGENT = "tree:pool"


async def test_a_tree_of_100_goes_through_a_drain_a_rollout_and_kills(deploy):
    pool = await deploy()

    def worker(name):
        return pool.worker(name, "--version", name[:2], agent=AGENT)

    def paid(count):
        return eventually(lambda: len(pool.notes("paid")) >= count, f"{count} payments")

    with closing(sqlite3.connect(pool.folder / "paid.db")) as db, db:
        db.execute("CREATE TABLE paid (name)")
        SqliteFence().create(db)
    _, first, _ = await asyncio.gather(pool.ledger(), worker("v1-a"), worker("v1-b"))
    root = await pool.client.submit("root", "r")
    await eventually(lambda: pool.client.turns(session="root", open=True), "the root's admission")
    drain = pool.start("drain", "drain", pool.pool, "--all", "--on-deadline", "wait")
    await drain.says("new-turns")
    await eventually(lambda: _acknowledged(pool), "every owner to acknowledge")
    stranger = await pool.client.submit("stranger", "leaf")

    pool.open_gate("depth-1")
    await paid(1)
    first.kill(wipe=True)
    new = await worker("v2-a")
    await pool.command("rollout", "promote", "v2")
    pool.open_gate("depth-2")
    pool.open_gate("depth-3")
    await paid(100)
    assert drain.process.poll() is None, drain.output
    new.kill()
    await worker("v2-b")
    pool.open_gate("paid")

    assert await drain.exit_code() == 0, drain.output
    done = [each for each in await pool.completions() if each.is_final]
    assert [each.outcome for each in done] == ["completed"] * 100
    assert {each.version for each in done} == {"v1", "v2"}
    assert any(each.attempt > 1 and each.output == 1 for each in done), "no leaf was adopted"
    result = await root.result()
    assert (result.output, result.annotations) == (100, {"tokens": 100})
    with closing(sqlite3.connect(pool.folder / "paid.db")) as db:
        assert db.execute("SELECT count(*), count(DISTINCT name) FROM paid").fetchone() == (
            100,
            100,
        )
    assert [row.status for row in await pool.client.turns(open=True)] == ["held"]
    await stranger.cancel()
    report = await verify(pool.log, pool.pool)
    assert (report.violations, len(report.drains)) == ([], 1)


async def _acknowledged(pool):
    version = (await pool.status()).control_version
    acks = {p: e.policy.version for p, _, e in await pool.journal() if hasattr(e, "policy")}
    return min(acks.values()) >= version
