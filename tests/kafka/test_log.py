import asyncio
import itertools
import logging
import struct
import subprocess
import sys
import threading
import time
from concurrent.futures import Future
from unittest.mock import ANY, AsyncMock

import pytest
from confluent_kafka import KafkaError, KafkaException

from drainline.errors import ClusterError
from drainline.kafka import Connection, KafkaLog, admin, settings
from drainline.ports import Extent, Outgoing, TopicInfo, Unavailable, WriterEnded
from tests.kafka.common import MAX_RECORD, committed, delete_topic, read_to, records, until
from tests.support.proxy import LIST_OFFSETS, METADATA, PRODUCE, dead_address


async def test_a_topic_is_described_and_never_created(log, names, topic):
    assert await log.topic(topic) == TopicInfo(2, MAX_RECORD, id=ANY)
    assert [await log.topic(names.journal) for _ in range(2)] == [None, None]


async def test_a_topic_that_is_deleted_while_it_is_described_is_missing(
    bootstrap, log, names, topic, monkeypatch
):
    configs = log.admin().configs
    await log.admin().create(names.journal, admin.Layout(1, 1), {})

    async def too_late(topics):
        monkeypatch.undo()
        await delete_topic(bootstrap, log, topic)
        return await configs(topics)

    monkeypatch.setattr(log.admin(), "configs", too_late)
    assert await log.topic(topic) is None
    assert list(await configs([topic, names.journal])) == [names.journal]


async def test_a_new_topic_is_awaited_for_longer_than_a_missing_one(log, names, monkeypatch):
    describe, asked = admin._describe, itertools.count(1)

    def lagging(topics, client):
        if next(asked) % 5 == 0:
            return describe(topics, client)
        unheard_of = Future()
        unheard_of.set_exception(KafkaException(KafkaError(KafkaError.UNKNOWN_TOPIC_OR_PART)))
        return dict.fromkeys(topics, unheard_of)

    monkeypatch.setattr(admin, "_describe", lagging)
    monkeypatch.setattr(admin, "_PROPAGATION", 0)
    with pytest.raises(ClusterError, match="UNKNOWN_TOPIC_OR_PART"):
        await log.extents(names.turns, [0])
    assert await log.admin().create(names.turns, admin.Layout(1, 1), {})
    assert await log.extents(names.turns, [0]) == {0: Extent(0, 0, 0)}


@pytest.fixture
def three_brokers(monkeypatch):
    monkeypatch.setattr(admin.Admin, "brokers", AsyncMock(return_value=3))


@pytest.mark.parametrize("stall", [0, 1.5])
@pytest.mark.parametrize("question", ["topic", "extents"])
async def test_one_of_three_brokers_may_not_have_heard_of_a_topic(
    monkeypatch, three_brokers, proxy, proxied, topic, question, stall
):
    name, stale = bytes([len(topic) + 1]) + topic.encode(), [stall, 0]
    unknown = struct.pack(">h", KafkaError.UNKNOWN_TOPIC_OR_PART)

    def deny(frame):
        if not stale or name not in frame:
            return frame
        time.sleep(stale.pop(0))
        return frame.replace(bytes(2) + name, unknown + name)

    monkeypatch.setattr(admin, "_PROPAGATION", 1)
    proxy.edit_replies(METADATA, deny)
    if question == "topic":
        assert await proxied.topic(topic) == TopicInfo(2, MAX_RECORD, id=ANY)
    else:
        assert await proxied.extents(topic, [0]) == {0: Extent(0, 0, 0)}
    assert not stale


async def test_a_topic_that_three_brokers_keep_denying_is_missing(three_brokers, log, names, topic):
    assert list(await log.admin().layouts([names.journal, topic])) == [topic]


async def test_extents_ask_about_all_partitions_together(proxy, proxied, topic):
    await proxied.append(*records(topic, b"a", partition=1))
    assert await proxied.extents(topic, [0, 1]) == {0: Extent(0, 0, 0), 1: Extent(0, 1, 1)}
    assert proxy.requests[LIST_OFFSETS] == 3


async def test_offsets_by_time(log, topic):
    for timestamp in (1000, 2000, 3000):
        await log.append(Outgoing(topic, 0, None, b"", timestamp))
    found = [await log.offset_at(topic, 0, at) for at in (-1, 0, 1001, 3000, 3001)]
    assert found == [0, 0, 1, 2, None]


@pytest.mark.parametrize("queue", [50, 100_000])
async def test_appends_land_once_and_in_order(log, proxy, names, topic, queue):
    connection = Connection.resolve(proxy.address, {"queue.buffering.max.messages": queue})
    values = [b"%d" % number for number in range(3000)]
    fault = proxy.lose_reply(PRODUCE)
    async with KafkaLog(connection, names) as proxied:
        offsets = await asyncio.gather(*map(proxied.append, records(topic, *values)))
    assert fault.struck.is_set()
    assert offsets == list(range(3000))
    assert await committed(log, topic) == dict(enumerate(values))


async def test_large_records_pass_and_an_oversized_one_fails_alone(log, topic):
    large = bytes(MAX_RECORD - 100)
    sent = records(topic, large, large, bytes(2 * MAX_RECORD), large, b"small")
    outcomes = await asyncio.gather(*map(log.append, sent), return_exceptions=True)
    assert "MSG_SIZE_TOO_LARGE" in str(outcomes.pop(2))
    assert outcomes == [0, 1, 2, 3]
    assert await committed(log, topic) == dict(enumerate([large, large, large, b"small"]))


async def test_appending_to_a_missing_topic(log, names):
    with pytest.raises(ClusterError, match=f"{names.journal}.*drainline init") as raised:
        await log.append(*records(names.journal, b"a"))
    assert not isinstance(raised.value, Unavailable)


def every_call(log, names):
    return [
        log.topic(names.turns),
        log.extents(names.turns, [0]),
        log.offset_at(names.turns, 0, 0),
        log.append(*records(names.turns, b"a")),
        log.writer(names.writer("a", 1), [names.turns], MAX_RECORD),
        log.fence(names.writer("b", 1)),
    ]


@pytest.mark.parametrize("silent", [False, True])
async def test_an_unreachable_broker_is_one_line(short_patience, capfd, caplog, names, silent):
    with dead_address(silent=silent) as address:
        async with KafkaLog(Connection.resolve(address), names) as log:
            errors = await asyncio.gather(*every_call(log, names), return_exceptions=True)
    for error in errors:
        assert isinstance(error, Unavailable), error
        assert address in str(error) and "\n" not in str(error)
    assert capfd.readouterr().err == ""
    assert not [record for record in caplog.records if record.levelno > logging.DEBUG]


async def test_calls_work_again_after_an_outage(monkeypatch, proxy, proxied, names, topic):
    await proxied.topic(topic)
    proxy.cut()
    with monkeypatch.context() as patch:
        patch.setattr(settings, "PATIENCE", 2.0)
        errors = await asyncio.gather(*every_call(proxied, names), return_exceptions=True)
    assert [type(error) for error in errors] == [Unavailable] * 6, errors
    proxy.heal()
    assert await proxied.extents(topic, [0]) == {0: Extent(0, 0, 0)}
    await proxied.writer(names.writer("a", 2), [topic], MAX_RECORD)
    assert await proxied.append(*records(topic, b"after")) == 0


@pytest.mark.parametrize("outage", ["cut", "freeze"])
async def test_closing_in_an_outage_fails_what_waits(proxy, proxied, names, topic, outage):
    before = set(threading.enumerate())
    writer = await proxied.writer(names.writer("c", 1), [topic], MAX_RECORD)
    feed = proxied.reader().follow(topic, 0, 0)
    await proxied.append(*records(topic, b"a"))
    await read_to(feed, 1)
    getattr(proxy, outage)()
    calls = [writer.commit(records(topic, b"b")), feed.next(), *every_call(proxied, names)]
    waiting = asyncio.gather(*calls, return_exceptions=True)
    await asyncio.sleep(0.3)
    await proxied.close()
    errors = await waiting
    assert all("closed" in str(error) for error in errors), errors
    assert isinstance(errors[0], WriterEnded)
    with pytest.raises(ClusterError, match="closed"):
        await proxied.topic(topic)
    await until(lambda: not any("drainline" in t.name for t in set(threading.enumerate()) - before))


async def test_properties_for_one_kind_of_client_disturb_no_other(
    bootstrap, capfd, caplog, names, topic
):
    caplog.set_level(logging.DEBUG, "drainline.kafka")
    properties = {"linger.ms": 1, "fetch.min.bytes": 1, "group.protocol": "consumer"}
    async with KafkaLog(Connection.resolve(bootstrap, properties), names) as log:
        await asyncio.gather(*every_call(log, names))
        assert await committed(log, topic) == {0: b"a"}
    assert {(r.name, r.levelno) for r in caplog.records} == {("drainline.kafka", logging.DEBUG)}
    assert capfd.readouterr().err == ""


async def test_a_configuration_that_no_client_can_use(bootstrap, names, tmp_path):
    properties = {"security.protocol": "ssl", "ssl.ca.location": tmp_path / "gone.pem"}
    async with KafkaLog(Connection.resolve(bootstrap, properties), names) as log:
        errors = await asyncio.gather(*every_call(log, names), return_exceptions=True)
    assert all(type(e) is ClusterError and "ssl.ca.location" in str(e) for e in errors), errors


async def test_a_refused_login_is_not_an_outage(bootstrap, names):
    login = {
        "security.protocol": "sasl_plaintext",
        "sasl.mechanism": "PLAIN",
        "sasl.username": "me",
        "sasl.password": "hunter2",
    }
    async with KafkaLog(Connection.resolve(bootstrap, login), names) as log:
        calls = log.topic(names.turns), log.reader().follow(names.turns, 0, 0).next()
        for error in await asyncio.gather(*calls, return_exceptions=True):
            assert type(error) is ClusterError
            assert "Could not log in" in str(error) and "hunter2" not in str(error)


FORGETFUL = """
import asyncio, sys
from drainline.kafka import Connection, KafkaLog
from drainline.ports import Outgoing
from drainline.wire.names import Names

async def main(address, names):
    log = KafkaLog(Connection.resolve(address), names)
    log.reader().follow(names.turns, 0, 0)
    log.join(names.worker_group, names.turns, 6, type("Deaf", (), {"assigned": slice})())
    calls = (
        log.topic(names.turns),
        log.append(Outgoing(names.turns, 0, None, b"")),
        log.writer(names.writer("a", 1), [names.turns], 1 << 20),
    )
    await asyncio.wait(list(map(asyncio.create_task, calls)), timeout=0.5)

asyncio.run(main(sys.argv[1], Names(sys.argv[2])))
"""


@pytest.mark.parametrize("reachable", [True, False])
async def test_a_process_that_closes_nothing_exits_cleanly(bootstrap, names, topic, reachable):
    with dead_address(silent=True) as dead:
        command = [sys.executable, "-c", FORGETFUL, bootstrap if reachable else dead, names.pool]
        done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, "")


async def test_a_lost_question_about_offsets_is_asked_again(proxied, proxy, topic):
    """Or a partition would seem to end before its start, and a reader to have caught up."""
    await proxied.append(Outgoing(topic, 0, None, b"one"))
    await proxied.extents(topic, [0])
    lost = proxy.hold(LIST_OFFSETS)
    assert await proxied.extents(topic, [0]) == {0: (0, 1, 1)}
    assert lost.struck.is_set()
    lost = proxy.hold(LIST_OFFSETS)
    assert await proxied.offset_at(topic, 0, 0) == 0
    assert lost.struck.is_set()


async def test_librdkafka_never_has_to_look_leaders_up_for_offsets(bootstrap, names, topic, caplog):
    """It would do so on two threads at once, and now and then crash the process."""
    caplog.set_level(logging.DEBUG, "drainline.kafka")
    caplog.clear()
    async with KafkaLog(Connection(bootstrap, {"debug": "metadata,admin"}), names) as log:
        assert await log.extents(topic, [1]) == {1: Extent(0, 0, 0)}
        await until(lambda: "LISTOFFSETS worker called" in caplog.text)
    assert "query partition leaders" not in caplog.text


async def test_one_brokers_silence_at_first_contact_is_not_a_wrong_address(
    short_patience, proxy, proxied
):
    """Metadata arrives, but it names a broker that has just died."""
    with dead_address() as dead:
        ports = [struct.pack(">i", int(each.rpartition(":")[2])) for each in (proxy.address, dead)]
        proxy.edit_replies(METADATA, lambda frame: frame.replace(*ports))
        await proxied.admin().require_contact()
        with pytest.raises(Unavailable):
            await proxied.admin().brokers()


async def test_an_address_where_nobody_listens_makes_no_contact(names):
    with dead_address() as address:
        async with KafkaLog(Connection.resolve(address), names) as log:
            with pytest.raises(Unavailable, match="does not answer"):
                await log.admin().require_contact()
