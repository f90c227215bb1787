"""Running turns stay with their process while its partition or its writer changes."""

import asyncio
import secrets

import pytest
from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from drainline import Operator
from drainline.protocol.entries import Beat, Claim, Fenced, Inherit, Release, Signal, Start
from drainline.verify import verify
from tests.system.deployment import eventually

AGENT = "crowded:pool"
SERVING = "Serving partition 0"
MAX_RECORD = 64 << 10
TWO_LEASES = 16
"""In an owner's beats."""


async def entries(pool, kind):
    return [(writer, e) for _, writer, e in await pool.journal() if isinstance(e, kind)]


async def begin(pool, gates):
    """Start a turn in each session that waits at its gate, and see every start committed."""

    async def started():
        return len(await entries(pool, Start)) == len(gates)

    submits = (pool.client.submit(session, {"gate": gate}) for session, gate in gates.items())
    handles = await asyncio.gather(*submits)
    await eventually(started, "the turns to start")
    return handles


async def each_ran_once(pool, handles, worker):
    await asyncio.gather(*(handle.result("90s") for handle in handles))
    done = [(d.turn_id, d.outcome, d.worker, d.attempt) for d in await pool.completions()]
    assert sorted(done) == sorted((handle.id, "completed", worker, 1) for handle in handles)
    assert len(pool.notes("started")) == len(handles)
    assert (await verify(pool.log, pool.pool)).violations == []


async def shrink_journal(pool):
    async def shrunk():
        return (await pool.log.topic(pool.names.journal)).max_record == MAX_RECORD

    limit = ConfigEntry(
        "max.message.bytes", str(MAX_RECORD), incremental_operation=AlterConfigOpType.SET
    )
    change = ConfigResource("topic", pool.names.journal, incremental_configs=[limit])
    admin = AdminClient({"bootstrap.servers": pool.bootstrap})
    admin.incremental_alter_configs([change])[change].result(30)
    await eventually(shrunk, "the new limit")


@pytest.mark.parametrize("event", ["stop", "cordon", "fence"])
async def test_more_running_sessions_than_a_record_can_list_are_passed_on_in_pieces(deploy, event):
    pool = await deploy(partitions=1)
    await shrink_journal(pool)
    worker = await pool.worker("w1", "--grace", "90s", agent=AGENT)
    sessions = [secrets.token_hex(128) for _ in range(300)]
    handles = await begin(pool, dict.fromkeys(sessions, "go"))

    if event == "stop":
        worker.process.terminate()
    elif event == "cordon":
        await pool.command("cordon", "--worker", "w1", "--ignore-budget")
    else:
        [writer] = {writer for writer, _ in await entries(pool, Start)}
        await pool.log.fence(writer)
        await handles[0].signal("something to commit", timeout=0)
        # Read only after its turn had ended, the signal would get a completion of its own.
        await eventually(lambda: entries(pool, Signal), "the next writer to take the signal")
    kind = Inherit if event == "fence" else Release
    pieces = [piece for _, piece in await eventually(lambda: entries(pool, kind), "the list")]
    assert len(pieces) > 1
    assert [piece.more for piece in pieces] == [True] * (len(pieces) - 1) + [False]
    listed = [s for piece in pieces for s in (piece.sessions if kind is Inherit else piece.keeps)]
    assert sorted(listed) == sorted(sessions)

    if kind is Release:
        await (await pool.worker("w2", agent=AGENT)).says(SERVING)
    pool.open_gate("go")
    await each_ran_once(pool, handles, "w1")


@pytest.mark.parametrize("moment", ["before", "open"])
async def test_a_borrower_whose_commits_alone_stall_keeps_its_turn(deploy, moment):
    pool = await deploy(partitions=1)
    await (await pool.worker("owner", "--version", "v1")).says(SERVING)
    await pool.worker("borrower", "--version", "v2", agent=AGENT)
    async with Operator.on_log(pool.log, pool.pool) as operator:
        await operator.promote("v2")

    async def promoted():
        journal, version = await pool.journal(), (await pool.status()).control_version
        return any(e.policy.version >= version for _, _, e in journal if hasattr(e, "policy"))

    async def beats():
        return sum(".owner-" in writer for writer, _ in await entries(pool, Beat))

    await eventually(promoted, "the owner to acknowledge")
    handles = await begin(pool, {"s": "go"})
    enough = await beats() + TWO_LEASES
    (switch := pool.folder / f"stall-borrower-{moment}").touch()
    await pool.noted("stalled")

    async def outlasted():
        return await beats() >= enough or await entries(pool, Fenced)

    await eventually(outlasted, "two leases to pass")
    switch.unlink()
    pool.open_gate("go")
    await each_ran_once(pool, handles, "borrower")
    assert {claim.worker for _, claim in await entries(pool, Claim)} == {"owner"}


def block_journal(pool, number):
    """Leave a dead writer's transaction open, which hides what follows until it is fenced."""
    dead = pool.names.writer("dead", number)
    producer = Producer({"bootstrap.servers": pool.bootstrap, "transactional.id": dead})
    producer.init_transactions(30)
    producer.begin_transaction()
    producer.produce(pool.names.journal, b"never committed", dead, partition=0)
    producer.flush(30)


async def test_signals_during_a_handoff_are_judged_by_all_that_the_keeper_committed(deploy):
    pool = await deploy(partitions=1)
    await pool.worker("w1", agent=AGENT)
    handles = await begin(pool, {f"s{number}": f"s{number}" for number in range(40)})
    asker = await pool.client.submit("asker", {"gate": "ask", "ask": "ok"}, turn_id="asker")
    await pool.noted("started", turn="asker")
    await pool.command("cordon", "--worker", "w1", "--ignore-budget")
    await (await pool.worker("w2", agent=AGENT)).says(SERVING)

    async def signal_after_the_end(handle):
        pool.open_gate(handle.session)
        await handle.result("90s")
        late = await handle.signal("ok", timeout="90s")
        assert (late.status, "has already ended" in (late.reason or "")) == ("rejected", True)

    async def signal_no_wait():
        stray = await asker.signal("ok", wait_id="ok#9@0", timeout="90s")
        assert (stray.status, "has no wait" in (stray.reason or "")) == ("rejected", True)

    await signal_no_wait()
    for handle in handles[:20]:
        await signal_after_the_end(handle)
    # Now the client hears from the keeper well before the owner can.
    block_journal(pool, 1)
    await asyncio.gather(*map(signal_after_the_end, handles[20:]))

    block_journal(pool, 2)
    pool.open_gate("ask")
    wait = await asker.waiting("90s")
    answer, _ = await asyncio.gather(
        asker.signal("ok", wait_id=wait.wait_id, timeout="90s"), signal_no_wait()
    )
    assert (answer.status, answer.reason) == ("delivered", None)
    assert (await asker.result("90s")).outcome == "completed"
    assert (await verify(pool.log, pool.pool)).violations == []
