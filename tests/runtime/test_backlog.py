"""A worker reads ahead of its slots, and tenants take turns at them."""

import asyncio
from collections import defaultdict
from functools import partial

import pytest

from drainline import InvalidInput, Pool
from drainline.protocol import limits
from drainline.protocol.engine.engine import Engine
from drainline.testing import MemoryPool
from drainline.verify import verify
from tests.support.levels import OldPool
from tests.support.memory_site import eventually, open_site


class Shop:
    """A turn runs until the gate that its input names is open. Tenants end at the first dash."""

    def __init__(self, **options):
        self.gates, self.started = defaultdict(asyncio.Event), []
        self.pool = Pool("p", **{"tenant": lambda session: session.split("-")[0], **options})
        self.pool.handler(self.handle)

    async def handle(self, turn):
        self.started.append(turn.session)
        if turn.input == "ask":
            return await turn.wait_for("go")
        if turn.input is not None:
            await self.gates[turn.input].wait()
        return turn.history.append(turn.id)


async def statuses(client, session):
    return [turn.status for turn in (await client.session(session)).open_turns]


async def until(client, session, *wanted):
    async def found():
        return await statuses(client, session) == list(wanted)

    await eventually(found)


@pytest.fixture
async def full():
    """One slot, which `a-0` holds until the gate `first` opens."""
    shop = Shop(concurrency=1)
    async with MemoryPool(shop.pool, partitions=1) as shop.mem:
        shop.client = shop.mem.client
        shop.first = await shop.client.submit("a-0", "first")
        await until(shop.client, "a-0", "running")
        yield shop
        assert (await verify(shop.mem.log, "p")).violations == []


async def test_a_cancel_passes_the_backlog_and_a_stranger_gets_the_next_slot(full):
    backlog = [await full.client.submit(f"a-{n}", None) for n in range(1, 200)]
    stranger = await full.client.submit("b-0", None)
    assert (await full.first.cancel(timeout=None)).status == "delivered"
    assert (await full.first.result()).outcome == "cancelled"
    await asyncio.gather(*(each.result() for each in (stranger, *backlog)))
    assert full.started == ["a-0", "b-0", *(f"a-{n}" for n in range(1, 200))]


async def test_a_turn_in_the_backlog_can_be_signalled_cancelled_repeated_and_retried(full):
    client = full.client
    ids = "signalled", "cancelled", "last"
    asked, cancelled, last = [
        await client.submit("b-0", "ask" if id == ids[0] else None, turn_id=id) for id in ids
    ]
    await until(client, "b-0", *["backlog"] * 3)
    assert (await asked.signal("go", 7, timeout=None)).status == "delivered"
    assert (await cancelled.cancel(timeout=None)).status == "delivered"
    assert ((done := await cancelled.result()).outcome, done.attempt) == ("cancelled", 0)
    assert (await client.ask("b-0", None, if_busy="reject")).outcome == "rejected"
    again = await client.submit("b-0", None, turn_id="last")
    retried = asyncio.create_task(full.mem.retry("b-0", "cancelled"))
    await until(client, "b-0", *["backlog"] * 3)
    await full.mem.crash()
    full.gates["first"].set()
    assert (await asked.result()).output == 7
    assert await again.result() == await last.result()
    assert (await retried).outcome == "completed"
    assert (await client.session("b-0")).history == ["last", "cancelled"]


async def test_an_interrupt_ends_the_sessions_backlog_and_a_ttl_runs_out_there(full):
    older = [await full.client.submit("b-0", None) for _ in range(3)]
    newest = await full.client.submit("b-0", None, if_busy="interrupt")
    brief = await full.client.submit("c-0", None, ttl="1m")
    assert {(await each.result()).outcome for each in older} == {"cancelled"}
    await full.mem.crash()
    await until(full.client, "c-0", "backlog")
    await full.mem.advance("2m")
    assert (await brief.result()).outcome == "expired"
    full.gates["first"].set()
    assert (await newest.result()).outcome == "completed"


async def test_a_tenant_at_its_most_leaves_slots_free_for_others():
    shop = Shop(concurrency=10, tenant_concurrency=2)
    async with MemoryPool(shop.pool) as mem:
        greedy = [await mem.client.submit(f"a-{n}", "gate") for n in range(30)]
        assert (await mem.client.ask("b-0", None)).outcome == "completed"
        assert len(shop.started) == 3
        shop.gates["gate"].set()
        assert {(await each.result()).outcome for each in greedy} == {"completed"}


@pytest.mark.parametrize("hog", ["queued", "parked"])
async def test_nobody_is_rejected_or_kept_out_for_anothers_open_turns(monkeypatch, hog):
    monkeypatch.setattr(limits, "MAX_WAITING_IN_PARTITION", 12)
    shop = Shop(concurrency=5)
    async with MemoryPool(shop.pool, partitions=1) as mem:
        send = mem.client.submit
        sent = [
            await (send(f"a-{n % 3}", "gate") if hog == "queued" else send(f"a-{n}", "ask"))
            for n in range(40)
        ]
        both = [await send("b-0", None) for _ in range(2)]
        assert [(await each.result()).outcome for each in both] == ["completed"] * 2
        rows = await mem.client.turns(open=True)
        assert len(rows) == 40 and sum(row.status != "backlog" for row in rows) <= 12
        shop.gates["gate"].set()
        for each in sent:
            await each.signal("go", timeout=0)
        assert {(await each.result()).outcome for each in sent} == {"completed"}


async def test_at_level_1_input_pauses_for_a_slot_and_nothing_newer_is_written():
    shop = Shop(concurrency=1)
    async with OldPool(shop.pool, partitions=1) as mem:
        first = await mem.client.submit("a-0", "gate")
        await until(mem.client, "a-0", "running")
        second = await mem.client.submit("b-0", None)
        await mem.advance(0)
        assert await statuses(mem.client, "b-0") == []
        shop.gates["gate"].set()
        assert [(await each.result()).outcome for each in (first, second)] == ["completed"] * 2


async def test_a_drain_does_not_wait_for_the_backlog_which_runs_once_it_is_lifted():
    shop = Shop(concurrency=1)
    async with open_site(1) as site:
        site.pool, client, operator = shop.pool, site.client, site.operator
        site.ledger()
        await site.start("w1")
        sent = [await client.submit(f"a-{n}", "gate") for n in range(500)]
        await until(client, "a-499", "backlog")
        draining = asyncio.create_task(operator.drain(all=True, stages="new-turns"))
        await eventually(lambda: _has_cordon(site))
        shop.gates["gate"].set()
        assert (await draining).result == "drained"
        assert shop.started == ["a-0"]
        [row] = (await operator.status()).partitions
        assert (row.open, row.held, row.backlog, row.tenants) == (0, 0, 499, {"a": 499})
        assert "once the cordon is lifted" in " ".join((await operator.why("a-9")).sentences)
        [refused] = await operator.delete_sessions("a-9")
        assert "1 open turn" in refused.detail
        await operator.trim(checkpoint=True)
        await site.workers[0].stop()
        await site.start("w2")
        await operator.uncordon(all=True)
        await asyncio.gather(*(each.result() for each in sent))
        assert shop.started == [f"a-{n}" for n in range(500)]
        assert (await verify(site.log, "p")).violations == []


async def _has_cordon(site):
    return site.fold(0).policy.cordons


@pytest.mark.parametrize(("limit", "value"), [("MAX_BACKLOG", 40), ("MAX_BACKLOG_BYTES", 300)])
async def test_past_the_read_ahead_limit_input_pauses_and_the_tenant_is_named(
    monkeypatch, limit, value
):
    monkeypatch.setattr(limits, limit, value)
    shop = Shop(concurrency=1, tenant_concurrency=1)
    async with open_site(1) as site:
        site.pool = shop.pool
        site.ledger()
        await site.start("w1")
        sent = [await site.client.submit(f"acme-{n}", "gate") for n in range(200)]

        async def warned():
            status = await site.operator.status()
            return status.partitions[0].unread and "".join(status.warnings)

        assert "Tenant 'acme' has" in await eventually(warned)
        assert "at its tenant_concurrency" in (await site.operator.why("acme-5")).sentences[0]
        shop.gates["gate"].set()
        assert {(await each.result()).outcome for each in sent} == {"completed"}


async def test_a_tenant_function_that_fails_costs_no_turn(caplog):
    shop = Shop(concurrency=1, tenant=lambda session: session.split(":")[1])
    async with MemoryPool(shop.pool) as mem:
        sent = [await mem.client.submit(f"plain-{n}", None) for n in range(3)]
        assert {(await each.result()).outcome for each in sent} == {"completed"}
    assert caplog.text.count("`tenant` failed for session") == 1


@pytest.mark.parametrize(
    "options",
    [{"tenant": "acme"}, {"tenant_concurrency": 2}, {"tenant": str, "tenant_concurrency": 0}],
)
def test_wrong_tenant_options_are_refused(options):
    with pytest.raises(InvalidInput, match=r"tenant.*Give a"):
        Pool("p", **options)


@pytest.mark.parametrize("how", ["signal", "cancel", "sleep"])
async def test_a_full_backlog_behind_a_parked_turn_stops_no_input(monkeypatch, how):
    monkeypatch.setattr(limits, "MAX_BACKLOG", 10)
    pool, gate = Pool("p", concurrency=1), asyncio.Event()

    @pool.handler
    async def handle(turn):
        if turn.input == "gate":
            await gate.wait()
        if turn.input == "ask":
            await (turn.sleep("1h") if how == "sleep" else turn.wait_for("go"))

    async with MemoryPool(pool, partitions=1) as mem:
        client = mem.client
        await client.submit("a", "gate")
        head = await client.submit("b", "ask")
        behind = [await client.submit("b", None) for _ in range(9)]
        await until(client, "b", *["backlog"] * 10)
        gate.set()
        await until(client, "b", "waiting", *["backlog"] * 9)
        behind.append(await client.submit("b", None))
        await until(client, "b", "waiting", *["backlog"] * 10)

        refused = await client.ask("b", None)
        assert (refused.outcome, "none of it can run" in refused.error) == ("rejected", True)
        asking = await client.submit("c", "ask")
        await until(client, "c", "waiting")
        second = await client.submit("c", None)
        await until(client, "c", "waiting", "queued")
        for each in (head, asking):
            await {"signal": partial(each.signal, "go"), "cancel": each.cancel}.get(
                how, partial(mem.advance, "1h")
            )()
        assert {(await each.result()).outcome for each in (*behind, second)} == {"completed"}
        assert (await verify(mem.log, "p")).violations == []


async def test_only_cordoned_sessions_are_left_out_of_the_runnable_turns(monkeypatch):
    engines, init = [], Engine.__init__
    monkeypatch.setattr(
        Engine, "__init__", lambda *a, **k: (engines.append(a[0]), init(*a, **k))[1]
    )
    shop = Shop(concurrency=1)
    async with open_site(1) as site:
        site.pool, client = shop.pool, site.client
        site.ledger()
        await site.start("w1")
        for number in range(5):
            await client.submit(f"a-{number}", f"gate-{number}")
        for _ in range(2):
            await client.submit("b-0", None)
        await until(client, "b-0", "backlog", "backlog")
        assert engines[0].load().queued == 6
        await site.operator.cordon(session="b-0")
        await site.acknowledged()
        shop.gates["gate-0"].set()
        await until(client, "a-1", "running")
        await client.submit("b-0", None)
        await until(client, "b-0", *["backlog"] * 3)
        assert engines[0].load().queued == 3
