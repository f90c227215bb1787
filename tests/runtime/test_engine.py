"""Moments between the engine's decisions and their carrying out, in virtual time."""

import asyncio
import itertools

import pytest

from drainline import Pool
from drainline.ports import Outgoing, WriterEnded
from drainline.protocol.engine.inputs import STRIDE
from drainline.protocol.entries import (
    Batch,
    Beat,
    Claim,
    Erase,
    Finish,
    Inherit,
    Intent,
    Recall,
    Return,
    Served,
)
from drainline.runtime.inbox import Inbox
from drainline.store import local_fold
from drainline.testing.memory.log import MemoryLog, MemoryWriter
from drainline.verify import verify
from drainline.wire.journal import decode_batch, encode_batch
from tests.simulation.network import Clock
from tests.support import memory_site
from tests.support.memory_site import eventually, open_site
from tests.support.patching import wrap
from tests.verify.repeatable import repeatable
from tests.verify.rig import NAMES, running, session_on


@pytest.fixture(autouse=True)
def virtual_clock(monkeypatch):
    monkeypatch.setattr(memory_site, "SystemClock", lambda: Clock(asyncio.get_running_loop()))


def carries(records, kind):
    """Whether a transaction has an entry of this kind."""
    batches = (decode_batch(0, r) for r in records if r.topic == NAMES.journal)
    return any(isinstance(e, kind) for batch in batches for e in batch.entries)


def journalled(cluster, *kinds):
    """The committed entries of these kinds on the first partition."""
    journal = cluster.topics[NAMES.journal][0]
    records = filter(None, journal.slots[: journal.extent().stable])
    return [e for r in records for e in decode_batch(0, r).entries if isinstance(e, kinds)]


def test_an_abandoned_attempt_calls_no_effect_whose_intent_is_not_on_record(monkeypatch):
    inboxes = []
    wrap(monkeypatch, Inbox, "__init__", lambda real, *a: inboxes.append(a[0]) or real(*a))

    @repeatable
    async def intents_at_each_call(iterations):
        pool, found, abandoned = Pool("p"), [], asyncio.Event()

        def abandon_after(left):
            if left:
                asyncio.get_running_loop().call_soon(abandon_after, left - 1)
            else:
                inboxes[-1].tell().disk_in_doubt(0)
                abandoned.set()

        async def pay(effect):
            found.append(len(journalled(site.cluster, Intent)))

        @pool.handler
        async def handle(turn):
            if turn.attempt == 1:
                await asyncio.sleep(0.05)  # Its start commits, so only the intent is waited for.
                abandon_after(iterations)
                await asyncio.sleep(0)
                await turn.effect("pay", pay)

        async with open_site(1) as site:
            await site.start("a", pool=pool)
            await site.client.submit("s", 1)
            await abandoned.wait()
            await asyncio.sleep(1)
        return tuple(found)

    # From too early for any call, to too late to prevent it.
    assert {intents_at_each_call(iterations) for iterations in range(24)} == {(), (1,)}


@pytest.mark.parametrize("request_", ["cancel", "signal", "reject"])
@repeatable
async def test_a_request_for_a_kept_session_does_not_make_others_wait_for_a_fence(request_):
    async with open_site(1) as site:
        site.ledger()
        await site.start("a")
        kept = await site.block("kept")
        await site.start("b")
        site.spawn(site.operator.cordon(worker="a", ignore_budget=True))
        await site.owners("b")
        await site.client.ask("other", 1)
        assert list(site.fold(0).keepers) == ["kept"]

        dead, journal = site.names.writer("dead", 1), site.cluster.topics[site.names.journal][0]
        beat = encode_batch(Batch(dead, 1, 0, [Beat()]))
        site.cluster.produce(Outgoing(site.names.journal, 0, dead.encode(), beat), dead)
        if request_ == "cancel":
            await kept.cancel(timeout=0)
        elif request_ == "signal":
            await kept.signal("ok", timeout=0)
        else:
            await site.client.submit("kept", 1, if_busy="reject")
        done = await site.client.ask("other", 1)
        assert (done.output, dead in journal.open) == (2, True)
        site.cluster.fence(dead)


@pytest.mark.parametrize("stays", [True, False])
@repeatable
async def test_a_writer_that_reloads_its_own_past_does_not_keep_a_session_again(monkeypatch, stays):
    async with open_site(1) as site:
        site.ledger()
        await site.start("a")
        kept = await site.block("kept")
        queued = await site.client.submit("kept", 1, ttl="5s")
        [b] = await site.start("b")
        await site.operator.cordon(worker="a", ignore_budget=True)
        await site.owners("b")

        # An open transaction hides the return of the session, and the disk is lost meanwhile.
        dead, journal = site.names.writer("dead", 1), site.cluster.topics[site.names.journal][0]
        beat = encode_batch(Batch(dead, 1, 0, [Beat()]))
        site.cluster.produce(Outgoing(site.names.journal, 0, dead.encode(), beat), dead)
        site.gates["slow"].set()
        await kept.result()
        await asyncio.sleep(6)
        monkeypatch.setattr(local_fold, "stored_offset", lambda *_: 0)
        await site.operator.uncordon(worker="a")
        await b.stop()
        await asyncio.sleep(1)
        if not stays:
            await site.operator.cordon(worker="a", ignore_budget=True)
            await site.start("c")
            await asyncio.sleep(1)
        assert dead in journal.open
        site.cluster.fence(dead)
        assert (await queued.result()).outcome == "expired"
        await asyncio.sleep(1)
        assert [len(journalled(site.cluster, kind)) for kind in (Finish, Return)] == [2, 1]


@repeatable
async def test_no_turn_ends_for_an_erasure_whose_commit_is_lost(monkeypatch):
    lost = []

    async def commit(real, self, records, *rest):
        if lost or not carries(records, Erase):
            return await real(self, records, *rest)
        lost.append(records)
        await site.operator.cordon(session="other")  # The owner looks at all its turns again.
        await asyncio.sleep(0.5)
        raise WriterEnded("The commit timed out.")

    wrap(monkeypatch, MemoryWriter, "commit", commit)
    async with open_site(1, blobs="memory://", encrypt=True) as site:
        site.ledger()
        await site.start("a")
        await site.client.ask("other", 1)
        sent = await site.block("s")
        await site.operator.erase_sessions("s")
        assert lost and (await sent.result()).outcome == "cancelled"
        assert (await verify(site.log, "p")).violations == []


@pytest.mark.parametrize("concurrency", [8, 32])
@repeatable
async def test_partitions_with_backlogs_take_turns_at_the_slots(concurrency):
    pool, order, backlog = Pool("p", concurrency=concurrency), [], 8 * STRIDE

    @pool.handler
    async def handle(turn):
        order.append(turn.input)

    async def all_ran():
        return len(order) == 2 * backlog

    async with open_site(2) as site:
        for partition, number in itertools.product(range(2), range(backlog)):
            await site.client.submit(site.session_on(partition, f"s{number}-"), partition)
        await site.start("a", pool=pool)
        await eventually(all_ran)
    assert max(len(list(run)) for _, run in itertools.groupby(order)) <= 2 * STRIDE


@repeatable
async def test_a_recall_that_a_keeper_misses_between_two_writers_is_repeated(monkeypatch):
    session, exits = session_on(0), []

    async def hook(live):
        yield
        exits.append(live.exit_reason)

    async with running() as rig:
        state = rig.states[0]
        rig.log.chance.random = lambda: 1  # No writer ends but the one that is fenced below.
        await rig.start("a", "v1")
        await rig.until(lambda: all(each.owner for each in rig.states))
        await rig.start("b", "v2", hook)
        await asyncio.sleep(1)
        assert state.parties[state.owner].worker == "a"
        await rig.command("promote", version="v2")
        await rig.acknowledged()
        await rig.send(session)
        await rig.idle()
        log, stuck, may_open = rig.workers["b"][0], asyncio.Event(), asyncio.Event()
        assert state.keepers == {session: log.writers[-1]}

        async def open_late(real, *args):
            stuck.set()
            await may_open.wait()
            return await real(*args)

        wrap(monkeypatch, log, "writer", open_late)
        rig.cluster.fence(log.writers[-1])
        await stuck.wait()
        await rig.order(0, "delete", session)
        await rig.until(lambda: journalled(rig.cluster, Recall))
        may_open.set()
        await rig.until(lambda: journalled(rig.cluster, Served))

        *before, served = journalled(rig.cluster, Recall, Inherit, Served)
        assert (served.changed, served.refusal, exits) == (True, None, ["deleted"])
        assert [type(entry) for entry in before[-3:]] == [Recall, Inherit, Recall]


@pytest.mark.parametrize("hangs", [True, False])
@repeatable
async def test_only_a_journal_that_stands_still_is_blamed_on_a_transaction(
    monkeypatch, caplog, hangs
):
    dead = NAMES.writer("dead", 1)
    beat = Outgoing(NAMES.journal, 0, dead.encode(), encode_batch(Batch(dead, 1, 0, [Beat()])))

    async def commit(real, self, records, *rest):
        if carries(records, Claim):
            worker.line.lag[NAMES.journal] = 10
            for _ in range(30):
                site.cluster.produce(beat, dead if hangs else None)
        return await real(self, records, *rest)

    wrap(monkeypatch, MemoryWriter, "commit", commit)
    monkeypatch.setattr("drainline.testing.memory.cluster._FETCH_SIZE", 1)
    async with open_site(1) as site:
        worker = memory_site.Worker(site, "a", "a-0")
        await asyncio.sleep(100)
        worker.line.lag.clear()
        assert ("end the hanging transaction" in caplog.text) == hangs
        site.cluster.fence(dead)


@repeatable
async def test_a_turn_that_parks_with_unsent_chunks_is_not_said_to_be_running(monkeypatch, caplog):
    pool = Pool("p")

    @pool.handler
    async def handler(turn):
        turn.stream("Hello")
        await turn.wait_for("go")

    async def append(real, self, record):
        await asyncio.sleep(5 if record.topic == NAMES.chunks else 0)
        return await real(self, record)

    wrap(monkeypatch, MemoryLog, "append", append)
    async with open_site(1) as site:
        await site.start("a", pool=pool)
        await (await site.client.submit("s", 1)).waiting()
    assert "has stopped, but its last chunks are not sent yet" in caplog.text
    assert "still running" not in caplog.text
