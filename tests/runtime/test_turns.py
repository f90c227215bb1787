"""What a handler can rely on, on the real runtime and the in-memory log."""

import asyncio
import sys
import time
from contextlib import asynccontextmanager

import pytest
from pydantic import BaseModel

from drainline import DrainlineError, InvalidInput, Pool, TurnFailed
from drainline.ports import Outgoing
from drainline.protocol import limits
from drainline.protocol.engine.engine import UNWIND_MS
from drainline.testing import MemoryPool


def pool_of(handler, **options):
    pool = Pool("p", **options)
    pool.handler(handler)
    return pool


async def count(turn):
    turn.state["n"] = turn.state.get("n", 0) + 1
    turn.history.append(turn.input)
    if turn.input == "boom":
        raise RuntimeError("no luck")
    return turn.state["n"]


@pytest.mark.parametrize("format", ["avro", "json"])
async def test_state_and_history_last_from_turn_to_turn(format):
    async with MemoryPool(pool_of(count), format=format) as mem:
        first = await mem.client.ask("s", "a", metadata={"user": 7})
        second = await mem.client.ask("s", {"b": ["é", None]})
        session = await mem.client.session("s")
    assert (first.output, first.metadata, first.attempt, second.output) == (1, {"user": 7}, 1, 2)
    assert (session.state, session.history) == ({"n": 2}, ["a", {"b": ["é", None]}])
    assert session.previous == second


async def test_a_failed_turn_leaves_state_untouched_and_shows_as_previous():
    seen = []

    async def handler(turn):
        seen.append(turn.previous and (turn.previous.outcome, turn.previous.error))
        return await count(turn)

    async with MemoryPool(pool_of(handler)) as mem:
        await mem.client.ask("s", "a")
        failed = await mem.client.ask("s", "boom")
        assert (await mem.client.ask("s", "b")).output == 2
        assert (await mem.client.session("s")).history == ["a", "b"]
    assert seen == [None, ("completed", None), ("failed", "RuntimeError: no luck")]
    with pytest.raises(TurnFailed, match="no luck"):
        failed.raise_for_outcome()


async def test_a_repeated_id_is_a_duplicate_until_the_window_ends():
    async with MemoryPool(pool_of(count, dedup_window="1h")) as mem:
        first = await mem.client.ask("s", "a", turn_id="t")
        await mem.advance("59m")
        assert await mem.client.ask("s", "b", turn_id="t") == first
        assert (await mem.client.ask("other", "a", turn_id="t")).output == 1
        await mem.advance("2m")
        assert (await mem.client.ask("s", "c", turn_id="t")).output == 2


async def test_a_thousand_sessions_run_at_once_and_each_in_order():
    inside, everyone = [], asyncio.Event()

    async def handler(turn):
        inside.append(turn.session)
        if len(inside) == 1000:
            everyone.set()
        await everyone.wait()
        return await count(turn)

    async with MemoryPool(pool_of(handler)) as mem:
        sent = [await mem.client.submit(f"s{s}", n) for n in (1, 2, 3) for s in range(1000)]
        outputs = [(await handle.result()).output for handle in sent]
    assert len(set(inside[:1000])) == 1000
    assert outputs == [1] * 1000 + [2] * 1000 + [3] * 1000


async def test_a_backlog_waits_for_a_slot_and_is_not_rejected(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_IN_PARTITION", 5)
    running = peak = 0

    async def handler(turn):
        nonlocal running, peak
        running += 1
        peak = max(peak, running)
        await asyncio.sleep(0.001)
        running -= 1

    async with MemoryPool(pool_of(handler, concurrency=3)) as mem:
        done = await asyncio.gather(*(mem.client.ask(f"s{n}", n) for n in range(400)))
    assert {d.outcome for d in done} == {"completed"}
    assert peak == 3


async def test_a_flooded_session_is_capped_and_delays_no_other(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_IN_SESSION", 5)
    gate = asyncio.Event()

    async def handler(turn):
        if turn.session == "flood":
            await gate.wait()

    async with MemoryPool(pool_of(handler), partitions=1) as mem:
        flood = [await mem.client.submit("flood", n) for n in range(7)]
        assert (await mem.client.ask("stranger", 0)).outcome == "completed"
        gate.set()
        done = [await handle.result() for handle in flood]
    assert [d.outcome for d in done] == ["completed"] * 5 + ["rejected"] * 2
    assert "5 open turns" in done[-1].error


async def test_a_handler_that_swallows_its_timeout_still_fails():
    async def handler(turn):
        turn.state["n"] = turn.input
        if turn.input == "slow":
            try:
                await asyncio.Event().wait()
            except asyncio.CancelledError:
                return "too late"
        return None

    async with MemoryPool(pool_of(handler, turn_timeout="10m")) as mem:
        await mem.client.ask("s", "quick")
        slow = await mem.client.submit("s", "slow")
        await mem.advance("9m")
        assert (await mem.client.session("s")).open_turns[0].status == "running"
        await mem.advance("2m")
        done = await slow.result()
        assert (await mem.client.session("s")).state == {"n": "quick"}
    assert (done.outcome, done.output) == ("failed", None)
    assert "timed out after 10m" in done.error


async def test_a_handler_that_will_not_stop_does_not_block_its_session():
    release = asyncio.Event()

    async def handler(turn):
        while turn.input == "stubborn" and not release.is_set():
            try:
                await release.wait()
            except asyncio.CancelledError:
                turn.state["late"] = True
        return turn.input

    async with MemoryPool(pool_of(handler, turn_timeout="1m")) as mem:
        stubborn, after = [await mem.client.submit("s", x) for x in ("stubborn", "next")]
        await mem.advance("62s")
        assert ((await stubborn.result()).outcome, (await after.result()).output) == (
            "failed",
            "next",
        )
        release.set()
        assert (await mem.client.session("s")).state == {}


async def test_a_stall_of_the_worker_does_not_use_up_a_handlers_time_to_stop():
    seen = []

    async def blocks_when_cancelled():
        try:
            await asyncio.Event().wait()
        finally:
            time.sleep(1.1 * UNWIND_MS / 1000)

    async def handler(turn):
        try:
            if turn.input == "slow":
                await asyncio.gather(blocks_when_cancelled())
        finally:
            for _ in range(50 * (turn.input == "slow")):
                await asyncio.sleep(0)
            seen.append(turn.input)

    async with MemoryPool(pool_of(handler, turn_timeout="1m")) as mem:
        _, after = [await mem.client.submit("s", x) for x in ("slow", "next")]
        await mem.advance("1m")
        await after.result()
    assert seen == ["slow", "next"]


async def test_a_queued_turn_expires_while_its_session_is_busy():
    gate = asyncio.Event()

    async def handler(turn):
        await gate.wait()

    async with MemoryPool(pool_of(handler)) as mem:
        running = await mem.client.submit("s", 1, ttl="1m")
        queued = await mem.client.submit("s", 2, ttl="1m")
        await mem.advance("2m")
        assert (await queued.result()).outcome == "expired"
        gate.set()
        assert (await running.result()).outcome == "completed"


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize("where", ["output", "state", "history"])
@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({1, 2}, "type set"),
        (float("nan"), "not JSON"),
        ({"a": {1: "x"}}, "key 1 is not text"),
        (b"raw", "type bytes"),
        (nested(200), "128 levels"),
        ("x" * (5 << 20), "too large"),
    ],
    ids=["set", "nan", "int-key", "bytes", "deep", "large"],
)
async def test_what_cannot_be_stored_fails_its_own_turn(where, value, cause):
    async def handler(turn):
        turn.state["n"] = turn.state.get("n", 0) + 1
        if turn.input == "bad":
            if where == "output":
                return value
            turn.state.update(x=value) if where == "state" else turn.history.append(value)
        return turn.state["n"]

    async with MemoryPool(pool_of(handler), blobs=False) as mem:
        done = await asyncio.gather(*(mem.client.ask("s", x) for x in ("ok", "bad", "ok")))
    assert [(d.outcome, d.output) for d in done] == [
        ("completed", 1),
        ("failed", None),
        ("completed", 2),
    ]
    assert cause in done[1].error


async def test_a_result_past_the_topics_own_limit_fails_its_own_turn():
    async def handler(turn):
        return "x" * turn.input

    mem = MemoryPool(pool_of(handler), blobs=False)
    mem.log.cluster.max_record = 100_000
    async with mem:
        done = await asyncio.gather(*(mem.client.ask("s", n) for n in (60_000, 200_000, 60_000)))
    assert [d.outcome for d in done] == ["completed", "failed", "completed"]
    assert "max.message.bytes" in done[1].error


@pytest.mark.parametrize(
    "escape", [asyncio.CancelledError, SystemExit, lambda: ValueError("\ud800" * 9000)]
)
async def test_any_exception_fails_only_its_turn(escape):
    async def handler(turn):
        if turn.input:
            raise escape()

    async with MemoryPool(pool_of(handler)) as mem:
        assert (await mem.client.ask("s", True)).outcome == "failed"
        assert (await mem.client.ask("s", False)).outcome == "completed"


async def test_invalid_input_is_rejected_and_its_id_stays_free():
    class Message(BaseModel):
        text: str

    pool = Pool("p")

    @pool.handler(input=Message)
    async def echo(turn):
        return turn.input

    async with MemoryPool(pool) as mem:
        bad = await mem.client.ask("s", {"txt": "hi"}, turn_id="t")
        good = await mem.client.ask("s", Message(text="hi"), turn_id="t")
    assert (bad.outcome, bad.attempt) == ("rejected", 0)
    assert "text: Field required" in bad.error
    assert good.output == {"text": "hi"}


@pytest.mark.parametrize("style", ["generator", "function", "instance", "takes-pool"])
async def test_the_lifespan_is_entered_once_and_gives_deps(style):
    events = []

    async def generator():
        events.append("enter")
        yield "db"
        events.append("exit")

    async def handler(turn):
        return turn.deps

    function = asynccontextmanager(generator)
    styles = {"generator": generator, "function": function, "instance": function()}
    lifespan = styles.get(style, lambda pool: function())
    async with MemoryPool(pool_of(handler, lifespan=lifespan)) as mem:
        assert [(await mem.client.ask(s, 0)).output for s in "ab"] == ["db", "db"]
    assert events == ["enter", "exit"]


async def test_a_broken_lifespan_is_one_clear_error():
    async def lifespan():
        yield sys.modules["no database"]

    with pytest.raises(DrainlineError, match=r"lifespan of pool 'p' failed to start.*no database"):
        async with MemoryPool(pool_of(count, lifespan=lifespan)):
            pass


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (lambda: Pool("a.b"), "cannot name a pool"),
        (lambda: Pool("p", concurrency=0), "concurrency"),
        (lambda: Pool("p", turn_timeout="soon"), "turn_timeout is 'soon'"),
        (lambda: Pool("p", lifespan=3), "async context manager"),
        (lambda: Pool("p").handler(lambda turn: 1), "async def"),
        (lambda: pool_of(count).handler(count), "already has a handler"),
        (lambda: Pool("p").session(count), "yields once"),
        (lambda: Pool("p").require_handler(), "has no handler"),
    ],
)
def test_a_wrong_pool_says_what_to_do(build, cause):
    with pytest.raises(InvalidInput, match=cause):
        build()


@pytest.mark.parametrize(
    ("key", "cause"), [(b'"s"', "in JSON quotes"), (b"\0\0\0\0\x07\x02s", "Registry framing")]
)
async def test_a_key_that_a_serializer_has_wrapped_is_flagged_once(key, cause, caplog):
    pool = Pool("keys")

    @pool.handler
    async def handle(turn):
        return turn.session

    async with MemoryPool(pool, partitions=1) as mem:
        for _ in range(2):
            await mem.log.append(Outgoing("keys.turns", 0, key, b'{"input": 1}'))
        await mem.log.append(Outgoing("keys.turns", 0, b"\0\0\0\0\xff\x02s", b'{"input": 1}'))
        assert (await mem.client.ask(key.decode(), 1)).output == key.decode()
        [refused] = [row for row in await mem.client.turns() if row.status == "rejected"]
    [warning] = [each for each in caplog.messages if "names the session" in each]
    assert cause in warning and "Registry framing" in refused.error
