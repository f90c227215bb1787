import asyncio
import signal
import struct
import sys
from asyncio.subprocess import PIPE

import pytest
from confluent_kafka import Consumer, KafkaError, TopicPartition

from drainline.kafka import Connection, KafkaLog, membership
from tests.kafka.common import records, until
from tests.support.proxy import FETCH, JOIN_GROUP, LIST_OFFSETS, OFFSET_COMMIT

both_protocols = pytest.mark.parametrize("protocol", ["classic", "consumer"])
classic = pytest.mark.parametrize("protocol", ["classic"])
"""Only there does a client send JoinGroup, choose its session timeout and keep to it."""


class Member:
    """A listener that keeps what it holds."""

    def __init__(self, log, names, timeout=6):
        self.held, self.errors = set(), []
        self.loop = asyncio.get_running_loop()
        self.place = log.join(names.worker_group, names.turns, timeout, self)

    def assigned(self, partitions):
        assert asyncio.get_running_loop() is self.loop
        self.held.update(partitions)

    async def revoked(self, partitions):
        await self.on_revoke(partitions)
        self.held.difference_update(partitions)

    async def on_revoke(self, partitions):
        pass

    def failed(self, error):
        self.errors.append(error)

    async def holds(self, count):
        await until(lambda: len(self.held) == count)


@pytest.fixture
async def grouped(proxy, names, topic, protocol):
    connection = Connection.resolve(proxy.address, {"group.protocol": protocol})
    async with KafkaLog(connection, names) as log:
        yield log


@both_protocols
async def test_a_rebalance_waits_for_the_listener(bootstrap, grouped, proxy, names, topic):
    await grouped.append(*records(topic, b"never fetched"))
    first = Member(grouped, names)
    await first.holds(2)
    assert await first.place.confirm({0: 1, 1: 0})
    seen = {}

    async def slowly(partitions):
        (kept,) = first.held - set(partitions)
        seen["taken"] = await first.place.confirm(dict.fromkeys(partitions, 0))
        seen["kept"] = await first.place.confirm({kept: 1 - kept})
        await asyncio.sleep(1.5)
        seen["successor"] = set(second.held)

    first.on_revoke = slowly
    second = Member(grouped, names)
    await second.holds(1)
    assert seen == {"taken": False, "kept": True, "successor": set()}
    assert first.held == {0, 1} - second.held
    assert not await second.place.confirm({0: 0, 1: 0})

    await second.place.leave()
    assert second.held == set()
    await first.holds(2)
    assert not await second.place.confirm({0: 0})
    assert (proxy.requests[FETCH], first.errors, second.errors) == (0, [], [])
    assert not proxy.requests[LIST_OFFSETS], "With a position, it would validate it in an outage."
    observer = Consumer({"bootstrap.servers": bootstrap, "group.id": names.worker_group})
    offsets = observer.committed([TopicPartition(topic, 0), TopicPartition(topic, 1)], 30)
    observer.close()
    assert [place.offset for place in offsets] == [1, 0]


async def test_a_stuck_listener_holds_up_nobody_for_long(monkeypatch, log, names, topic):
    monkeypatch.setattr(membership, "REVOKE_PATIENCE", 0.3)
    first, unstick = Member(log, names), asyncio.Event()
    first.on_revoke = lambda _: unstick.wait()
    await first.holds(2)
    second = Member(log, names)
    await second.holds(1)
    await first.place.leave()
    await second.holds(2)
    unstick.set()
    await first.holds(0)


@pytest.mark.parametrize("caller", ["listener", "another task"])
async def test_leaving_during_a_revoke(monkeypatch, log, names, topic, caller):
    monkeypatch.setattr(membership, "REVOKE_PATIENCE", 600)
    first, revoking, proceed = Member(log, names), asyncio.Event(), asyncio.Event()

    async def on_revoke(partitions):
        revoking.set()
        await (first.place.leave() if caller == "listener" else proceed.wait())

    first.on_revoke = on_revoke
    await first.holds(2)
    second = Member(log, names)
    await revoking.wait()
    leaving = asyncio.create_task(first.place.leave())
    await asyncio.sleep(0.1)
    proceed.set()
    await asyncio.wait_for(leaving, 60)
    await first.holds(0)
    await second.holds(2)


@both_protocols
@pytest.mark.parametrize("outage", ["cut", "freeze"])
async def test_a_member_that_is_cut_off_is_replaced_and_rejoins(
    bootstrap, proxy, grouped, names, protocol, outage
):
    member = Member(grouped, names, timeout=2)
    await member.holds(2)
    proxy.before(OFFSET_COMMIT, getattr(proxy, outage))
    assert not await member.place.confirm({0: 0})
    async with KafkaLog(Connection(bootstrap, {"group.protocol": protocol}), names) as log:
        rival = Member(log, names, timeout=2)
        await rival.holds(2)
        assert not await member.place.confirm({0: 0})
        proxy.heal()
        await rival.holds(1)
        await until(lambda: member.held == {0, 1} - rival.held)
        assert await member.place.confirm(dict.fromkeys(member.held, 0))
        assert not await member.place.confirm(dict.fromkeys(rival.held, 0))


@classic
@pytest.mark.parametrize("outage", ["cut", "freeze"])
async def test_a_member_that_is_cut_off_loses_its_partitions(proxy, grouped, names, outage):
    member = Member(grouped, names, timeout=2)
    await member.holds(2)
    proxy.before(OFFSET_COMMIT, getattr(proxy, outage))
    assert not await member.place.confirm({0: 0})
    await member.holds(0)
    proxy.heal()
    await member.holds(2)
    assert await member.place.confirm({0: 0})


@classic
async def test_a_refused_session_timeout_falls_back(caplog, grouped, names):
    member = Member(grouped, names, timeout=0.5)
    await member.holds(2)
    (warning,) = caplog.messages
    assert "after 6s" in warning


@classic
async def test_a_refusal_that_cannot_heal_is_reported(proxy, grouped, names):
    # After the length, correlation id and throttle time of a JoinGroup reply, version 5.
    refusal = struct.pack(">h", KafkaError.GROUP_AUTHORIZATION_FAILED)
    proxy.edit_replies(JOIN_GROUP, lambda frame: frame[:12] + refusal + frame[14:])
    member = Member(grouped, names)
    await until(lambda: member.errors)
    assert "GROUP_AUTHORIZATION_FAILED" in str(member.errors[0])
    assert "ACL" in str(member.errors[0])
    await member.place.leave()


FROZEN = """
import asyncio, os, signal, sys
from drainline.kafka import Connection, KafkaLog
from drainline.wire.names import Names

class Listener:
    def assigned(self, partitions):
        self.ready.set()
    async def revoked(self, partitions):
        pass

async def main(address, names, protocol):
    async with KafkaLog(Connection(address, {"group.protocol": protocol}), names) as log:
        listener = Listener()
        listener.ready = asyncio.Event()
        place = log.join(names.worker_group, names.turns, 2, listener)
        await listener.ready.wait()
        print(await place.confirm({0: 0, 1: 0}), flush=True)
        os.kill(os.getpid(), signal.SIGSTOP)
        print(await place.confirm({0: 0, 1: 0}), flush=True)

asyncio.run(main(sys.argv[1], Names(sys.argv[2]), sys.argv[3]))
"""


@pytest.mark.parametrize(
    ("protocol", "group_is_empty"), [("classic", False), ("classic", True), ("consumer", False)]
)
async def test_a_thawed_member_is_not_confirmed(grouped, proxy, names, protocol, group_is_empty):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-c", FROZEN, proxy.address, names.pool, protocol, stdout=PIPE
    )
    try:
        assert await process.stdout.readline() == b"True\n"
        successor = Member(grouped, names)
        await successor.holds(2)
        if group_is_empty:  # Such a group accepts offsets from a consumer that claims no place.
            await successor.place.leave()
        process.send_signal(signal.SIGCONT)
        assert await process.stdout.readline() == b"False\n"
        assert await process.wait() == 0
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
