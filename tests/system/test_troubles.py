"""What waiting cannot heal is reported with its remedy."""

import asyncio
import re
import shlex
import subprocess
import time
from contextlib import asynccontextmanager

import pytest
from confluent_kafka import Producer

from drainline import Pool
from drainline.broker import java_command
from drainline.errors import ClusterError
from drainline.kafka import Connection, reader, settings
from drainline.kafka.admin import Layout
from drainline.ops.init import init_pool
from drainline.ops.status import read_status
from drainline.protocol.control.bindings import NO_ID
from drainline.protocol.control.commands import Command
from drainline.reading.control import open_control
from drainline.verify import verify
from drainline.worker import run_worker, topics
from tests.kafka.common import delete_topic
from tests.support.disk import fill_disk
from tests.support.proxy import LIST_OFFSETS, Proxy
from tests.system.deployment import PATIENCE, eventually


@asynccontextmanager
async def worker_here(pool, address=None):
    """In this process, so that a test can shorten its patience."""
    echo, stop = Pool(pool.pool), asyncio.Event()

    @echo.handler
    async def answer(turn):
        return turn.input

    connection = Connection.resolve(address or pool.bootstrap)
    task = asyncio.create_task(run_worker(echo, connection, grace=0, stop=stop))
    try:
        yield task
    finally:
        stop.set()
        await asyncio.wait([task])


async def recreate(pool, topic):
    await delete_topic(pool.bootstrap, pool.log, topic)
    await pool.log.admin().create(topic, Layout(1, 1), {})
    await eventually(lambda: pool.log.topic(topic), f"{topic} to be back")


async def test_a_recreated_input_is_refused_though_it_has_grown_past_the_position(deploy):
    pool = await deploy(1)
    async with worker_here(pool):
        await pool.client.ask("s", "first")
    await recreate(pool, pool.names.turns)
    producer = Producer({"bootstrap.servers": pool.bootstrap})
    for _ in range(3):
        producer.produce(pool.names.turns, b'{"input": 1}', b"s")
    assert await asyncio.to_thread(producer.flush, PATIENCE) == 0

    worker = pool.start("w1", "worker", "agent:pool")
    assert await worker.exit_code() == 1
    [line] = worker.output.splitlines()
    assert f"{pool.names.turns} was deleted and created again" in line and "another name" in line
    assert line == f"error: {(await pool.status()).warnings[0]}"
    assert len(await pool.completions()) == 1


async def test_a_running_worker_stops_when_its_input_is_recreated(deploy, monkeypatch):
    """At position 0 no offset is out of range."""
    pool = await deploy(1)
    monkeypatch.setattr(topics, "_INTERVAL", 0.2)
    async with worker_here(pool) as worker:
        await eventually(pool.journal, "the claim")
        await recreate(pool, pool.names.turns)
        with pytest.raises(ClusterError, match=r"turns was deleted.*another name"):
            await asyncio.wait_for(worker, PATIENCE)


async def test_topics_that_get_their_first_ids_are_not_taken_for_recreated(deploy):
    """Brokers before Kafka 2.8 give none. From their upgrade on, a recreation shows."""
    pool = await deploy(1)
    async with open_control(pool.log, pool.names) as control:
        await control.send(Command("bind", turns_id=NO_ID, journal_id=NO_ID))
    assert not [each for each in (await pool.status()).warnings if "deleted" in each]
    async with worker_here(pool):
        assert (await pool.client.ask("s", "first")).outcome == "completed"
    assert (await verify(pool.log, pool.pool)).violations == []
    await recreate(pool, pool.names.turns)
    assert "deleted and created again" in (await pool.status()).warnings[0]


@pytest.mark.parametrize("topic", ["journal", "control"])
async def test_init_does_not_paper_over_lost_history(deploy, topic):
    pool = await deploy(1)
    async with worker_here(pool):
        await pool.client.ask("s", "first")
    await delete_topic(pool.bootstrap, pool.log, name := getattr(pool.names, topic))
    with pytest.raises(ClusterError, match=rf"{name} was deleted.*another name"):
        await init_pool(Connection(pool.bootstrap), pool.pool)


async def test_hanging_transactions_are_named_and_the_remedy_works(deploy, monkeypatch, caplog):
    pool = await deploy(1)
    monkeypatch.setattr(reader, "HANGING", 1)
    blocked = pool.names.turns, pool.names.journal, pool.names.completions
    # The longest timeout that a stock broker allows, so that only the remedy ends it.
    lingering = {"transactional.id": pool.pool, "transaction.timeout.ms": 900_000}
    stranger = Producer({"bootstrap.servers": pool.bootstrap, **lingering})

    def leave_open():
        stranger.init_transactions(PATIENCE)
        stranger.begin_transaction()
        for topic in blocked:
            stranger.produce(topic, b"never committed", partition=0)
        assert stranger.flush(PATIENCE) == 0

    async with worker_here(pool):
        await pool.client.ask("s", "first")
        await asyncio.to_thread(leave_open)
        sent = await pool.client.submit("s", "second")
        assert "transaction" not in " ".join((await pool.status()).warnings)
        later = time.time_ns() // 1_000_000 + 60_000
        warnings = (await read_status(pool.log, pool.names, now=later)).warnings[:3]
        assert [warning.split()[3] for warning in warnings] == list(blocked)
        # The worker reports the first two, and the client the third.
        await eventually(lambda: set(warnings) <= set(caplog.messages), "the readers to say so")

        tool = await asyncio.to_thread(java_command, "org.apache.kafka.tools.TransactionsCommand")
        for warning in warnings:
            [remedy] = re.findall(r"`kafka-transactions.sh (abort .*)`", warning)
            command = [*tool, "--bootstrap-server", pool.bootstrap, *shlex.split(remedy)]
            await asyncio.to_thread(subprocess.run, command, check=True)
        assert (await sent.result(PATIENCE)).output == "second"


async def test_a_full_disk_stops_a_worker_and_a_ledger_and_loses_nothing(deploy):
    pool = await deploy(1)
    services = await asyncio.gather(pool.worker("w1"), pool.ledger())
    async with pool.load(4) as load:
        await load.progress(1)
        for service in reversed(services):
            fill_disk(service.process, room=2000)  # Enough for its own log.
            assert await service.exit_code() == 1
            last = service.output.splitlines()[-1]
            assert last.startswith("error: ") and str(service.data) in last
            assert last.endswith("Check the disk and its free space, then restart.")
            assert "Traceback" not in service.output
        await asyncio.gather(pool.worker("w1"), pool.ledger())
    await pool.frontiers_reach_the_end()


async def test_a_worker_starts_and_idles_through_an_outage_and_says_so(deploy, monkeypatch, caplog):
    pool = await deploy(1)
    monkeypatch.setattr(topics, "_INTERVAL", 0.2)
    with Proxy(pool.bootstrap) as proxy:

        async def outage(complaint):
            with monkeypatch.context() as patch:
                patch.setattr(settings, "PATIENCE", 1)
                await eventually(lambda: complaint in caplog.text, complaint)
            proxy.heal()
            assert (await pool.client.ask("s", complaint, timeout=PATIENCE)).output == complaint

        cut = proxy.before(LIST_OFFSETS, proxy.cut)
        async with worker_here(pool, proxy.address):
            await eventually(cut.struck.is_set, "the worker to ask for offsets")
            await outage("Still trying to start.")
            proxy.cut()
            await outage("Still trying to check the pool's topics.")
