"""Trimmed journals, moved sessions and floods, with real processes on a real broker."""

import asyncio
import json

from drainline import Operator
from drainline.protocol import limits
from tests.system.deployment import eventually


async def test_a_worker_and_a_ledger_with_empty_disks_recover_from_a_trimmed_journal(deploy):
    pool = await deploy(partitions=2)
    ledger, worker = await asyncio.gather(pool.ledger(), pool.worker("w1"))

    async def starts():
        return [e.start for e in (await pool.log.extents(pool.names.journal, range(2))).values()]

    async with pool.load(8) as load, Operator.on_log(pool.log, pool.pool) as operator:
        slow = await pool.client.submit("slow", {"gate": "go"})
        await load.progress()
        await operator.config(audit_window="0s")
        assert "after the newest checkpoint" in await pool.command("trim", "--checkpoint")
        by_hand = await starts()
        assert all(by_hand)

        # A journal that doubles gets a checkpoint, and the ledger trims to it.
        for _ in range(5):
            await pool.client.ask(pool.session_on(0, "large"), {"filler": "x" * 900_000})

        async def trimmed_again():
            return (await starts())[0] > by_hand[0]

        await eventually(trimmed_again, "the ledger to trim")
        worker.kill(wipe=True)
        ledger.kill(wipe=True)
        await asyncio.gather(pool.worker("w2"), pool.ledger("ledger2"))
        await load.progress()
        pool.open_gate("go")
        assert (await slow.result("90s")).attempt == 2
    await pool.frontiers_reach_the_end()


async def test_a_ledger_that_never_saw_the_journal_starts_from_a_checkpoint(deploy):
    pool = await deploy(partitions=1)
    await pool.worker("w1")
    await pool.client.submit("slow", {"gate": "go"}, turn_id="slow")
    await pool.client.ask("s", "hello")
    assert "for the audit window" in await pool.command("trim", "--checkpoint")
    [as_of] = [e.as_of for _, _, e in await pool.journal() if hasattr(e, "as_of")]
    await pool.log.trim(pool.names.journal, 0, as_of)
    await pool.ledger()
    await pool.owners("w1")
    [partition] = (await pool.status()).partitions
    assert (partition.frontier, partition.open, partition.gaps) == (0, 1, [[0, 1]])


async def test_a_session_is_shown_exported_deleted_and_imported(deploy):
    pool = await deploy(partitions=2)
    path = str(pool.folder / "sessions.jsonl")
    await pool.worker("w1")
    await pool.client.ask("s\x1b[2J", "hello", turn_id="t1")
    shown = await pool.command("session show", "s\x1b[2J")
    assert "count = 1" in shown and '0: "t1"' in shown and "\x1b" not in shown
    assert "Exported 1 session." in await pool.command("session export", "--all", "--file", path)
    refusal = await pool.command("session delete", "s\x1b[2J", "typo", status=1)
    assert "Deleted 1 session." in refusal and "'typo': There is no such session" in refusal
    assert (await pool.client.session("s\x1b[2J")).state == {}
    assert json.loads(await pool.command("session import", path, "--json"))["result"] == "done"
    assert (await pool.client.ask("s\x1b[2J", "again")).output["count"] == 2


async def test_a_flood_on_one_session_holds_up_no_other_and_can_be_cancelled(deploy):
    pool = await deploy(partitions=1)
    await pool.worker("w1")
    stuck = await pool.client.submit("flooded", {"gate": "never"})
    flood = []
    while len(flood) < limits.MAX_WAITING_IN_SESSION:
        flood += await asyncio.gather(*(pool.client.submit("flooded", 0) for _ in range(1000)))

    assert (await pool.client.ask("neighbour", "hello", timeout="90s")).outcome == "completed"
    over = await flood[-1].result("90s")
    assert (over.outcome, "10,000 open turns" in over.error) == ("rejected", True)
    assert [done.session for done in await pool.completions()] == ["flooded", "neighbour"]
    await stuck.cancel()
    assert (await stuck.result("90s")).outcome == "cancelled"
    assert (await flood[-2].result("90s")).output["count"] == len(flood) - 1
