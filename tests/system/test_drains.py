"""Drains of real processes. Each story ends with `verify` reading the raw topics."""

import asyncio
import json
import re
import signal

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient

from drainline.runtime.writers import REFUSED
from tests.system.deployment import eventually


async def blockers(pool, *kinds):
    """Wait until the one drain is blocked by exactly these kinds of thing."""

    async def blocked():
        drains = (await pool.status()).drains
        return drains if drains and {b.kind for b in drains[0].blockers} == set(kinds) else None

    [drain] = await eventually(blocked, f"a drain blocked by {kinds}")
    return drain


async def test_a_drain_waits_for_a_40s_turn_and_nobody_else_does(deploy):
    pool = await deploy()
    await asyncio.gather(pool.ledger(), pool.worker("w1"), pool.worker("w2"))
    session = pool.session_on((await pool.owners("w1", "w2")).index("w1"))
    async with pool.load() as load:
        slow = await pool.client.submit(session, {"seconds": 40}, turn_id="slow")
        behind = await pool.client.submit(session, "queued behind it")
        await pool.noted("started", turn="slow")
        command = pool.start("drain", "drain", pool.pool, "--worker", "w1")
        await pool.owners("w2")
        drain = await blockers(pool, "keeps")
        await load.progress(10)
        assert (await pool.client.session(session)).open_turns[0].worker == "w1"
        assert command.process.poll() is None
        assert await command.exit_code() == 0, command.output
        assert (await pool.client.session(session)).state["count"] >= 1
    done, after = await slow.result(), await behind.result()
    assert (done.outcome, done.worker, done.attempt) == ("completed", "w1", 1)
    assert (after.worker, after.output["count"]) == ("w2", 2)
    assert len(pool.notes("started", turn="slow")) == 1
    await pool.command("verify")
    await pool.command("verify", "--drain", drain.id)


async def test_silence_is_not_drained_and_a_successor_obeys_the_cordon(deploy):
    pool = await deploy(partitions=2)
    _, frozen = await asyncio.gather(pool.ledger(), pool.worker("w1"))
    await pool.client.ask("s", "before")
    await pool.owners("w1")
    frozen.freeze()
    report = await pool.command("drain", "--all", "--wait-timeout", "2s", status=5)
    assert re.search("no acknowledgment .* from w1", report)

    strangers = [await pool.client.submit("new", n) for n in range(3)]
    await pool.worker("w2")
    await pool.command("drain", "--all")
    known = [await pool.client.submit("s", n) for n in range(3)]

    async def all_held():
        return sum(partition.held for partition in (await pool.status()).partitions) == 6

    await eventually(all_held, "six held turns")
    assert len(await pool.completions()) == 1
    await pool.command("verify", "--drain", (await blockers(pool)).id)

    await pool.command("uncordon", "--all")
    for handles, first in ((strangers, 1), (known, 2)):
        outputs = [(await handle.result()).output for handle in handles]
        assert outputs == [{"count": first + n, "echo": n} for n in range(3)]
    await pool.command("verify")


async def test_racing_commands_are_decided_by_the_log(deploy):
    pool = await deploy()
    await asyncio.gather(pool.ledger(), pool.worker("w1"), pool.worker("w2"))
    await pool.owners("w1", "w2")

    async def race(verb, *rivals):
        commands = [pool.start(verb, verb, pool.pool, *arguments) for arguments in rivals]
        return sorted([await command.exit_code() for command in commands])

    version = (await pool.status()).control_version
    expect = ("--if-control-version", str(version))
    assert await race("cordon", ("--partition", "0", *expect), ("--partition", "1", *expect)) == [
        0,
        6,
    ]
    status = await pool.status()
    assert (status.control_version, len(status.cordons)) == (version + 1, 1)

    assert await race("drain", ("--worker", "w1"), ("--worker", "w2")) == [0, 5]
    assert sorted(worker.state for worker in (await pool.status()).workers) == [
        "cordoned",
        "serving",
    ]

    plain = Producer({"bootstrap.servers": pool.bootstrap})
    for value in (b"not json", b'{"action": "uncordon", "partitions": [0, 1], "by": "script"}'):
        plain.produce(pool.names.control, value)
    plain.flush(30)
    status = json.loads(await pool.command("status", "--json"))
    assert status["cordons"] == []
    assert "not valid JSON" in status["refused"][-1]["detail"]
    await pool.command("verify")


async def test_a_new_writer_or_a_dead_ledger_does_not_end_a_drain_early(deploy):
    pool = await deploy(partitions=2)
    pool.env["TEST_HOOK"] = "1"
    ledger, w1, _ = await asyncio.gather(pool.ledger(), pool.worker("w1"), pool.worker("w2"))
    session = pool.session_on((await pool.owners("w1", "w2")).index("w1"))
    slow = await pool.client.submit(session, {"gate": "go"}, turn_id="slow")
    await pool.noted("started", turn="slow")
    first = pool.start("drain", "drain", pool.pool, "--worker", "w1")
    drain = await blockers(pool, "keeps")
    first.kill()
    ledger.kill(wipe=True)
    command = pool.start("drain", "drain", pool.pool, "--worker", "w1")

    async def writers():
        return {writer for _, writer, _ in await pool.journal() if ".w1-" in writer}

    async def replaced():
        return len(await writers()) == 2

    await pool.fence(w1, *await writers())
    await w1.says(REFUSED)
    await eventually(replaced, "the new writer's inheritance")
    await pool.ledger()
    await pool.command("drain", "--worker", "w1", "--wait-timeout", "4s", status=5)

    pool.open_gate("go")
    assert ((await slow.result()).worker, len(pool.notes("started"))) == ("w1", 1)
    await pool.command("drain", "--worker", "w1", "--wait-timeout", "1s", status=5)
    assert command.process.poll() is None, "the session's hook has not exited"
    pool.open_gate("hooks-may-exit")
    assert await command.exit_code() == 0, command.output
    assert pool.notes("exited", worker="w1", reason="moved")

    await pool.client.ask(session, "on the successor")
    old, new = pool.notes("entered", session=session)
    assert (old["worker"], new["worker"]) == ("w1", "w2")
    assert old["token"] < new["token"]
    await pool.command("verify", "--drain", drain.id)
    await pool.command("verify")


async def test_deleted_input_blocks_a_drain_until_it_is_accepted(deploy):
    pool = await deploy(partitions=1)
    handles = [await pool.client.submit("s", n) for n in range(5)]
    admin = AdminClient({"bootstrap.servers": pool.bootstrap})
    for deleted in admin.delete_records([TopicPartition(pool.names.turns, 0, 3)]).values():
        deleted.result(30)
    await asyncio.gather(pool.ledger(), pool.worker("w1"))
    assert (await handles[-1].result()).output == {"count": 2, "echo": 4}

    command = pool.start("drain", "drain", pool.pool, "--all")
    await blockers(pool, "lost")
    assert "deleted unread" in await pool.command(
        "drain", "--all", "--wait-timeout", "1s", status=5
    )
    [partition] = (await pool.status()).partitions
    assert (partition.frontier, partition.lost) == (0, [[0, 3]])

    await pool.command("accept-loss", "--partition", "0", "--reason", "retention was too short")
    assert await command.exit_code() == 0, command.output
    await pool.frontiers_reach_the_end()
    assert "retention was too short" in await pool.command("audit")
    await pool.command("verify")


async def test_a_deadline_hands_off_or_aborts_on_the_record(deploy):
    pool = await deploy(partitions=2)
    await asyncio.gather(pool.ledger(), pool.worker("w1"), pool.worker("w2"))
    session = pool.session_on((await pool.owners("w1", "w2")).index("w1"))
    slow = await pool.client.submit(session, {"gate": "never"}, turn_id="slow")
    behind = await pool.client.submit(session, "queued behind it")
    await pool.noted("started", turn="slow", worker="w1")

    await pool.command("drain", "--worker", "w1", "--deadline", "1s")
    await pool.noted("started", turn="slow", worker="w2", attempt=2)
    await pool.command("drain", "--session", session, "--deadline", "1s", status=3)
    assert [(await turn.result()).outcome for turn in (slow, behind)] == ["aborted", "expired"]
    assert (await pool.client.session(session)).state == {}
    await pool.command("verify")


async def test_sigterm_finishes_what_fits_in_the_grace_and_hands_off_the_rest(deploy):
    pool = await deploy(partitions=2)
    _, w1, _ = await asyncio.gather(
        pool.ledger(), pool.worker("w1", "--grace", "10s"), pool.worker("w2")
    )
    partition = (await pool.owners("w1", "w2")).index("w1")
    async with pool.load() as load:
        short, long = [
            await pool.client.submit(pool.session_on(partition, name), {"gate": name}, turn_id=name)
            for name in ("short", "long")
        ]
        await pool.noted("started", turn="long")
        w1.process.send_signal(signal.SIGTERM)
        await pool.owners("w2")
        pool.open_gate("short")
        await load.progress()
        assert await w1.exit_code() == 0
        pool.open_gate("long")
    done = [await short.result(), await long.result()]
    assert [(d.worker, d.attempt) for d in done] == [("w1", 1), ("w2", 2)]
    status = await pool.status()
    assert ([w.name for w in status.workers], status.cordons, status.drains) == (["w2"], [], [])
    assert "Fenced" not in "".join(service.output for service in pool.services)
    await pool.command("verify")


async def test_a_frozen_keeper_is_fenced_and_an_operator_can_end_a_worker(deploy):
    pool = await deploy(partitions=2)
    _, w1, _ = await asyncio.gather(pool.ledger(), pool.worker("w1"), pool.worker("w2"))
    session = pool.session_on((await pool.owners("w1", "w2")).index("w1"))
    slow = await pool.client.submit(session, {"gate": "go"}, turn_id="slow")
    await pool.noted("started", turn="slow")
    command = pool.start("drain", "drain", pool.pool, "--worker", "w1")
    await blockers(pool, "keeps")
    w1.freeze()
    assert await command.exit_code() == 0, command.output
    assert "fenced" in command.output

    await pool.command("fence", "--worker", "w1")
    pool.open_gate("go")
    w1.thaw()
    assert await w1.exit_code() == 1
    assert "An operator fenced worker w1" in w1.output
    assert (await slow.result()).worker == "w2"
    await pool.command("verify")
