import asyncio

import pytest

from drainline.errors import InvalidInput
from drainline.ops import trimming
from drainline.ops.commanding import Desk
from drainline.protocol.decide import upkeep
from drainline.reading.control import open_control
from drainline.reading.owners import Owners
from tests.support.memory_site import eventually


def start_of(site, partition=0):
    return site.cluster.topics[site.names.journal][partition].start


async def test_a_trim_needs_a_checkpoint_the_audit_window_and_the_ledger(site):
    with pytest.raises(InvalidInput, match="No worker serves"):
        await site.operator.trim(checkpoint=True)
    await site.start("w1")
    await site.client.ask(site.session_on(0), "hi")

    async def trim(**options):
        [first, _] = await site.operator.trim(**options)
        assert first.start == start_of(site)
        return first.deleted > 0, first.kept_for

    assert await trim(checkpoint=True) == (False, "audit-window")
    assert (await site.operator.config(audit_window="0s")).audit_window_ms == 0
    assert await trim() == (False, "ledger")
    site.ledger()
    await site.owners("w1")
    assert await trim() == (True, "checkpoint")
    assert await trim() == (False, "checkpoint")
    assert (await site.client.ask(site.session_on(0), "hi")).output == 2


async def test_the_audit_window_keeps_what_is_newer(running):
    await running.operator.trim(checkpoint=True)
    await asyncio.sleep(0.01)
    between = running.clock.now()
    await running.operator.cordon(all=True)
    await running.operator.trim(checkpoint=True)
    async with open_control(running.log, running.names) as control:
        desk = Desk(running.log, running.names, control, Owners(control))
        [done, _] = await trimming.trim(desk, lambda: between + 7 * 86_400_000, None)
    assert (done.deleted > 0, done.kept_for) == (True, "audit-window")
    kinds = [event.kind for event in await running.operator.audit() if event.partition == 0]
    assert kinds == ["checkpoint", "acknowledge", "checkpoint"]


async def test_operators_tools_read_a_trimmed_journal(running):
    session = running.session_on(0)
    await running.client.ask(session, "fail", turn_id="bad")
    await running.block(session)
    await running.operator.config(audit_window=0)
    await running.operator.trim(checkpoint=True)
    assert start_of(running) > 0
    assert "slow" in str(await running.operator.why(session))
    assert [r.result for r in await running.operator.retry(session, "bad")] == ["admitted"]
    assert (await running.operator.cordon(session=session)).changed


async def test_a_worker_that_a_trim_overtook_reloads_and_serves(pair):
    session, frozen = pair.session_on(pair.home), pair.workers[0]
    slow = await pair.block(session)
    frozen.line.up.clear()
    group = pair.cluster.groups[pair.names.worker_group]
    group.drop(group.holders[pair.home])
    await pair.owners("w2")
    pair.gates["slow"].set()
    assert (await slow.result()).worker == "w2"
    await pair.operator.config(audit_window=0)
    await pair.operator.trim(checkpoint=True)
    assert start_of(pair, pair.home) > 0
    frozen.line.up.set()
    await pair.workers[1].stop()
    done = await pair.client.ask(session, "hi")
    assert (done.worker, done.output) == ("w1", 2)


async def test_the_journal_is_trimmed_with_no_operator(site, monkeypatch):
    monkeypatch.setattr(trimming, "_SOONEST", 0.01)
    monkeypatch.setattr(upkeep, "LEAST_GROWTH", 2000)
    await site.start("w1")
    await site.operator.config(audit_window=0)
    async with open_control(site.log, site.names) as control:
        desk, folded = Desk(site.log, site.names, control, Owners(control)), {0: 1 << 40}
        site.spawn(trimming.keep_trimming(desk, site.clock.now, lambda: folded))
        for _ in range(2):
            before = start_of(site)
            for _ in range(30):
                await site.client.ask(site.session_on(0), "hi")

            async def trimmed(before=before):
                return start_of(site) > before

            await eventually(trimmed)
    assert start_of(site, 1) == 0
