"""A pool on the in-memory cluster: real workers, a client, an operator and a small ledger."""

import asyncio
import itertools
from collections import defaultdict
from contextlib import AsyncExitStack, asynccontextmanager

from drainline import Client, Operator, Pool
from drainline.ops.pacer import pace
from drainline.ports import Outgoing
from drainline.protocol import fold
from drainline.protocol.control.commands import Command
from drainline.protocol.frontier import summarise
from drainline.protocol.homes import home
from drainline.protocol.identity import Identity
from drainline.protocol.state import PartitionState
from drainline.reading.clock import SystemClock
from drainline.reading.control import open_control
from drainline.reading.journal import Journal
from drainline.runtime.worker import serve
from drainline.testing.memory import MemoryCluster, MemoryLog, MemoryStore
from drainline.wire.events import encode_frontier
from drainline.wire.journal import decode_batch
from drainline.wire.names import Names


async def eventually(check, patience=30):
    """The first true result of an async function."""
    async with asyncio.timeout(patience):
        while not (found := await check()):
            await asyncio.sleep(0.005)
    return found


async def until_parked(client, count, patience=30):
    async def parked():
        rows = await client.turns(outcome="waiting")
        return len(rows) == count and rows

    return await eventually(parked, patience)


class Line(MemoryLog):
    """A connection that can be frozen, and that notes the topics read through it."""

    def __init__(self, cluster):
        super().__init__(cluster)
        self.up, self.followed = asyncio.Event(), []
        self.up.set()
        self.lag = {}
        """Seconds by which each topic's records are late."""

    async def hop(self):
        await asyncio.sleep(0)
        await self.up.wait()

    def reader(self):
        reader = super().reader()
        follow = reader.follow

        def noting(topic, partition, offset):
            self.followed.append((topic.partition(".")[2], offset))
            feed = follow(topic, partition, offset)
            fetch = feed.next

            async def late():
                fetched = await fetch()
                if topic in self.lag:
                    await asyncio.sleep(self.lag[topic])
                return fetched

            feed.next = late
            return feed

        reader.follow = noting
        return reader


class Worker:
    def __init__(self, site, name, process, version="default", pool=None):
        self._pool = pool or site.pool
        self.line, self._stop, self.ready = Line(site.cluster), asyncio.Event(), asyncio.Event()
        self.task = site.spawn(self._run(site, Identity(name, process, version)))

    async def stop(self):
        self._stop.set()
        await self.task

    async def _run(self, site, identity):
        async with open_control(self.line, site.names) as control:
            parts = self._pool, identity, self.line, control, MemoryStore(), site.clock
            times = {"lease_ms": site.lease_ms, "grace_ms": 1000}
            await serve(*parts, **times, stop=self._stop, on_ready=self.ready.set)


class Site:
    """A turn whose input is `{"gate": NAME}` runs until `gates[NAME]` is set."""

    def __init__(self, partitions):
        self.pool, self.names, self.clock = Pool("p"), Names("p"), SystemClock()
        self.pool.handler(self._handle)
        self.partitions, self.gates = partitions, defaultdict(asyncio.Event)
        self.cluster = MemoryCluster(self.clock.now)
        self.cluster.create_topics(self.names, partitions)
        self.log, self.line = MemoryLog(self.cluster), Line(self.cluster)
        self.client, self.operator = Client.on_log(self.log, "p"), Operator.on_log(self.line, "p")
        self.workers, self.tasks, self.lease_ms = [], [], 60_000

    def spawn(self, work):
        self.tasks.append(asyncio.create_task(work))
        return self.tasks[-1]

    def ledger(self, paced=True):
        """Cancel the task to kill it."""
        return self.spawn(self._run_ledger(paced))

    async def start(self, *names, version="default", pool=None):
        """Start workers, and wait until they have said hello."""
        started = [
            Worker(self, n, f"{n}-{len(self.workers) + i}", version, pool)
            for i, n in enumerate(names)
        ]
        self.workers += started
        for worker in started:
            await worker.ready.wait()
        return started

    async def owners(self, *names):
        """Each partition's owner, once these workers and no others own them all."""

        async def settled():
            owners = [each.owner for each in (await self.operator.status()).partitions]
            return set(owners) == set(names) and owners

        return await eventually(settled)

    def session_on(self, partition, prefix="s"):
        names = (f"{prefix}{number}" for number in itertools.count())
        return next(name for name in names if home(name, self.partitions) == partition)

    async def block(self, session, turn_id="slow"):
        """Begin a turn that runs until the gate of its id is set."""
        sent = await self.client.submit(session, {"gate": turn_id}, turn_id=turn_id)
        await self.until_turn(turn_id, "running")
        return sent

    async def until_turn(self, turn_id, status):
        async def found():
            rows = await self.client.turns(open=True)
            return any((row.turn_id, row.status) == (turn_id, status) for row in rows)

        await eventually(found)

    async def acknowledged(self):
        """Wait until every owner has acknowledged the present control version."""
        version = (await self.operator.status()).control_version

        async def done():
            return all(self.fold(p).policy.version >= version for p in range(self.partitions))

        await eventually(done)

    def fold(self, partition):
        state, journal = PartitionState(partition), self.cluster.topics[self.names.journal]
        for record in filter(None, journal[partition].slots[: journal[partition].extent().stable]):
            fold.apply_batch(state, record.offset, decode_batch(partition, record))
        return state

    async def _handle(self, turn):
        if turn.input == "fail":
            raise ValueError("no luck")
        if isinstance(turn.input, dict):
            await self.gates[turn.input["gate"]].wait()
        turn.state["count"] = turn.state.get("count", 0) + 1
        return turn.state["count"]

    async def _run_ledger(self, paced):
        async with open_control(self.log, self.names) as control, asyncio.TaskGroup() as group:
            if paced:
                group.create_task(pace(self.log, self.names, control, self.clock.now))
            for partition in itertools.count():
                while partition >= control.state.layout.width:
                    await control.changed(control.state.offset)
                group.create_task(self._publish(partition))

    async def _publish(self, partition):
        state = (await Journal(self.log, self.names, partition).catch_up()).state
        feed = self.log.reader().follow(self.names.journal, partition, state.journal_offset)
        while True:
            value = encode_frontier(summarise(state, self.clock.now()), "avro")
            await self.log.append(Outgoing(self.names.frontiers, partition, b"", value))
            fetch = await feed.next()
            for record in fetch.records:
                fold.apply_batch(state, record.offset, decode_batch(partition, record))
            state.journal_offset = fetch.end


@asynccontextmanager
async def open_site(partitions=2, level=2, **store):
    site = Site(partitions)
    async with open_control(site.log, site.names, initialised=False) as control:
        made = {"pool_id": "id", "partition_count": partitions, "format": "avro", "level": level}
        await control.send(Command("init", **made, **store))
        if control.vault:
            await control.vault.prepare()
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(site.client)
        await stack.enter_async_context(site.operator)
        try:
            yield site
        finally:
            for event in (*site.gates.values(), *(worker.line.up for worker in site.workers)):
                event.set()
            await asyncio.gather(*(w.stop() for w in site.workers if not w.task.done()))
            for task in site.tasks:
                task.cancel()
            await asyncio.gather(*site.tasks, return_exceptions=True)
