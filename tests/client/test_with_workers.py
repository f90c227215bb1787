"""The clients against the real runtime."""

import asyncio
import gc
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from drainline import Pool
from drainline.client import SyncClient
from drainline.errors import ClientClosed, OutcomeDeleted, UnknownPool
from drainline.kafka import Connection
from drainline.ops.init import init_pool
from drainline.ports import Outgoing
from drainline.testing import MemoryPool
from drainline.worker import run_worker


@pytest.fixture
def pool(pool_name):
    counter = Pool(pool_name)

    @counter.handler
    async def count(turn):
        turn.state["count"] = turn.state.get("count", 0) + 1
        turn.history.append(turn.input)
        return turn.state["count"]

    return counter


@pytest.fixture
async def served(pool, bootstrap, tmp_path):
    connection, stop = Connection.resolve(bootstrap), asyncio.Event()
    await init_pool(connection, pool.name, partitions=3, format="json")
    worker = asyncio.create_task(run_worker(pool, connection, name="w", data=tmp_path, stop=stop))
    yield pool
    stop.set()
    await worker


async def test_a_conversation_in_memory(pool):
    async with MemoryPool(pool) as memory:
        client = memory.client
        first = await client.ask("s", "a", turn_id="t", metadata={"trace": 1})
        assert (first.output, first.metadata) == (1, {"trace": 1})
        assert await client.ask("s", "again", turn_id="t") == first
        assert await client.turn("s", "t").result() == first
        later = await asyncio.gather(*(client.ask("s", text) for text in "bcd"))
        assert [done.output for done in later] == [2, 3, 4]
        session = await client.session("s")
        assert (session.state, session.history) == ({"count": 4}, list("abcd"))


async def test_retention_tells_a_running_original_from_a_deleted_one():
    pool, gate = Pool("p"), asyncio.Event()

    @pool.handler
    async def wait(turn):
        if turn.input == "slow":
            await gate.wait()
        return turn.input

    async with MemoryPool(pool, partitions=1) as memory:
        client = memory.client
        await client.submit("running", "slow", turn_id="t")
        await client.ask("ended", "quick", turn_id="t")
        end = (await memory.log.extents("p.completions", [0]))[0].end
        memory.log.cluster.delete_records("p.completions", 0, end)

        waiting = asyncio.create_task(client.ask("running", "again", turn_id="t"))
        with pytest.raises(OutcomeDeleted):
            await client.ask("ended", "again", turn_id="t")
        gate.set()
        assert (await waiting).output == "slow"


async def test_a_client_that_retention_overtook_says_so_and_carries_on():
    pool, gate = Pool("p"), asyncio.Event()

    @pool.handler
    async def echo(turn):
        await gate.wait()
        return turn.input

    async with MemoryPool(pool, partitions=1) as memory:
        cluster, topic = memory.log.cluster, f"{pool.name}.completions"
        sent = await memory.client.submit("s", "a")
        cluster.delete_records(topic, 0, cluster.produce(Outgoing(topic, 0, b"x", b"")) + 1)
        with pytest.raises(OutcomeDeleted, match="Look again"):
            await sent.result()
        gate.set()
        assert (await memory.client.turn("s", sent.id).result()).output == "a"
        assert (await memory.client.ask("s", "b")).output == "b"


async def test_threads_share_a_blocking_client(served, bootstrap):
    def use():
        with SyncClient(served, bootstrap=bootstrap) as client, ThreadPoolExecutor(8) as threads:

            def talk(n):
                return [client.ask(f"s{n}", i, turn_id=f"t{i}").output for i in range(3)]

            assert list(threads.map(talk, range(8))) == [[1, 2, 3]] * 8
            assert client.submit("s0", 0, turn_id="t1").result().output == 2
            assert client.turn("s1", "t2").result().output == 3
            assert client.session("s2").history == [0, 1, 2]

    await asyncio.to_thread(use)


def test_closing_wakes_a_blocked_thread(stage):
    client = SyncClient(stage.names.pool, bootstrap=stage.bootstrap)
    sent = client.submit("s", 0)
    with ThreadPoolExecutor(1) as threads:
        blocked = threads.submit(sent.result)
        with pytest.raises(TimeoutError, match="goes on"):
            sent.result(0.1)
        client.close()
        assert isinstance(blocked.exception(), ClientClosed)
    with pytest.raises(ClientClosed):
        client.submit("s", 1)


def test_a_client_that_failed_to_open_leaves_no_thread(bootstrap, pool_name):
    before = set(threading.enumerate())
    client = SyncClient(pool_name, bootstrap=bootstrap)
    with pytest.raises(UnknownPool):
        client.submit("s", 0)
    [thread] = [t for t in set(threading.enumerate()) - before if t.name == "drainline-client"]
    del client
    gc.collect()
    thread.join(30)
    assert not thread.is_alive()


def test_ctrl_c_ends_a_wait_and_an_unclosed_client_lets_the_process_exit(stage):
    script = """
import sys
from drainline.client import SyncClient

client = SyncClient(sys.argv[1], bootstrap=sys.argv[2])
sent = client.submit("s", 0)
try:
    print("waiting", flush=True)
    sent.result()
except KeyboardInterrupt:
    print(client.submit("s", 1, turn_id="still works").id)
"""
    command = [sys.executable, "-c", script, stage.names.pool, stage.bootstrap]
    with subprocess.Popen(command, stdout=-1, stderr=-1, text=True) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            process.send_signal(signal.SIGINT)
            assert process.communicate(timeout=60) == ("still works\n", "")
            assert process.returncode == 0
        finally:
            process.kill()
