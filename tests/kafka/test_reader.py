import asyncio
import re
import struct
import time

import pytest
from confluent_kafka import KafkaError, TopicPartition
from confluent_kafka.admin import AdminClient

from drainline.errors import ClusterError
from drainline.kafka import Connection, KafkaLog
from drainline.kafka import reader as reading
from drainline.kafka.link import Link
from drainline.ports import Extent, Fetch, Outgoing, OutOfRange, Record
from tests.kafka.common import open_transaction, read_to, records, until
from tests.support.proxy import FETCH, METADATA, OFFSET_FOR_LEADER_EPOCH, Proxy


async def fill(log, topic, *values, partition=0):
    await asyncio.gather(*map(log.append, records(topic, *values, partition=partition)))


def delete_below(bootstrap, topic, offset):
    admin = AdminClient({"bootstrap.servers": bootstrap})
    for future in admin.delete_records([TopicPartition(topic, 0, offset)]).values():
        future.result()


def refusing(code):
    """Edit a fetch reply for partition 1, which holds three records."""
    # A partition's part begins with its number, an error code and its high watermark.
    return lambda frame: frame.replace(*(struct.pack(">ihq", 1, c, 3) for c in (0, code)))


async def test_a_record_arrives_whole(log, topic):
    feed = log.reader().follow(topic, 1, 0)
    headers = [("a", b"1"), ("a", None)]
    await log.append(Outgoing(topic, 1, b"key", None, 1234, headers))
    assert await feed.next() == Fetch([Record(0, b"key", None, 1234, headers)], 1)


async def test_the_end_passes_markers_and_aborted_records(bootstrap, log, names, topic):
    feed = log.reader().follow(topic, 0, 0)
    producer = open_transaction(bootstrap, names.writer("a", 1), topic, b"kept")
    producer.commit_transaction(30)
    assert [record.value for record in await read_to(feed, 2)] == [b"kept"]
    open_transaction(bootstrap, names.writer("b", 1), topic, b"aborted", b"aborted")
    await log.fence(names.writer("b", 1))
    assert await read_to(feed, 5) == []


async def test_the_end_stops_at_an_open_transaction(bootstrap, log, names, topic):
    await fill(log, topic, b"before")
    producer = open_transaction(bootstrap, names.writer("a", 1), topic, b"open")
    await fill(log, topic, b"after")
    feed = log.reader().follow(topic, 0, 0)
    assert (await feed.next()).end == 1
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(feed.next(), 0.5)
    producer.commit_transaction(30)
    assert [record.value for record in await read_to(feed, 4)] == [b"open", b"after"]


@pytest.mark.parametrize(("offset", "cause"), [(1, "deleted"), (9, "recreated")])
async def test_an_offset_that_is_not_there(bootstrap, log, topic, offset, cause):
    await fill(log, topic, b"0", b"1", b"2", b"3")
    delete_below(bootstrap, topic, 3)
    reader = log.reader()
    feed = reader.follow(topic, 0, offset)
    for _ in range(2):
        with pytest.raises(OutOfRange, match=cause) as raised:
            await feed.next()
        assert (raised.value.offset, raised.value.extent) == (offset, Extent(3, 4, 4))
    feed.close()
    assert [record.value for record in await read_to(reader.follow(topic, 0, 3), 4)] == [b"3"]


async def test_a_false_out_of_range_is_not_believed(log, proxy, proxied, topic):
    await fill(log, topic, b"a", b"b", b"c", partition=1)
    edited = []

    def deny(frame):
        proxy.edit_replies(FETCH, None)
        denied = refusing(KafkaError.OFFSET_OUT_OF_RANGE)(frame)
        edited.append(denied != frame)
        return denied

    proxy.edit_replies(FETCH, deny)
    found = await read_to(proxied.reader().follow(topic, 1, 1), 3)
    assert ([record.value for record in found], edited) == ([b"b", b"c"], [True])


async def test_following_again_yields_nothing_stale(log, topic):
    await fill(log, topic, *(b"%d" % number for number in range(3000)))
    reader = log.reader()
    for offset in (2000, 0, 2999, 5, 1500, 1499, 2500, 1):
        reader.follow(topic, 0, 700).close()
        feed = reader.follow(topic, 0, offset)
        fetch = await feed.next()
        assert [record.offset for record in fetch.records] == list(range(offset, fetch.end))
        feed.close()


async def test_a_feed_that_nobody_pulls_is_bounded_and_stalls_no_other(monkeypatch, log, topic):
    monkeypatch.setattr(reading, "BUFFER", 100_000)
    await fill(log, topic, *[bytes(1000)] * 4000)
    reader = log.reader()
    idle, busy = reader.follow(topic, 0, 0), reader.follow(topic, 1, 0)
    await until(lambda: idle.end >= 80)
    for offset in range(3):
        await fill(log, topic, b"busy", partition=1)
        assert (await busy.next()).end == offset + 1
    first = await idle.next()
    assert first.end < 1000
    found = [*first.records, *await read_to(idle, 4000)]
    assert [record.offset for record in found] == list(range(4000))


async def test_a_long_buffer_is_handed_out_in_pieces_that_end_where_the_next_begins(log, topic):
    await fill(log, topic, *[b"x"] * 1200)
    feed = log.reader().follow(topic, 0, 0)
    await until(lambda: feed.end == 1200)
    fetches = [await feed.next() for _ in range(3)]
    assert [(len(records), end) for records, end in fetches] == [
        (500, 500),
        (500, 1000),
        (200, 1200),
    ]


async def test_cancelling_loses_nothing(log, topic):
    feed = log.reader().follow(topic, 0, 0)
    found = []
    for offset in range(30):
        await fill(log, topic, b"x")
        task = asyncio.create_task(feed.next())
        await asyncio.sleep(offset / 10_000)
        if not task.cancel():
            found += task.result().records
    await fill(log, topic, b"last")
    found += await read_to(feed, 31)
    assert [record.offset for record in found] == list(range(31))


async def test_a_feed_waits_through_an_outage(log, proxy, proxied, topic):
    feed = proxied.reader().follow(topic, 0, 0)
    await fill(log, topic, b"before")
    await read_to(feed, 1)
    proxy.cut()
    await fill(log, topic, b"during")
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(feed.next(), 1)
    proxy.heal()
    assert [record.value for record in await read_to(feed, 2)] == [b"during"]


async def test_feeds_find_brokers_at_new_addresses(bootstrap, log, names, proxy, topic, caplog):
    caplog.set_level("DEBUG", "drainline.kafka")
    with Proxy(bootstrap) as moved:
        moved.cut()
        connection = Connection.resolve(f"{proxy.address},{moved.address}", {"debug": "broker"})
        async with KafkaLog(connection, names) as far:
            reader = far.reader()
            feeds = [reader.follow(topic, partition, 0) for partition in (0, 1)]
            await fill(log, topic, b"before")
            await read_to(feeds[0], 1)
            proxy.cut()
            await until(lambda: len(set(re.findall(r"#consumer-\d+", caplog.text))) >= 3)
            moved.heal()
            for partition in (0, 1):
                await fill(log, topic, b"after", partition=partition)
            for feed, end in zip(feeds, (2, 1), strict=True):
                assert [record.value for record in await read_to(feed, end)] == [b"after"]
    assert moved.requests[OFFSET_FOR_LEADER_EPOCH], "Nobody asked whether the log was truncated."
    # librdkafka's own way to find them can deadlock a consumer.
    said = [line for line in caplog.messages if "#consumer-" in line]
    assert said
    assert not [line for line in said if "REBOOTSTRAP" in line]


def test_records_fetched_before_an_outage_do_not_hide_it():
    link = Link("localhost:9092")
    link.note(KafkaError(KafkaError._ALL_BROKERS_DOWN))
    link.answered()
    assert link.first_down <= time.monotonic()


async def test_a_missing_topic_or_partition_is_an_error(log, names, topic):
    reader = log.reader()
    feeds = reader.follow(names.journal, 0, 0), reader.follow(topic, 7, 0)
    errors = await asyncio.gather(*(read_to(feed, 1) for feed in feeds), return_exceptions=True)
    assert [type(error) for error in errors] == [ClusterError] * 2
    assert all("drainline init" in str(error) for error in errors)
    assert await log.topic(names.journal) is None


async def test_a_feed_that_may_not_read_says_so(log, proxy, proxied, topic):
    await fill(log, topic, b"a", b"b", b"c", partition=1)
    proxy.edit_replies(FETCH, refusing(KafkaError.TOPIC_AUTHORIZATION_FAILED))
    with pytest.raises(ClusterError, match=r"TOPIC_AUTHORIZATION_FAILED.*ACLs"):
        await read_to(proxied.reader().follow(topic, 1, 0), 3)


async def test_a_feed_that_may_not_describe_says_so(proxy, proxied, topic):
    # A topic's part of a metadata reply begins with an error code and its name.
    name = bytes([len(topic) + 1]) + topic.encode()
    refusal = struct.pack(">h", KafkaError.TOPIC_AUTHORIZATION_FAILED)
    proxy.edit_replies(METADATA, lambda frame: frame.replace(bytes(2) + name, refusal + name))
    with pytest.raises(ClusterError, match=r"TOPIC_AUTHORIZATION_FAILED.*ACLs"):
        await read_to(proxied.reader().follow(topic, 0, 0), 1)


async def test_closing_wakes_whoever_waits(log, topic):
    reader = log.reader()
    feeds = [reader.follow(topic, partition, 0) for partition in (0, 1)]
    waits = [asyncio.create_task(feed.next()) for feed in feeds]
    await asyncio.sleep(0)
    feeds[0].close()
    with pytest.raises(ClusterError, match="closed"):
        await waits[0]
    await reader.close()
    with pytest.raises(ClusterError, match="closed"):
        await waits[1]
