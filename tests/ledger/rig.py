"""A pool whose journal the test writes itself, and ledgers to read it."""

import asyncio
import itertools
import re
import subprocess
import sys
import uuid
from contextlib import asynccontextmanager
from pathlib import Path

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, AlterConfigOpType, ConfigEntry, ConfigResource

from drainline.ledger import run_ledger
from drainline.protocol import entries as e
from drainline.protocol.fold import apply_batch
from drainline.protocol.frontier import summarise
from drainline.protocol.policy import Policy
from drainline.protocol.state import PartitionState
from drainline.reading.frontiers import Frontiers
from drainline.reading.scan import open_reader, scan
from drainline.wire.events import decode_frontier
from drainline.wire.journal import decode_batch, decode_state, encode_batch, encode_state

PARTITIONS = 2
PATIENCE = 60


def claim(policy=None):
    return e.Claim(1, "worker-1", "process-1", "v1", None, policy or Policy())


def admit(offset, session=None):
    return e.Admit(offset, session or f"session-{offset}", f"turn-{offset}", 1, "{}")


def finish(offset):
    return e.Finish(offset, "completed", 2, 3)


async def until(condition):
    async with asyncio.timeout(PATIENCE):
        while not (result := condition()):
            await asyncio.sleep(0.02)
    return result


class LedgerProcess:
    def __init__(self, bootstrap, pool, data):
        self.data = data
        self._output = data.with_suffix(".log")
        launcher = Path(__file__).with_name("launcher.py")
        with self._output.open("w") as output:
            command = [sys.executable, launcher, bootstrap, pool, data]
            self.process = subprocess.Popen(command, stdout=output, stderr=subprocess.STDOUT)

    @property
    def output(self):
        return self._output.read_text()

    @property
    def partitions(self):
        """Its latest assignment."""
        lines = re.findall(r"Folding journal partitions: (.*)\n", self.output) or [""]
        return {int(number) for number in re.findall(r"\d+", lines[-1])}

    def kill(self):
        self.process.kill()
        self.process.wait()


class Rig:
    def __init__(self, connection, names, log, directory):
        self.connection, self.names, self.log = connection, names, log
        self.processes = []
        self._directory = directory
        self._sequence = itertools.count()
        self._producer = Producer(
            {
                "bootstrap.servers": connection.bootstrap,
                "transactional.id": uuid.uuid4().hex,
                "enable.sparse.connections": False,
            }
        )
        self._producer.init_transactions(PATIENCE)

    async def write(self, partition, *entries, abort=False):
        """Write one batch in a transaction, and return the offset that follows its marker."""
        batch = e.Batch("writer-1", next(self._sequence), 0, list(entries))
        return await asyncio.to_thread(self._transact, partition, encode_batch(batch), abort)

    def _transact(self, partition, value, abort):
        producer, offsets = self._producer, []
        producer.begin_transaction()
        producer.produce(
            self.names.journal,
            value,
            partition=partition,
            on_delivery=lambda _, message: offsets.append(message.offset()),
        )
        producer.flush(PATIENCE)
        (producer.abort_transaction if abort else producer.commit_transaction)(PATIENCE)
        return offsets[0] + 2

    def trim(self, topic, partition, offset):
        admin = AdminClient({"bootstrap.servers": self.connection.bootstrap})
        for future in admin.delete_records([TopicPartition(topic, partition, offset)]).values():
            future.result(PATIENCE)

    def configure(self, topic, name, value):
        admin = AdminClient({"bootstrap.servers": self.connection.bootstrap})
        entry = ConfigEntry(name, value, incremental_operation=AlterConfigOpType.SET)
        resource = ConfigResource("topic", topic, incremental_configs=[entry])
        admin.incremental_alter_configs([resource])[resource].result(PATIENCE)

    def spawn(self, name):
        process = LedgerProcess(self.connection.bootstrap, self.names.pool, self._directory / name)
        self.processes.append(process)
        return process

    def run(self, data=None, stop=None):
        return run_ledger(self.names.pool, self.connection, data=data, stop=stop or asyncio.Event())

    @asynccontextmanager
    async def running(self, data=None):
        """A ledger in this process. If it fails, so does the body."""
        stop = asyncio.Event()
        async with asyncio.TaskGroup() as group:
            group.create_task(self.run(data, stop))
            yield
            stop.set()

    async def frontier(self, partition, journal_offset=0, published_after=0):
        async with asyncio.timeout(PATIENCE), open_reader(self.log) as reader:
            frontiers = Frontiers(self.log, reader, self.names, PARTITIONS)
            while True:
                found = (await frontiers.read()).get(partition)
                reached = found and found.journal_offset >= journal_offset
                if reached and found.published_at > published_after:
                    return found
                await asyncio.sleep(0.02)

    async def records(self, topic, partition):
        extent = (await self.log.extents(topic, [partition]))[partition]
        async with open_reader(self.log) as reader:
            fetches = scan(reader, topic, partition, extent.start, extent.stable)
            return [record async for fetch in fetches for record in fetch.records]

    async def stored(self, partition, journal_offset):
        """Wait until the table's changelog has this much of the journal."""
        async with asyncio.timeout(PATIENCE):
            while True:
                for record in await self.records(self.names.changelog, partition):
                    if decode_state(record.value).journal_offset >= journal_offset:
                        return
                await asyncio.sleep(0.05)

    async def assert_never_wrong(self):
        """Every frontier and table value so far is the fold of the prefix that it names."""
        for partition in range(PARTITIONS):
            published = await self.records(self.names.frontiers, partition)
            stored = await self.records(self.names.changelog, partition)
            journal = await self.records(self.names.journal, partition)
            assert published and stored
            for record in published:
                frontier = decode_frontier(record.value)
                state = _fold(partition, journal, frontier.journal_offset)
                assert frontier == summarise(state, frontier.published_at)
                assert record.key == str(partition).encode()
            for record in stored:
                state = _fold(partition, journal, decode_state(record.value).journal_offset)
                assert record.value == encode_state(state)


def _fold(partition, journal, end):
    state = PartitionState(partition)
    for record in journal:
        if record.offset < end:
            apply_batch(state, record.offset, decode_batch(partition, record))
    state.journal_offset = end
    return state
