"""Nobody waits for a stranger: not behind a backlog, a move, a limit or a read."""

import asyncio

from drainline import Operator, Transcript
from drainline.protocol.entries import Claim, Release, Relieve, Start, Yield
from drainline.protocol.quotas.shares import LAPSE_MS
from drainline.verify import verify
from tests.support.memory_site import until_parked
from tests.system.deployment import PATIENCE, eventually

AGENT = "shared:pool"


def most_at_once(calls):
    return max(sum(c["began"] <= at["began"] < c["ended"] for c in calls) for at in calls)


async def test_a_backlog_holds_up_no_cancel_signal_or_stranger_and_survives_a_kill(deploy):
    pool = await deploy(partitions=1)
    client = pool.client
    w1, _ = await asyncio.gather(pool.worker("w1", agent=AGENT), pool.ledger())
    asking = await client.submit("b-asks", {"ask": "go"}, turn_id="asks")
    await asking.waiting()
    batch = await asyncio.gather(*(client.submit(f"a-{n}", {"gate": "g"}) for n in range(1000)))
    stranger = await client.submit("c-0", None)
    assert (await asking.signal("go", timeout=None)).status == "delivered"
    for handle in (batch[-1], batch[0]):
        assert (await handle.cancel(timeout=None)).status == "delivered"
        assert (await handle.result()).outcome == "cancelled"
    assert [(await each.result()).outcome for each in (asking, stranger)] == ["completed"] * 2
    assert [note["session"] for note in pool.notes("started")][5:7] == ["b-asks", "c-0"]

    async def counted():
        return (await pool.status()).partitions[0].backlog == 994

    await eventually(counted, "the ledger to count the backlog")
    assert "Most in the backlog: a (994)" in await pool.command("status")
    assert "waits for a free slot on w1" in await pool.command("why", "a-500")
    listed = await pool.command("session list", "--prefix", "a-99", "--limit", "2")
    assert "a-990" in listed and "--after a-990" in listed
    found = client.turn("b-asks", "asks")
    assert Transcript([chunk async for chunk in found.stream()]).text == "asking"
    assert await client.turn("b-asks", "typo").known() is False
    w1.kill(wipe=True)
    pool.open_gate("g")
    await pool.worker("w2", agent=AGENT)
    done = await asyncio.gather(*(handle.result("90s") for handle in batch[1:-1]))
    assert {each.outcome for each in done} == {"completed"}
    assert len([each for each in await pool.completions() if each.is_final]) == 1002
    await pool.frontiers_reach_the_end()
    assert (await verify(pool.log, pool.pool)).violations == []


async def test_an_owner_serves_until_its_successor_has_loaded_and_a_limit_is_shared(deploy):
    pool = await deploy(partitions=2)
    client = pool.client
    w1, _ = await asyncio.gather(pool.worker("w1", agent=AGENT), pool.ledger())
    for partition in range(2):
        await client.ask(pool.session_on(partition, "big"), {"fill": 2 << 20})
    w2 = await pool.worker("w2", "--lease", "20s", agent=AGENT)
    owners = await pool.owners("w1", "w2")
    done = await asyncio.gather(*(client.ask(f"t{n}-0", {"render": 1}) for n in range(30)))
    assert {(each.outcome, each.worker) for each in done} == {("completed", w) for w in owners}
    calls = pool.notes("rendered")
    assert most_at_once(calls) == 2

    partition = owners.index("w1")
    async with Operator.on_log(pool.log, pool.pool) as operator:
        w2.freeze()
        draining = asyncio.create_task(operator.drain(worker="w1"))
        await w1.says(f"Serving partition {partition} until")
        bystander = await client.ask(pool.session_on(partition, "bystander"), None)
        w2.thaw()
        assert (bystander.worker, (await draining).result) == ("w1", "drained")
    entries = [entry for p, _, entry in await pool.journal() if p == partition]
    story = [type(e) for e in entries if isinstance(e, Yield | Start | Relieve | Release | Claim)]
    assert story[-5:] == [Yield, Start, Relieve, Release, Claim]
    assert [entry for entry in entries if isinstance(entry, Claim)][-1].fenced is None
    assert (await verify(pool.log, pool.pool)).violations == []


async def test_a_successor_keeps_to_the_limit_that_its_inherited_turns_have_parked_for(deploy):
    pool = await deploy(partitions=1)
    client = pool.client
    w1 = await pool.worker("w1", agent=AGENT)
    await client.submit("refused", {"render": 1})
    await until_parked(client, 1, PATIENCE)
    sent = [await client.submit(f"t{n}-0", {"render": 1}) for n in range(8)]
    await until_parked(client, 9, PATIENCE)
    w1.kill()
    await asyncio.sleep(LAPSE_MS / 1000)  # Or the successor would heed its pause.
    await pool.worker("w2", agent=AGENT)
    await asyncio.gather(*(each.result("90s") for each in sent))
    calls = pool.notes("rendered")
    assert len(calls) == 8
    assert most_at_once(calls) <= 2
