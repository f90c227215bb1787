"""Ledgers that are killed, frozen, broken and run side by side, while the journal grows."""

import asyncio
import itertools
import shutil
import signal
from contextlib import asynccontextmanager

import faust
import pytest
from aiokafka.consumer.fetcher import Fetcher

from drainline.ledger import driver, service
from drainline.ledger.outlet import Outlet
from drainline.protocol import entries as e
from tests.ledger.rig import PARTITIONS, PATIENCE, admit, claim, finish, until

BOTH = set(range(PARTITIONS))


@asynccontextmanager
async def load(rig):
    """Yields a function that waits until the frontiers have all that is written so far."""
    ends = {p: await rig.write(p, claim(), e.Intake(0, 1), admit(0)) for p in BOTH}
    done = asyncio.Event()

    async def write():
        for n in itertools.count(1):
            for p in BOTH:
                if n % 4 == 0:
                    await rig.write(p, finish(0), e.Intake(n, n + 9), abort=True)
                finished = [finish(n - 1)] if n % 7 != 1 else []
                ends[p] = await rig.write(p, e.Intake(n, n + 1), admit(n), *finished)
            if done.is_set():
                return
            await asyncio.sleep(0.05)

    async def caught_up():
        for p, end in list(ends.items()):
            await rig.frontier(p, end)

    async with asyncio.TaskGroup() as group:
        group.create_task(write())
        yield caught_up
        done.set()
    await caught_up()


async def test_a_killed_ledger_comes_back_with_a_wiped_disk(rig):
    ledger = rig.spawn("a")
    async with load(rig) as caught_up:
        await rig.stored(0, 10)
        ledger.kill()
        shutil.rmtree(ledger.data)
        ledger = rig.spawn("a")
        await until(lambda: ledger.partitions == BOTH)
        await caught_up()
    await rig.assert_never_wrong()

    ledger.process.terminate()
    assert ledger.process.wait(PATIENCE) == 0
    assert set(ledger.output.splitlines()) == {"drainline.ledger: Folding journal partitions: 0, 1"}


async def test_two_ledgers_share_the_partitions_and_a_thawed_one_is_never_wrong(rig):
    def shared():
        return len(a.partitions) == len(b.partitions) == 1 and a.partitions != b.partitions

    a, b = rig.spawn("a"), rig.spawn("b")
    async with load(rig) as caught_up:
        await until(shared)
        await caught_up()

        a.process.send_signal(signal.SIGSTOP)
        await until(lambda: b.partitions == BOTH)
        await caught_up()

        a.process.send_signal(signal.SIGCONT)
        await until(shared)
        await caught_up()

        b.process.terminate()
        await until(lambda: a.partitions == BOTH)
    await rig.assert_never_wrong()
    assert b.process.wait(PATIENCE) == 0
    assert "Restarting" not in a.output + b.output


async def until_members(rig, count):
    """An app that has stopped may stay until its session ends. One that runs stays for ever."""
    async with asyncio.timeout(PATIENCE):
        while len(await rig.log.admin().members(rig.names.ledger_group)) != count:
            await asyncio.sleep(0.1)


@pytest.fixture
def failures(monkeypatch):
    """An error that is put here ends the consumer's fetching."""
    plan, errors = Fetcher._get_actions_per_node, []

    def failing(fetcher, assignment):
        if errors:
            raise errors.pop()
        return plan(fetcher, assignment)

    monkeypatch.setattr(Fetcher, "_get_actions_per_node", failing)
    return errors


async def test_a_consumer_that_stops_fetching_is_replaced(rig, failures, caplog):
    async with rig.running():
        await rig.stored(0, await rig.write(0, claim()))
        failures.append(AssertionError("a bug in the client"))
        await until(lambda: not failures)
        async with load(rig):
            await rig.stored(1, 10)
    await rig.assert_never_wrong()
    [restart] = [message for message in caplog.messages if "Restarting" in message]
    assert "a bug in the client" in restart


@pytest.mark.parametrize("step", [(Outlet, "flush"), (driver.App, "stop")], ids=["flush", "stop"])
@pytest.mark.parametrize("interruption", ["growth", "signal"])
async def test_a_failed_app_is_stopped_whatever_comes_meanwhile(
    rig, failures, monkeypatch, tmp_path, caplog, step, interruption
):
    """Left running, it would keep its place in the group and the locks of its table."""
    stop, grown, original, slowed = asyncio.Event(), asyncio.Event(), getattr(*step), []

    async def outgrown(control, width):
        await grown.wait()
        grown.clear()

    async def interrupted(self):
        if not slowed:
            slowed.append(self)
            (grown if interruption == "growth" else stop).set()
            await asyncio.sleep(0.5)
        await original(self)

    monkeypatch.setattr(service, "_outgrown", outgrown)
    monkeypatch.setattr(*step, interrupted)
    async with asyncio.timeout(PATIENCE), asyncio.TaskGroup() as group:
        ledger = group.create_task(rig.run(tmp_path / "data", stop))
        await rig.stored(0, await rig.write(0, claim()))
        failures.append(AssertionError("a bug in the client"))
        await until(lambda: slowed)
        if interruption == "signal":
            await ledger
            await until_members(rig, 0)
            stop.clear()
            group.create_task(rig.run(tmp_path / "data", stop))
        async with load(rig):
            await rig.stored(0, 10)
            await rig.stored(1, 10)
        await until_members(rig, 1)
        stop.set()
    await until_members(rig, 0)
    await rig.assert_never_wrong()
    assert "a bug in the client" in caplog.text


async def test_an_app_whose_stop_fails_leaves_its_group(rig, monkeypatch):
    async def failing(app):
        raise OSError("the disk is full")

    monkeypatch.setattr(faust.App, "_stop_consumer", failing)
    async with rig.running():
        await rig.stored(0, await rig.write(0, claim()))
    await until_members(rig, 0)


async def test_a_fold_that_loads_during_a_stop_is_not_left_publishing(rig, monkeypatch):
    loading, stopping, stop_app = asyncio.Event(), asyncio.Event(), driver.App.stop

    async def skip_ahead(log, names, state):
        loading.set()
        await stopping.wait()
        return state

    async def slow_stop(app):
        stopping.set()
        await asyncio.sleep(0.5)
        await stop_app(app)

    monkeypatch.setattr(service, "_skip_ahead", skip_ahead)
    monkeypatch.setattr(driver.App, "stop", slow_stop)
    async with asyncio.timeout(PATIENCE), rig.running():
        await loading.wait()
    running = {getattr(task.get_coro(), "cr_code", None) for task in asyncio.all_tasks()}
    assert Outlet.run.__code__ not in running
