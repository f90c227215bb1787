"""Streams against the real runtime."""

import asyncio
from collections import Counter

import pytest

from drainline import ChunksDeleted, InvalidInput, Pool, SyncClient, Transcript
from drainline.client import Client, chunkfeeds
from drainline.errors import ClientClosed
from drainline.ports import Outgoing
from drainline.testing import KafkaPool, MemoryPool
from drainline.testing.memory.log import MemoryReader

TEXT = "Hi. one two. Sure? three. Bye."


@pytest.fixture
def pool(pool_name):
    talker, runs = Pool(pool_name), Counter()

    async def say(turn, *words):
        runs[turn.session, words] += 1
        for word in words:
            turn.stream(word)
            await asyncio.sleep(0)
        if runs[turn.session, words] == 1 and turn.input in words:
            if turn.metadata:
                raise ValueError("no")
            await asyncio.Future()

    @talker.handler
    async def talk(turn):
        if isinstance(turn.input, int):
            for n in range(turn.input):
                await turn.step("count", say, turn, f"{turn.session}.{n} ")
            return
        turn.stream("Hi. ")
        await turn.step("first", say, turn, "one ", "two. ")
        turn.stream("Sure? ")
        await turn.wait_for("ok")
        await turn.step("second", say, turn, "three. ")
        turn.stream("Bye.")

    return talker


@pytest.fixture(params=["avro"])
async def memory(pool, request):
    async with MemoryPool(pool, partitions=1, format=request.param) as opened:
        yield opened


@pytest.fixture
def follows(monkeypatch):
    """Where feeds of the chunks topic began, and on which connection."""
    begun, follow = [], MemoryReader.follow

    def watched(self, topic, partition, offset):
        if topic.endswith(".chunks"):
            begun.append((self, offset))
        return follow(self, topic, partition, offset)

    monkeypatch.setattr(MemoryReader, "follow", watched)
    return begun


async def read(handle, after=None):
    async with asyncio.timeout(60):
        return [chunk async for chunk in handle.stream(after)]


def counted(session, count):
    return "".join(f"{session}.{n} " for n in range(count))


def write_chunk(memory, value, timestamp=0):
    return memory.log.cluster.produce(
        Outgoing(f"{memory.pool.name}.chunks", 0, b"s", value, timestamp)
    )


@pytest.mark.parametrize("memory", ["avro", "json"], indirect=True)
@pytest.mark.parametrize("stuck", ["two. ", "three. "])
async def test_a_stream_across_a_crash_and_from_every_cursor(memory, stuck):
    sent, chunks, crashed = await memory.client.submit("s", stuck), [], False
    async with asyncio.timeout(60):
        async for chunk in sent.stream():
            chunks.append(chunk)
            if chunk.data == stuck and not crashed:
                crashed = True
                await memory.crash()
            elif chunk.data == "Sure? ":
                await sent.waiting()
                await memory.advance("1m")
                await sent.signal("ok")
    assert Transcript(chunks).text == TEXT
    assert [c.step for c in chunks if c.reset] == ["first#1" if stuck == "two. " else "second#1"]
    async with Client.on_log(memory.log, memory.pool) as other:
        found = other.turn("s", sent.id)
        assert await read(found) == chunks
        for place, chunk in enumerate(chunks):
            assert await read(found, chunk.cursor) == chunks[place + 1 :]


async def test_a_duplicate_streams_its_original_while_that_runs(memory):
    sent = await memory.client.submit("s", "", turn_id="t")
    await sent.waiting()
    again = await memory.client.submit("s", "", turn_id="t")
    transcript = Transcript()
    async with asyncio.timeout(60):
        async for chunk in again.stream():
            transcript.add(chunk)
            if chunk.data == "Sure? ":
                await again.signal("ok")
    assert transcript.text == TEXT


async def test_a_retry_keeps_the_text_of_its_finished_steps(memory):
    client = memory.client
    sent = await client.submit("s", "three. ", turn_id="t", metadata={"fail": True})
    await sent.signal("ok")
    failed = await read(sent)
    assert Transcript(failed).text == "Hi. one two. Sure? "
    await memory.advance("10m")
    retry = b'{"kind": "retry", "turn_id": "t"}'
    await memory.log.append(Outgoing(f"{memory.pool.name}.turns", 0, b"s", retry))
    rest = await read(client.turn("s", "t"), failed[-1].cursor)
    assert Transcript(failed + rest).text == TEXT
    assert await read(await client.submit("s", "", turn_id="t")) == failed + rest
    assert await read(sent) == failed


async def test_turns_that_stream_nothing_end_their_streams(memory):
    await memory.client.submit("s", "")
    assert await read(await memory.client.submit("s", 1, if_busy="reject")) == []
    assert await read(await memory.client.submit("other", 0)) == []


async def test_bad_cursors(memory):
    sent, other = [await memory.client.submit("s", 2) for _ in range(2)]
    first, last = await read(sent)
    for bad in ("", "x", 7, first.cursor.replace("-1-", "-2-"), (await read(other))[0].cursor):
        with pytest.raises(InvalidInput, match="is not a cursor of turn"):
            sent.stream(bad)
    memory.log.cluster.delete_records(f"{memory.pool.name}.chunks", 0, 1)
    async with Client.on_log(memory.log, memory.pool) as late:
        with pytest.raises(ChunksDeleted, match="without a cursor"):
            await read(late.turn("s", sent.id), first.cursor)
        assert [chunk.data for chunk in await read(late.turn("s", sent.id))] == [last.data]


async def test_only_what_is_needed_is_read(memory, follows, caplog):
    for _ in range(10):
        write_chunk(memory, b"old", timestamp=1)
    write_chunk(memory, b"foreign", timestamp=1 << 50)
    sent = await memory.client.submit("s", 2)
    await sent.result()
    assert follows == []
    assert Transcript(await read(sent)).text == counted("s", 2)
    assert min(offset for _, offset in follows) == 10
    assert caplog.text.count("Skipped offset") == 1
    follows.clear()
    assert Transcript(await read(await memory.client.submit("s", 3))).text == counted("s", 3)
    assert follows == []


async def test_many_streams_share_connections_and_a_slow_one_catches_up(
    memory, follows, monkeypatch
):
    for name, value in {"WINDOW": 2000, "PORTION": 500, "STRIDE": 70}.items():
        monkeypatch.setattr(chunkfeeds, name, value)
    await read(
        await memory.client.submit("slow", 1)
    )  # The next stream need not ask where to begin.
    slow = (await memory.client.submit("slow", 40)).stream()
    first = await anext(slow)
    sent = await asyncio.gather(*(memory.client.submit(f"s{n}", 4) for n in range(200)))
    texts = [Transcript(chunks).text for chunks in await asyncio.gather(*map(read, sent))]
    assert texts == [counted(f"s{n}", 4) for n in range(200)]
    await memory.client.ask("last", 20)
    before = len(follows)
    assert Transcript([first, *[chunk async for chunk in slow]]).text == counted("slow", 40)
    assert follows[before:], "What the slow reader had not pulled is read again, not queued for it."
    late = await asyncio.gather(*(read(memory.client.turn(t.session, t.id)) for t in sent))
    assert [Transcript(chunks).text for chunks in late] == texts
    assert len({reader for reader, _ in follows}) == 2


async def test_an_unused_feed_stops_and_starts_again(memory, follows, monkeypatch):
    monkeypatch.setattr(chunkfeeds, "LINGER", 0.01)
    chunks = (await memory.client.submit("s", "", turn_id="t")).stream()
    first = await anext(chunks)
    live = follows[0][0]._feeds[f"{memory.pool.name}.chunks", 0]
    async with asyncio.timeout(60):
        while not live.closed:
            await asyncio.sleep(0.01)
    await memory.client.turn("s", "t").signal("ok")
    assert Transcript([first, *[chunk async for chunk in chunks]]).text == TEXT


async def test_closing_the_client_ends_a_stream(memory):
    sent = await memory.client.submit("s", "")
    with pytest.raises(ClientClosed):
        async with asyncio.timeout(60):
            async for chunk in sent.stream():
                if chunk.data == "Sure? ":
                    closing = asyncio.create_task(memory.client.close())
    await closing


async def test_on_kafka_with_both_clients(pool, bootstrap):
    def converse():
        with SyncClient(pool, bootstrap=bootstrap) as client:
            sent, chunks = client.submit("s", ""), []
            for chunk in sent.stream():
                chunks.append(chunk)
                if chunk.data == "Sure? ":
                    assert client.ask("s", 0, if_busy="reject").outcome == "rejected"
                    wait = client.turn("s", sent.id).waiting()
                    assert sent.signal("ok", wait_id=wait.wait_id, timeout=60).status == "delivered"
            assert not sent.cancel(timeout=60)
            assert next(sent.stream(chunks[0].cursor)) == chunks[1]
            return sent.id, chunks

    async with KafkaPool(pool, bootstrap=bootstrap) as kafka:
        turn_id, chunks = await asyncio.to_thread(converse)
        assert Transcript(chunks).text == TEXT
        assert await read(kafka.client.turn("s", turn_id), chunks[2].cursor) == chunks[3:]
        sent = await asyncio.gather(*(kafka.client.submit(f"s{n}", 5) for n in range(200)))
        texts = [Transcript(chunks).text for chunks in await asyncio.gather(*map(read, sent))]
        assert texts == [counted(f"s{n}", 5) for n in range(200)]
