"""A pool on real Kafka with no worker, so that each test decides which events land, and when."""

import asyncio
import time
import uuid

import pytest
from confluent_kafka import TopicPartition
from confluent_kafka.admin import AdminClient

from drainline.client import Client
from drainline.kafka import Connection, KafkaLog
from drainline.ops.init import init_pool
from drainline.ports import Outgoing
from drainline.protocol.events import Completion
from drainline.reading.scan import open_reader, scan
from drainline.wire.events import encode_completion
from drainline.wire.names import Names


class Watched:
    """The log as the client sees it: counts connections, and can delay acknowledgments."""

    def __init__(self, log):
        self._log, self.readers = log, 0
        self.acknowledge = asyncio.Event()
        self.acknowledge.set()

    def __getattr__(self, name):
        return getattr(self._log, name)

    def reader(self):
        self.readers += 1
        return self._log.reader()

    async def append(self, record):
        offset = await self._log.append(record)
        await self.acknowledge.wait()
        return offset


class Stage:
    def __init__(self, bootstrap, log, names):
        self.bootstrap, self.log, self.names = bootstrap, log, names
        self.watched = Watched(log)
        self.now = int(time.time() * 1000)

    def client(self):
        return Client.on_log(self.watched, self.names.pool)

    async def finish(self, offset, turn_id, outcome="completed", *, session="s", **fields):
        """Write the event of the turn at this input offset."""
        event = Completion(
            uuid.uuid4().hex, session, turn_id, outcome, 0, offset, self.now, 1, "w", "v", **fields
        )
        value = encode_completion(event, "avro")
        await self.log.append(
            Outgoing(self.names.completions, 0, session.encode(), value, self.now)
        )
        return event

    async def repeat(self, offset, turn_id, original, **fields):
        fields |= {"duplicate_of": original, "original_at": self.now}
        return await self.finish(offset, turn_id, "duplicate", **fields)

    async def turns(self):
        end = (await self.log.extents(self.names.turns, [0]))[0].end
        async with open_reader(self.log) as reader:
            fetches = [fetch async for fetch in scan(reader, self.names.turns, 0, 0, end)]
        return [record for fetch in fetches for record in fetch.records]

    async def delete_completions(self, below):
        admin = AdminClient({"bootstrap.servers": self.bootstrap})
        [future] = admin.delete_records([TopicPartition(self.names.completions, 0, below)]).values()
        await asyncio.to_thread(future.result)


@pytest.fixture
async def stage(bootstrap, pool_name):
    connection, names = Connection.resolve(bootstrap, {}), Names(pool_name)
    await init_pool(connection, pool_name, partitions=1)
    async with KafkaLog(connection, names) as log:
        yield Stage(bootstrap, log, names)


@pytest.fixture
async def client(stage):
    async with stage.client() as opened:
        yield opened
