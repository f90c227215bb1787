"""A store that is away, damaged blobs, and records that a pool must not take."""

import asyncio
import json

import pytest

from drainline import BlobStoreUnavailable, Limit, UnreadableValue
from drainline.ops.operator import desk_of
from drainline.ports import Outgoing
from drainline.protocol.control.commands import Command
from drainline.protocol.homes import home
from drainline.wire import turns

LARGE = "x" * 2_000_000


async def until(condition):
    async with asyncio.timeout(20):
        while not condition():
            await asyncio.sleep(0.005)


async def produce(mem, session, value):
    """As any Kafka client would. Returns the completion."""
    waiting = mem.client.turn(session, "raw")
    record = json.dumps({"turn_id": "raw", "handler": "echo", **value}).encode()
    await mem.log.append(Outgoing("p.turns", home(session, 2), session.encode(), record))
    return await waiting.result("10s")


def last_input(mem, session):
    value = [v for k, v in mem.published("p.turns") if k == session.encode()][-1]
    return json.loads(turns.decode(value).input)


def needing(ran):
    running = []

    async def large(*_):
        return LARGE

    async def small(*_):
        running.append(None)
        await asyncio.sleep(0.001)
        running.pop()
        assert not running, "More turns ran than `concurrency` allows."

    async def handler(turn):
        ran.append(turn.session)
        if turn.input == "step":
            await turn.step("large", large)
        if turn.input == "effect":
            await turn.effect("large", large)
        if turn.input == "signal":
            await turn.wait_for("go")
        await turn.step("small", small)
        return LARGE if turn.input == "output" else "done"

    return handler


@pytest.mark.parametrize("how", [True, "hangs"], ids=["fails", "hangs"])
@pytest.mark.parametrize("need", [LARGE, "step", "effect", "output", "signal"], ids=lambda n: n[:6])
async def test_a_store_that_is_away_delays_only_the_turns_that_need_it(site, need, how):
    mem = await site(needing(ran := []), concurrency=1)
    mem.away = how
    stalled = [await mem.client.submit(f"s{n}", need) for n in range(3)]
    for each in stalled if need == "signal" else ():
        await each.signal("go", LARGE)
    await until(lambda: need is LARGE or len(set(ran)) == 3)
    assert (await mem.client.ask("bystander", "small", timeout="20s")).output == "done"
    assert len(await mem.client.turns(open=True)) == 3
    mem.away = False
    done = [await each.result("20s") for each in stalled]
    assert {each.outcome for each in done} == {"completed"}
    assert need == "signal" or {each.attempt for each in done} == {1}


async def test_an_outage_is_logged_and_a_turn_that_waits_can_be_cancelled(site, caplog):
    mem = await site(needing(ran := []))
    mem.away = True
    stalled, behind = await mem.client.submit("s", LARGE), await mem.client.submit("s", "small")
    await until(lambda: "Session 's' is waiting. The blob store memory://" in caplog.text)
    await stalled.cancel()
    assert (await stalled.result("10s")).outcome == "cancelled"
    assert ((await behind.result("10s")).output, ran) == ("done", ["s"])


@pytest.mark.parametrize(
    ("need", "outcome"), [("output", "aborted"), ("effect", "needs_reconciliation")]
)
async def test_a_drains_deadline_does_not_wait_for_the_store(site, need, outcome):
    mem = await site(needing(ran := []))
    mem.away = True
    sent = await mem.client.submit("s", need)
    await until(lambda: ran)
    await mem.advance(0)
    report = await mem.operator.drain(all=True, deadline="1m", on_deadline="abort", wait_timeout=0)
    await mem.advance("1m")
    await desk_of(mem.operator).send(Command("deadline", drain=report.id))
    assert (await sent.waiting("10s")).outcome == outcome


async def test_a_client_without_the_store_sends_nothing_and_waits_for_an_outcome(site, caplog):
    mem = await site(needing([]))
    sent = await mem.client.submit("s", "output")
    await until(lambda: mem.published("p.completions"))
    kept = dict(mem.blobs)
    mem.blobs.clear()  # As a folder that is not mounted.
    with pytest.raises(BlobStoreUnavailable, match=r"has no \w+/pool.json"):
        await mem.client.submit("s", LARGE)
    result = asyncio.create_task(sent.result())
    await until(lambda: "Still trying to read a turn's outcome" in caplog.text)
    mem.blobs.update(kept)
    assert ((await result).output, len(mem.published("p.turns"))) == (LARGE, 1)


@pytest.mark.parametrize("damage", ["is missing", "was altered"])
@pytest.mark.parametrize("where", ["input", "step", "signal", "state"])
async def test_a_damaged_blob_fails_its_turn_by_name_until_it_is_restored(
    site, encrypt, where, damage
):
    async def large():
        return LARGE

    async def handler(turn):
        if turn.input == "fill":
            turn.state["doc"] = LARGE
            return None
        got = await turn.step("large", large) if where == "step" else turn.input
        if where in ("step", "signal"):
            got = await turn.wait_for("go") or got
        return len(turn.state.get("doc", got))

    mem = await site(handler, encrypt=encrypt)
    if where == "state":
        await mem.client.ask("s", "fill")
    if where in ("step", "signal"):
        await (sent := await mem.client.submit("s", 0)).waiting()
        await mem.advance(0)
    mem.away = "hangs"
    if where == "signal":
        await sent.signal("go", LARGE)
    elif where != "step":
        sent = await mem.client.submit("s", LARGE if where == "input" else 0)
    [name] = mem.named("blobs")
    kept = mem.blobs.pop(name)
    if damage == "was altered":
        mem.blobs[name] = kept[:-2] + bytes([kept[-2] ^ 1]) + kept[-1:]
    mem.away = False
    if where == "step":
        await sent.signal("go")
    done = await sent.result("10s")
    assert (done.outcome, damage in done.error) == ("failed", True)
    assert name.partition("/")[2] in done.error
    assert (await mem.client.ask("bystander", "fill")).outcome == "completed"

    mem.blobs[name] = kept
    again = asyncio.create_task(mem.retry("s", sent.id))
    if where in ("step", "signal"):
        await mem.advance(0)
        await until(lambda: any(b"retry" in v for _, v in mem.published("p.turns")))
        await sent.signal("go", LARGE)
    assert (await again).output == len(LARGE)


async def test_a_branch_that_nobody_awaits_is_cancelled_when_its_value_cannot_be_read(site):
    branches = []

    async def handler(turn):
        branches.append(asyncio.ensure_future(turn.wait_for("go")))
        await asyncio.wait(branches[-1:])

    mem = await site(handler)
    await (sent := await mem.client.submit("s", 0)).waiting()
    mem.away = "hangs"
    await sent.signal("go", LARGE)
    [name] = mem.named("blobs")
    del mem.blobs[name]
    mem.away = False
    done = await sent.result("10s")
    assert (done.outcome, "is missing" in done.error) == ("failed", True)
    assert branches[-1].cancelled()


async def test_a_turn_can_replace_what_is_lost_and_a_reader_is_told(site, encrypt):
    async def handler(turn):
        if turn.input == "fill":
            turn.state.update(a=LARGE, b=LARGE)
            turn.history = [LARGE, 1]
            return LARGE
        turn.state["a"] = "new"
        del turn.state["b"], turn.history[0]
        return None

    mem = await site(handler, encrypt=encrypt)
    await (sent := await mem.client.submit("s", "fill")).result()
    for name in mem.named("blobs"):
        del mem.blobs[name]
    for read in (sent.result(), mem.client.session("s")):
        with pytest.raises(UnreadableValue, match="is missing"):
            await read
    await mem.client.ask("s", "mend")
    view = await mem.client.session("s")
    assert (view.state, view.history) == ({"a": "new"}, [1])


@pytest.mark.parametrize("value", [LARGE, "small"], ids=["blob", "inline"])
async def test_a_record_cannot_use_another_sessions_value(site, encrypt, value):
    mem = await site(encrypt=encrypt)
    await mem.client.ask("victim", value, handler="echo")
    stored = last_input(mem, "victim")
    assert (await produce(mem, "victim", {"input": stored})).output == value
    done = await produce(mem, "thief", {"input": stored})
    if stored != value:
        assert (done.outcome, "belongs to another session" in done.error) == ("rejected", True)


async def test_a_sealed_value_cannot_be_given_another_label_or_field(site):
    mem = await site(encrypt=True)
    for session in "ab":
        await mem.client.ask(session, "secret", handler="echo", metadata={"k": 1})
    (_, data), (label, _) = (last_input(mem, each).rsplit(":", 1) for each in "ab")
    done = await produce(mem, "b", {"input": f"{label}:{data}"})
    assert (done.outcome, "was altered, or sealed for another" in done.error) == ("failed", True)
    stored = last_input(mem, "a")
    done = await produce(mem, "a", {"input": stored, "metadata": {"$": stored}})
    assert (done.outcome, "The metadata in session 'a'" in done.error) == ("failed", True)


async def test_an_encrypted_pool_rejects_a_plain_turn_and_repeats_nothing_of_it(site):
    mem = await site(encrypt=True)
    done = await produce(mem, "s", {"input": "my secret", "metadata": {"my secret": 1}})
    assert (done.outcome, "could never be erased" in done.error) == ("rejected", True)
    assert mem.everything().count(b"my secret") == 2  # Its own record.


async def test_a_limit_wakes_a_turn_whose_key_has_to_be_fetched(site):
    async def handler(turn):
        return await turn.step("call", str, 7, limit=Limit("api", rate="1/1m"))

    mem = await site(handler, encrypt=True)
    sent = [await mem.client.submit(session, 0) for session in "ab"]
    await mem.advance("3m")
    assert [(await each.result("20s")).output for each in sent] == ["7", "7"]
