import asyncio

from confluent_kafka import Producer
from confluent_kafka.admin import AdminClient

from drainline.ports import Outgoing
from drainline.reading.scan import open_reader, scan

MAX_RECORD = 8 << 20


def records(topic, *values, partition=0):
    return [Outgoing(topic, partition, None, value) for value in values]


async def until(condition):
    async with asyncio.timeout(60):
        while not condition():
            await asyncio.sleep(0.01)


async def delete_topic(bootstrap, log, topic):
    """Return when `log` too finds it gone."""
    admin = AdminClient({"bootstrap.servers": bootstrap})
    await asyncio.to_thread(admin.delete_topics([topic])[topic].result)
    async with asyncio.timeout(60):
        while await log.topic(topic):
            await asyncio.sleep(0.02)


async def read_to(feed, end):
    """Every record below `end`, checking on the way that each fetch is progress."""
    found, reached = [], -1
    async with asyncio.timeout(60):
        while reached < end:
            fetch = await feed.next()
            assert fetch.end > reached
            assert all(reached <= record.offset < fetch.end for record in fetch.records)
            found += fetch.records
            reached = fetch.end
    return found


async def committed(log, topic, partition=0):
    """Each committed value, by offset."""
    end = (await log.extents(topic, [partition]))[partition].end
    async with open_reader(log) as reader:
        return {
            record.offset: record.value
            async for fetch in scan(reader, topic, partition, 0, end)
            for record in fetch.records
        }


def open_transaction(bootstrap, writer_id, topic, *values):
    """A plain producer that has written these, and has not committed."""
    producer = Producer({"bootstrap.servers": bootstrap, "transactional.id": writer_id})
    producer.list_topics(topic, 30)
    producer.init_transactions(30)
    producer.begin_transaction()
    for value in values:
        producer.produce(topic, value, partition=0)
    assert producer.flush(30) == 0
    return producer
