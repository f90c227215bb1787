"""Limits, `RetryAfter` and backoffs: what waits long parks."""

import asyncio
import time
from email.utils import formatdate
from functools import partial

import httpx
import openai
import pytest

from drainline import InvalidInput, Limit, NotHappened, Pool, Retry, RetryAfter
from drainline.authoring.limit import asked_pause_ms
from drainline.testing import MemoryPool
from drainline.verify import verify
from tests.support.levels import OldPool
from tests.support.memory_site import eventually, open_site, until_parked


def too_many(headers):
    response = httpx.Response(429, headers=headers, request=httpx.Request("GET", "http://model"))
    return httpx.HTTPStatusError("429", request=response.request, response=response)


@pytest.mark.parametrize("kind", ["step", "effect"])
async def test_turns_park_for_a_rate_and_go_on_in_order_through_a_crash(serve, kind):
    limit, calls = Limit("model", rate="1/1m"), []

    async def handle(turn):
        await getattr(turn, kind)("call", lambda *_: calls.append(turn.session), limit=limit)

    mem = await serve(handle, concurrency=1)
    sent = [await mem.client.submit("s0", None)]
    await sent[0].result()
    for number in range(1, 5):
        sent.append(await mem.client.submit(f"s{number}", None))
        rows = await until_parked(mem.client, number)
    assert {row.limit for row in rows} == {"model"}
    await mem.advance("2m30s")
    await sent[2].result()
    assert calls == ["s0", "s1", "s2"]
    await mem.crash()
    while len(calls) < 5:
        await mem.advance("1m")
        await asyncio.sleep(0.01)
    assert {(await each.result()).outcome for each in sent} == {"completed"}
    assert sorted(calls) == [f"s{number}" for number in range(5)]
    assert (await verify(mem.log, "p")).violations == []


async def test_a_stranger_does_not_wait_behind_a_tenants_parked_turns(serve):
    limit, calls = Limit("tokens", rate="1000/1m"), []

    async def handle(turn):
        await turn.step("call", calls.append, turn.session, limit=limit, cost=1000)

    mem = await serve(handle, tenant=lambda session: session[0])
    for number in range(20):
        await mem.client.submit(f"a{number}", None)
    await until_parked(mem.client, 19)
    stranger = await mem.client.submit("b", None)
    await until_parked(mem.client, 20)
    await mem.advance("2m10s")
    assert (await stranger.result()).outcome == "completed"
    assert len(calls) == 3


async def test_workers_share_a_limits_places_and_a_failure_gives_its_place_back():
    limit, inside, most = Limit("gpu", concurrency=2), set(), []
    pool = Pool("p")

    async def work(session):
        inside.add(session)
        most.append(len(inside))
        await asyncio.sleep(0.01)
        inside.remove(session)
        if session.endswith("3"):
            raise ValueError

    @pool.handler
    async def handle(turn):
        await turn.step("work", work, turn.session, limit=limit)

    async with open_site(3) as site:
        site.pool = pool
        site.ledger()
        await site.start("w1", "w2", "w3")
        await site.owners("w1", "w2", "w3")
        done = await asyncio.gather(*(site.client.ask(f"s{n}", None) for n in range(24)))
    assert sum(each.outcome == "completed" for each in done) == 21
    assert {each.worker for each in done} == {"w1", "w2", "w3"}
    assert max(most) == 2


async def test_a_turn_that_waits_for_a_limit_is_shown_and_blocks_no_workers_drain():
    limit, pool = Limit("model", rate="1/1d"), Pool("p")

    @pool.handler
    async def handle(turn):
        await turn.step("call", str, limit=limit)

    async with open_site(1) as site:
        site.pool, operator = pool, site.operator
        site.ledger()
        await site.start("w1")
        await site.client.ask("first", None)
        second = await site.client.submit("second", None)
        await until_parked(site.client, 1)
        assert "waits for the limit 'model'" in " ".join((await operator.why("second")).sentences)
        assert (await operator.status()).limits == {"model": 1}
        assert (await operator.drain(worker="w1", ignore_budget=True)).result == "drained"
        await second.cancel(timeout=0)
        await site.start("w2")
        assert (await second.result()).outcome in ("cancelled", "completed")


async def test_retry_after_parks_holds_the_limit_and_uses_up_no_retry(serve):
    limit, calls = Limit("model", rate="100/1s"), []

    async def call(session):
        calls.append(session)
        if session == "first" and calls.count(session) < 3:
            raise RetryAfter("1h")
        return session

    async def handle(turn):
        return await turn.step("call", call, turn.session, limit=limit)

    mem = await serve(handle, concurrency=1, turn_timeout="1m")
    first = await mem.client.submit("first", None)
    await until_parked(mem.client, 1)
    second = await mem.client.submit("second", None)
    await until_parked(mem.client, 2)
    await mem.advance("59m")
    assert calls == ["first"]
    await mem.advance("3h")
    assert [(await each.result()).output for each in (first, second)] == ["first", "second"]


@pytest.mark.parametrize("kind", ["step", "effect"])
async def test_a_long_backoff_parks_and_its_tries_are_counted_through_crashes(serve, kind):
    calls = []

    async def call(*_):
        calls.append(None)
        raise NotHappened("busy")

    async def handle(turn):
        await getattr(turn, kind)("call", call, retry=Retry(3, backoff="10m"))

    mem = await serve(handle)
    sent = await mem.client.submit("s", None)
    for count in (1, 2):
        await until_parked(mem.client, 1)
        await mem.crash()
        await mem.advance("9m")
        assert len(calls) == count
        await mem.advance("61s")
    assert "busy" in (await sent.result()).error
    assert len(calls) == 3
    retried = asyncio.create_task(mem.retry("s", sent.id))
    await until_parked(mem.client, 1)
    await mem.advance("1h")
    assert ((await retried).outcome, len(calls)) == ("failed", 6)


async def test_a_backoff_under_the_handlers_own_timeout_does_not_park(serve):
    async def fail():
        raise ValueError

    async def handle(turn):
        try:
            async with asyncio.timeout(0.05):
                await turn.step("call", fail, retry=Retry(3, backoff="1h"))
        except TimeoutError:
            return "gave up"

    done = await (await serve(handle)).client.ask("s", None)
    assert (done.output, done.attempt) == ("gave up", 1)


async def test_an_effect_that_nobody_awaited_still_gets_its_turn_at_the_limit(serve):
    limit, paid, tasks = Limit("bank", rate="1/1m"), [], []

    async def handle(turn):
        for number in range(2):
            paying = turn.effect("pay", lambda _, n: paid.append(n), number, limit=limit)
            tasks.append(asyncio.create_task(paying))

    mem = await serve(handle)
    sent = await mem.client.submit("s", None)
    await eventually(lambda: asyncio.sleep(0, paid))
    await mem.advance("2m")
    assert ((await sent.result()).outcome, paid) == ("completed", [0, 1])


async def test_an_effect_that_raises_retry_after_is_not_sent_again(serve):
    calls = []

    async def pay(_):
        calls.append(None)
        raise RetryAfter(0)

    async def handle(turn):
        await turn.effect("pay", pay, retry=Retry(3, backoff=0))

    sent = await (await serve(handle)).client.submit("s", None)
    assert ((await sent.waiting()).outcome, len(calls)) == ("needs_reconciliation", 1)


async def test_a_retry_waits_as_long_as_the_header_says(serve):
    calls = []

    async def call():
        calls.append(None)
        if len(calls) == 1:
            raise too_many({"Retry-After": "600"})

    async def handle(turn):
        await turn.step("call", call, retry=Retry(2, backoff=0))

    mem = await serve(handle)
    sent = await mem.client.submit("s", None)
    await until_parked(mem.client, 1)
    await mem.advance("9m")
    assert len(calls) == 1
    await mem.advance("2m")
    assert (await sent.result()).outcome == "completed"


@pytest.mark.parametrize(
    ("headers", "ms"),
    [
        ({"retry-after": " 1.5 "}, 1500),
        ({"Retry-After": "9", "retry-after-ms": "20"}, 20),
        ({"retry-after": "Mon, 01 Jan 2001 00:00:00 GMT"}, 0),
        ({"retry-after": "1e99"}, 86_400_000),
        *(({"retry-after": text}, None) for text in ("", "soon", "nan")),
        ({}, None),
    ],
)
def test_headers_are_read_from_httpx_a_vendors_client_or_a_cause(headers, ms):
    error = too_many(headers)
    vendors = openai.RateLimitError("429", response=error.response, body=None)
    wrapped = RuntimeError()
    wrapped.__cause__ = vendors
    assert [asked_pause_ms(each) for each in (error, vendors, wrapped)] == [ms] * 3


def test_a_date_in_the_header_counts_from_now():
    date = formatdate(time.time() + 7200, usegmt=True)
    assert 3_600_000 < asked_pause_ms(too_many({"retry-after": date})) <= 7_200_000


@pytest.mark.parametrize("rate", ["500/1m", " 500 / 60S ", "500/m", "500/minute", "500/1 min"])
def test_a_rate_is_read_as_people_write_it(rate):
    assert Limit("l", rate=rate).terms == (500, 60_000, None)


@pytest.mark.parametrize(
    "options",
    [{}, {"concurrency": 0}, {"concurrency": 1.5}]
    + [{"rate": rate} for rate in (500, "500", "0/1m", "5/0s", "5/often", "-1/1m", "")],
)
def test_a_limit_that_makes_no_sense_is_refused(options):
    with pytest.raises(InvalidInput, match="Give"):
        Limit("l", **options)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [({"limit": "5/1s"}, "drainline.Limit"), ({"cost": -1}, "from 0"), ({"cost": 6}, "never fits")],
)
async def test_a_call_that_could_never_pass_fails_at_once(serve, options, complaint):
    async def handle(turn):
        await turn.step("call", str, **{"limit": Limit("l", rate="5/1s"), **options})

    assert complaint in (await (await serve(handle)).client.ask("s", None)).error


async def test_level_1_refuses_a_limit_and_waits_out_a_backoff_in_its_slot():
    pool, calls = Pool("p"), []

    async def call():
        calls.append(None)
        if len(calls) == 1:
            raise RetryAfter("10m")

    @pool.handler
    async def handle(turn):
        await turn.step("call", call, limit=turn.input and Limit("l", rate="5/1s"))

    async with OldPool(pool) as mem:
        assert "`drainline upgrade p`" in (await mem.client.ask("s", True)).error
        sent = await mem.client.submit("s", None)
        await mem.advance("11m")
        assert ((done := await sent.result()).outcome, done.attempt) == ("completed", 1)


async def test_retry_after_zero_lets_the_loop_run(serve):
    ready, calls = [], [0]

    async def call():
        calls[0] += 1
        if calls[0] == 1:
            asyncio.get_running_loop().call_soon(ready.append, 1)
        if not ready and calls[0] < 20000:
            raise RetryAfter(0)

    async def handle(turn):
        await turn.step("call", call)

    await (await serve(handle)).client.ask("s", None)
    assert calls[0] < 10


async def test_tries_with_no_pause_let_other_tasks_run(serve):
    ready, calls = [], []

    async def call():
        calls.append(None)
        asyncio.get_running_loop().call_soon(ready.append, 1)
        if not ready:
            raise ValueError

    async def handle(turn):
        await turn.step("call", call, retry=Retry(50, backoff=0))

    assert (await (await serve(handle)).client.ask("s", None)).outcome == "completed"


async def test_the_count_of_tries_survives_parking_for_the_limit(serve):
    limit, calls = Limit("m", rate="1/1m"), []

    async def call():
        calls.append(None)
        raise ValueError("always")

    async def handle(turn):
        await turn.step("call", call, limit=limit, retry=Retry(3, backoff=0))

    mem = await serve(handle)
    sent = await mem.client.submit("s", None)
    for tries in (1, 2):
        await eventually(partial(parked_in, mem.client, tries))
        assert len(calls) == tries
        await mem.advance("1m")
    assert ((await sent.result("10s")).outcome, len(calls)) == ("failed", 3)


async def parked_in(client, attempt):
    return any(row.attempt == attempt for row in await client.turns(outcome="waiting"))


@pytest.mark.parametrize("level", [1, 2])
async def test_the_count_of_tries_survives_a_drain_at_steps(level):
    pool, calls = Pool("p"), []

    async def call():
        calls.append(None)
        raise ValueError

    @pool.handler
    async def handle(turn):
        await turn.step("call", call, retry=Retry(3, backoff="400ms"))

    async with open_site(1, level=level) as site:
        site.pool = pool
        site.ledger()
        await site.start("w1")
        sent = await site.client.submit("s", None)
        await eventually(lambda: asyncio.sleep(0, len(calls) == 2))
        await site.start("w2")
        await site.operator.drain(worker="w1", stages="steps")
        await sent.result("10s")
    assert len(calls) == 3


class Gpu:
    """One place, which the first caller holds until `free` is set."""

    def __init__(self):
        self.limit, self.free, self.callers = Limit("gpu", concurrency=1), asyncio.Event(), []

    async def handle(self, turn):
        if turn.input == "elsewhere":
            await turn.step("other", asyncio.Event().wait)
        await turn.step("call", self.work, turn.session, limit=self.limit)

    async def work(self, session):
        self.callers.append(session)
        await self.free.wait()

    async def with_one_parked(self, client, session):
        await client.submit("first", None)
        await eventually(lambda: asyncio.sleep(0, self.callers))
        parked = await client.submit(session, None)
        await until_parked(client, 1)
        return parked


async def running(client, session):
    return "running" in [turn.status for turn in (await client.session(session)).open_turns]


async def test_a_cancelled_turns_place_does_not_go_to_its_sessions_next_turn(serve):
    client = (await serve((gpu := Gpu()).handle)).client
    await (await gpu.with_one_parked(client, "a")).cancel()
    await client.submit("a", "elsewhere")
    await eventually(partial(running, client, "a"))
    gpu.free.set()
    await (await client.submit("b", None)).result("8s")
    assert gpu.callers == ["first", "b"]


async def test_a_parked_turn_that_gets_no_slot_lets_others_have_the_limit(serve):
    options = {"tenant": lambda session: session[0], "tenant_concurrency": 1}
    client = (await serve((gpu := Gpu()).handle, **options)).client
    parked = await gpu.with_one_parked(client, "a1")
    other = await client.submit("a2", "elsewhere")
    await eventually(partial(running, client, "a2"))
    gpu.free.set()
    await (await client.submit("b1", None)).result("8s")
    await other.cancel()
    await parked.result("8s")
    assert gpu.callers == ["first", "b1", "a1"]


async def test_a_cancel_reaches_a_returned_handler_whose_effect_waits(serve):
    limit, paid, tasks = Limit("bank", rate="1/1d"), [], []

    async def handle(turn):
        for number in range(2):
            paying = turn.effect("pay", lambda _, n: paid.append(n), number, limit=limit)
            tasks.append(asyncio.create_task(paying))

    sent = await (await serve(handle)).client.submit("s", None)
    await eventually(lambda: asyncio.sleep(0, paid))
    await sent.cancel()
    assert ((await sent.result("10s")).outcome, paid) == ("cancelled", [0])


async def test_a_worker_stops_at_any_point_of_a_report_on_its_limits():
    pool, limit = Pool("p"), Limit("model", rate="100/1s")

    @pool.handler
    async def handle(turn):
        started.set()
        await turn.step("call", int, limit=limit)

    for rounds in range(40):
        started = asyncio.Event()
        async with MemoryPool(pool) as mem:
            sending = asyncio.create_task(mem.client.submit("s", None))
            await started.wait()
            for _ in range(rounds):
                await asyncio.sleep(0)
            await mem.crash()
            assert (await (await sending).result()).outcome == "completed"


@pytest.mark.parametrize("turns", [3, 14])
async def test_a_worker_that_inherits_parked_turns_keeps_to_their_places(serve, turns):
    limit, inside, crowds = Limit("gpu", concurrency=1), set(), []

    async def work(session):
        if session == "refused":
            raise RetryAfter("1d")
        inside.add(session)
        crowds.append(len(inside))
        await asyncio.sleep(0.02)
        inside.remove(session)

    async def handle(turn):
        await turn.step("work", work, turn.session, limit=limit)

    mem = await serve(handle)
    refused = await mem.client.submit("refused", None)
    await until_parked(mem.client, 1)
    sent = [await mem.client.submit(f"s{number}", None) for number in range(turns)]
    await until_parked(mem.client, 1 + turns)
    await refused.cancel()  # Or its call could be the one that states the terms.
    await mem.crash()
    await mem.advance("2d")
    await asyncio.gather(*(each.result("20s") for each in sent))
    assert crowds == [1] * turns
