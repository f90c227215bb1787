"""Drains, with the test as the owner of every partition."""

import asyncio
import time

from drainline.ops import pacer
from drainline.ports import Unavailable
from drainline.protocol import entries as e
from drainline.protocol.control.commands import Command
from drainline.reading.control import open_control
from tests.ledger.rig import admit, claim, finish, until


def in_an_hour():
    return int(time.time() + 3600) * 1000


async def test_a_drain_is_widened_times_out_and_is_reported(rig):
    decisions = []
    await rig.write(0, claim(), e.Intake(0, 1), admit(0))
    await rig.write(1, claim())
    async with rig.running(), open_control(rig.log, rig.names, decisions.append) as control:

        def acknowledge(partition):
            return rig.write(partition, e.Acknowledge(control.state.policy(), 1 - partition))

        async def republished(partition, end):
            seen = await rig.frontier(partition, end)
            await rig.frontier(partition, published_after=seen.published_at)

        stages = ["new-sessions", "new-turns"]
        made = await control.send(Command("drain", all=True, stages=stages, on_deadline="wait"))
        drain = control.state.restrictions[made.restriction]
        await republished(0, await acknowledge(0))
        assert drain.stage == "new-sessions"

        await acknowledge(1)
        await until(lambda: drain.stage == "new-turns")
        await control.send(Command("drain", all=True, deadline="1s"))
        await until(lambda: drain.deadline.passed)
        await acknowledge(0)
        await rig.frontier(1, last := await acknowledge(1))
        assert drain.evidence is None

        end = await rig.write(0, finish(0))
        assert await until(lambda: drain.evidence) == [end, last]
    paced = [
        d.command.action for d in decisions if d.command.by == "ledger" and d.result == "applied"
    ]
    assert paced == ["widen", "deadline", "drained"]


async def test_a_clock_that_runs_ahead_fires_no_deadline_and_floods_nothing(rig, monkeypatch):
    polls, decisions = [], []

    def now():
        polls.append(None)
        return in_an_hour()

    monkeypatch.setattr(pacer, "_POLL", 0)
    async with open_control(rig.log, rig.names, decisions.append) as control:
        made = await control.send(Command("drain", all=True))
        task = asyncio.create_task(pacer.pace(rig.log, rig.names, control, now))
        await until(lambda: len(polls) >= 40)
        task.cancel()
        await asyncio.wait([task])
        assert not control.state.restrictions[made.restriction].deadline.passed
    sent = [decision for decision in decisions if decision.command.action == "deadline"]
    assert 2 <= len(sent) <= len(polls).bit_length()


async def test_a_deadline_fires_while_the_frontiers_cannot_be_read(rig, monkeypatch):
    async def unavailable(self):
        raise Unavailable("no leader")

    monkeypatch.setattr(pacer.Frontiers, "read", unavailable)
    async with open_control(rig.log, rig.names) as control:
        task = asyncio.create_task(pacer.pace(rig.log, rig.names, control, in_an_hour))
        made = await control.send(Command("drain", all=True, deadline="200ms"))
        drain = control.state.restrictions[made.restriction]
        await until(lambda: drain.deadline.passed)
        task.cancel()
        await asyncio.wait([task])
    assert drain.evidence is None
