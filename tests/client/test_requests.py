"""Signals, cancels and the events that are not final, against the real runtime."""

import asyncio

import pytest

from drainline import Delivery, InvalidInput, Pool, ResultTimeout
from drainline.errors import ClientClosed
from drainline.ports import Outgoing
from drainline.testing import MemoryPool
from drainline.wire import turns


@pytest.fixture
async def memory():
    pool, failures = Pool("p"), ["no"]

    async def pay(effect):
        return "paid"

    @pool.handler
    async def approve(turn):
        if turn.input == "pay":
            return await turn.effect("pay", pay)
        if turn.input == "both":
            return await asyncio.gather(turn.wait_for("a"), turn.wait_for("b"))
        if turn.input == "flaky":
            if failures:
                raise ValueError(failures.pop())
            return await turn.wait_for("ok")
        return [await turn.wait_for("ok", request=n) for n in range(turn.input)]

    async with asyncio.timeout(60), MemoryPool(pool, partitions=1) as opened:
        yield opened


async def retry(memory, turn_id):
    value = b'{"kind": "retry", "turn_id": "%s"}' % turn_id.encode()
    await memory.log.append(Outgoing("p.turns", 0, b"s", value))


async def test_a_double_click_does_not_answer_the_next_wait(memory):
    sent = await memory.client.submit("s", 2)
    first = await sent.waiting()
    assert (first.outcome, first.wait_name, first.request) == ("waiting", "ok", 0)
    once, twice = await asyncio.gather(
        *(sent.signal("ok", n, wait_id=first.wait_id, timeout=None) for n in "xy")
    )
    assert once == Delivery("delivered")
    assert (bool(once), bool(twice), twice.status) == (True, False, "rejected")
    assert "already over" in twice.reason
    assert (await sent.waiting()).request == 1
    with pytest.raises(ResultTimeout):
        await sent.waiting(0.01)
    assert await sent.signal("ok", "z", timeout=0) == Delivery("pending")
    assert (await sent.waiting()).output == ["x", "z"]
    assert await sent.waiting() == await sent.result()


async def test_a_refused_request_is_not_the_outcome_of_its_turn(memory):
    found = memory.client.turn("s", "t")
    assert "no turn 't'" in (await found.signal("ok", timeout=None)).reason
    assert not await found.cancel(timeout=None)
    await memory.client.submit("s", 0, turn_id="t")
    assert (await found.result()).outcome == "completed"
    assert "already ended" in (await found.cancel(timeout=None)).reason


async def test_a_request_is_not_a_rejected_turn_sent_again(memory):
    await memory.client.submit("s", 1)
    refused = await memory.client.ask("s", 0, turn_id="t", if_busy="reject")
    assert (refused.outcome, "busy" in refused.error) == ("rejected", True)
    await memory.client.turn("s", "t").signal("ok")
    assert await memory.client.turn("s", "t").result() == refused


async def test_cancel_and_interrupt(memory):
    first, second = [await memory.client.submit("s", 1) for _ in range(2)]
    assert await first.cancel(timeout=None) == Delivery("delivered")
    assert (await first.result()).outcome == "cancelled"
    assert (await memory.client.ask("s", 0, if_busy="interrupt")).outcome == "completed"
    assert (await second.result()).outcome == "cancelled"


async def test_bad_requests_send_nothing(memory):
    found = memory.client.turn("s", "t")
    for bad in (
        found.signal(""),
        found.signal("ok", object()),
        found.cancel(timeout="soon"),
        memory.client.submit("s", 0, if_busy="maybe"),
    ):
        with pytest.raises(InvalidInput):
            await bad
    assert memory.published("p.turns") == []


async def test_a_late_handle_and_a_duplicate_skip_the_waits_that_are_over(memory):
    client = memory.client
    sent = await client.submit("s", 3, turn_id="t")
    for _ in range(2):
        await sent.waiting()
        await sent.signal("ok", timeout=None)
    late = [client.turn("s", "t"), await client.submit("s", 3, turn_id="t")]
    assert [(await handle.waiting()).request for handle in late] == [2, 2]
    await late[1].signal("ok")
    done = await sent.result()
    assert [await handle.waiting() for handle in (*late, client.turn("s", "t"))] == [done] * 3


async def test_a_late_handle_gets_an_older_wait_that_is_still_open(memory):
    sent = await memory.client.submit("s", "both")
    assert [(await sent.waiting()).wait_name for _ in range(2)] == ["a", "b"]
    await sent.signal("b", timeout=None)
    late = memory.client.turn("s", sent.id)
    assert (await late.waiting()).wait_name == "a"
    await late.signal("a")
    assert (await late.waiting()).is_final


async def test_an_unknown_effect_is_announced(memory):
    memory.crash(effect="pay")
    sent = await memory.client.submit("s", "pay")
    event = await sent.waiting()
    assert event.outcome == "needs_reconciliation"
    assert await memory.client.turn("s", sent.id).waiting() == event


async def test_a_turn_is_followed_into_its_retry(memory):
    client = memory.client
    failure = await client.ask("s", "flaky", turn_id="t")
    assert await client.turn("s", "t").result() == failure
    await retry(memory, "t")
    await retry(memory, "t")
    found = client.turn("s", "t")
    assert (await found.waiting()).retry_of == failure.offset
    await found.signal("ok", "yes")
    assert (await found.result()).output == "yes"


async def test_a_refused_retry_leaves_the_failure_standing(stage, client):
    await client.submit("s", 0, turn_id="t")
    failure = await stage.finish(0, "t", "failed")
    record = Outgoing(stage.names.turns, 0, b"s", b'{"kind": "retry", "turn_id": "t"}')
    await stage.finish(await stage.log.append(record), None, "rejected", kind="retry")
    assert await client.turn("s", "t").result() == failure


async def test_without_a_worker_requests_are_pending_and_keep_their_order(stage, client):
    found, connections = client.turn("s", "t"), stage.watched.readers
    answers = await asyncio.gather(*(found.signal("n", n, timeout=n % 2 / 10) for n in range(50)))
    assert set(answers) == {Delivery("pending")}
    assert [turns.decode(r.value).value for r in await stage.turns()] == list(map(str, range(50)))
    assert stage.watched.readers == connections

    waits = asyncio.create_task(found.cancel(timeout=None))
    while len(await stage.turns()) == 50:
        await asyncio.sleep(0.01)
    await client.close()
    for call in (waits, found.cancel()):
        with pytest.raises(ClientClosed):
            await call
