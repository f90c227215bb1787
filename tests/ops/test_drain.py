"""`Operator.drain`, with the real runtime on the in-memory cluster."""

import asyncio
from datetime import timedelta

import pytest

from drainline import InvalidInput, OverBudget, StaleControlVersion
from drainline.ports import Outgoing, Unavailable
from tests.ops.watched import Watched
from tests.support.memory_site import eventually


async def commands(site, action):
    events = await site.operator.audit()
    return [event for event in events if event.command and event.command.action == action]


async def test_a_worker_is_drained_only_after_its_turn_and_others_do_not_wait(pair):
    session = pair.session_on(pair.home)
    slow = await pair.block(session)
    drain = Watched(pair, worker="w1")
    progress = (await drain.blocked_by("keeps")).partitions[pair.home]
    assert (progress.open, [turn.turn_id for turn in progress.turns]) == (1, ["slow"])
    assert (await pair.client.ask(pair.session_on(pair.home, "other"), "hi")).worker == "w2"
    assert not drain.task.done()

    pair.gates["slow"].set()
    report, done = await drain.task, await slow.result()
    assert (report.result, report.exit_code, report.fenced) == ("drained", 0, False)
    assert (done.outcome, done.worker, done.attempt) == ("completed", "w1", 1)
    [claim] = [event for event in await commands(pair, "drained") if event.result == "applied"]
    assert claim.command.evidence == report.evidence


async def test_the_deadline_hands_off_and_a_repeat_joins_after_the_worker_has_gone(pair):
    slow = await pair.block(pair.session_on(pair.home))
    report = await pair.operator.drain(worker="w1", deadline=timedelta(milliseconds=50))
    assert (report.exit_code, report.handed_off, report.deadline.then) == (0, 1, "handoff")
    await pair.until_turn("slow", "running")
    pair.gates["slow"].set()
    assert (await slow.result()).worker == "w2"

    await pair.workers[0].stop()
    again = await pair.operator.drain(worker="w1")
    assert (again.id, again.result, again.handed_off) == (report.id, "drained", 1)
    story = [(e.kind, e.by) for e in await pair.operator.audit() if "'slow'" in e.detail]
    assert story == [("handoff", "w1"), ("adoption", "w2")]


async def test_a_workers_deadline_can_abort(pair):
    slow = await pair.block(pair.session_on(pair.home))
    report = await pair.operator.drain(worker="w1", deadline=0, on_deadline="abort")
    assert (report.exit_code, report.aborted, (await slow.result()).outcome) == (3, 1, "aborted")


@pytest.mark.parametrize("kind", ["session", "partitions", "all"])
async def test_the_deadline_ends_what_is_in_scope_and_nothing_else(running, kind):
    session, outside = running.session_on(0), running.session_on(1)
    slow = await running.block(session)
    behind = await running.client.submit(session, "hi", turn_id="behind")
    await running.until_turn("behind", "queued")
    await running.block(outside, "outside")
    scope = {"session": session, "partitions": [0], "all": True}[kind]
    report = await running.operator.drain(**{kind: scope}, deadline="10ms")
    assert (report.result, report.exit_code) == ("drained", 3)
    assert (report.expired, report.aborted) == (1, 2 if kind == "all" else 1)
    assert [(await turn.result()).outcome for turn in (slow, behind)] == ["aborted", "expired"]
    left = [row.turn_id for row in await running.operator.turns(open=True)]
    assert left == ([] if kind == "all" else ["outside"])


async def test_a_timeout_names_the_blockers_and_a_repeat_amends_only_what_it_spells_out(running):
    session = running.session_on(1)
    await running.block(session)
    first = Watched(running, all=True, deadline=0, on_deadline="wait")
    await first.blocked_by("open")
    first.task.cancel()
    await running.client.submit(session, "hi", turn_id="late")
    await running.until_turn("late", "held")

    report = await running.operator.drain(all=True, wait_timeout="10ms")
    assert (report.result, report.exit_code, report.held) == ("timed_out", 5, 1)
    assert [(blocker.partition, blocker.kind) for blocker in report.blockers] == [(1, "open")]
    assert (report.deadline.after_ms, report.deadline.then) == (0, "wait")
    assert (await commands(running, "drain"))[-1].command.given().keys() == {"action", "by", "all"}

    ended = await running.operator.drain(all=True, on_deadline="abort")
    assert (ended.id, ended.exit_code, ended.aborted, ended.held) == (report.id, 3, 1, 1)
    await running.operator.uncordon(drain=report.id)
    assert (await running.client.turn(session, "late").result()).outcome == "completed"


@pytest.mark.parametrize(
    ("stages", "passes"),
    [(["traffic:batch=1h"], ["known", "stranger"]), ("traffic:batch, new-sessions=1h", ["known"])],
)
async def test_a_stage_closes_only_its_own_traffic(running, stages, passes):
    await running.client.ask("known", "hi")
    drain = Watched(running, all=True, stages=stages)

    async def at_the_long_stage():
        report = await drain.blocked_by("stage")
        return report.stage == report.stages[-2].name

    await eventually(at_the_long_stage)
    for session in ("known", "stranger"):
        await running.client.submit(session, "hi", turn_id=session)
    await running.client.submit("known", "hi", turn_id="batch", traffic="batch")
    for turn_id in {"known", "stranger", "batch"} - set(passes):
        await running.until_turn(turn_id, "held")
    for session in passes:
        assert (await running.client.turn(session, session).result()).outcome == "completed"

    await running.operator.uncordon(all=True)
    report = await drain.task
    assert (report.result, report.exit_code) == ("lifted", 5)


async def test_evidence_does_not_count_for_a_drain_that_is_lifted_while_it_is_read(site):
    site.ledger(paced=False)
    await site.start("w1")
    extents = site.line.extents

    async def lift_once_the_frontiers_are_read(topic, partitions):
        if topic == site.names.turns:
            lift = b'{"action": "uncordon", "all": true}'
            site.cluster.produce(Outgoing(site.names.control, 0, None, lift))
        return await extents(topic, partitions)

    proven = await site.operator.drain(all=True, stages="new-turns")
    assert [event.result for event in await commands(site, "drained")] == ["applied"]
    site.line.extents = lift_once_the_frontiers_are_read
    report = await site.operator.drain(all=True)
    assert (proven.result, report.id, report.result) == ("drained", proven.id, "lifted")


async def test_silence_is_not_drained(running):
    running.workers[0].line.up.clear()
    report = await running.operator.drain(all=True, deadline=0, wait_timeout=0.3)
    assert (report.exit_code, {b.kind for b in report.blockers}) == (5, {"unacknowledged"})
    assert "from w1" in report.blockers[0].detail
    running.workers[0].line.up.set()
    assert (await running.operator.drain(all=True)).exit_code == 0


async def test_a_drain_says_that_the_ledger_is_missing_and_finishes_when_it_comes(site):
    await site.start("w1")
    drain = Watched(site, partitions=1)
    assert "The ledger is missing" in (await drain.blocked_by("no-frontier")).warnings[0]
    site.ledger()
    report = await drain.task
    assert (report.exit_code, report.warnings, len(report.evidence)) == (0, [], 1)


async def test_an_outage_while_waiting_is_a_warning(running):
    async def unavailable(topic, partitions):
        raise Unavailable("No answer.")

    running.line.extents = unavailable
    report = await running.operator.drain(all=True, wait_timeout=0)
    assert (report.exit_code, report.warnings[0][-10:]) == (5, "No answer.")
    del running.line.extents
    assert (await running.operator.drain(all=True)).exit_code == 0


async def test_fencing_a_stuck_worker_ends_its_drain_with_a_caveat(pair):
    slow = await pair.block(pair.session_on(pair.home))
    drain = Watched(pair, worker="w1", on_deadline="wait")
    await drain.blocked_by("keeps")
    await pair.owners("w2")
    stuck = pair.workers[0]
    stuck.line.up.clear()

    receipt = await pair.operator.fence(worker="w1", reason="stuck")
    assert (receipt.changed, receipt.writers) == (True, ["p.writer.w1-0.1"])
    again = await pair.operator.fence(worker="w1")
    assert (again.changed, again.writers) == (False, receipt.writers)
    report = await drain.task
    assert (report.exit_code, report.fenced) == (0, True)

    pair.gates["slow"].set()
    assert (await slow.result()).worker == "w2"
    stuck.line.up.set()
    await asyncio.wait([stuck.task])
    assert "An operator fenced" in repr(stuck.task.exception())
    assert [worker.name for worker in (await pair.operator.status()).workers] == ["w2"]
    [fence] = [event for event in await pair.operator.audit() if event.kind == "fence"]
    assert (fence.by, fence.detail) == ("w2", "Fenced w1 (p.writer.w1-0.1).")


async def test_lost_input_blocks_a_drain_until_it_is_accepted(site):
    with pytest.raises(InvalidInput, match="has no frontier"):
        await site.operator.accept_loss(partition=0)
    for _ in range(3):
        await site.client.submit(site.session_on(0), "hi")
    site.cluster.delete_records(site.names.turns, 0, 2)
    site.ledger()
    await site.owners(None)
    with pytest.raises(InvalidInput, match="no owner has put a loss on record"):
        await site.operator.accept_loss(partition=0)
    await site.start("w1")
    await site.client.ask(site.session_on(0), "hi")
    drain = Watched(site, all=True)
    await drain.blocked_by("lost")
    for partition, complaint in {1: "no lost input", 2: "no partition 2"}.items():
        with pytest.raises(InvalidInput, match=complaint):
            await site.operator.accept_loss(partition=partition)

    assert (await site.operator.accept_loss(partition=0)).lost == [[0, 2]]
    assert (await drain.task).exit_code == 0
    assert [event.command.through for event in await commands(site, "accept-loss")] == [2]
    [loss] = [event for event in await site.operator.audit() if event.kind == "lost"]
    assert loss.detail == "Input 0 to 1 was deleted unread."


async def test_two_racing_drains_cannot_both_break_the_budget(pair):
    drains = (pair.operator.drain(worker=name) for name in ("w1", "w2"))
    first, second = await asyncio.gather(*drains, return_exceptions=True)
    assert (first.exit_code, type(second), second.exit_code) == (0, OverBudget, 5)
    forced = await pair.operator.drain(worker="w2", ignore_budget=True, by="ops", reason="closing")
    assert forced.exit_code == 0
    events = await commands(pair, "drain")
    assert [(event.result, event.bypassed_budget) for event in events] == [
        ("applied", False),
        ("over-budget", False),
        ("applied", True),
    ]
    assert ("@" in events[0].by, events[2].by, events[2].command.reason) == (True, "ops", "closing")


@pytest.mark.parametrize("ledger", [True, False])
async def test_a_dry_run_writes_nothing_and_is_refused_like_the_command(site, ledger):
    if ledger:
        site.ledger()
    await site.start("w1")
    await site.block(site.session_on(1))
    before = await site.operator.audit()
    report = await site.operator.drain(all=True, deadline="1m", dry_run=True)
    assert (report.id, report.result, report.exit_code) == (None, "planned", 0)
    assert [stage.name for stage in report.stages] == ["new-sessions", "new-turns"]
    assert [[turn.turn_id for turn in each.turns] for each in report.partitions] == [[], ["slow"]]
    assert len(report.warnings) == (0 if ledger else 1)
    with pytest.raises(OverBudget):
        await site.operator.drain(worker="w1", dry_run=True)
    with pytest.raises(StaleControlVersion):
        await site.operator.drain(all=True, if_control_version=99, dry_run=True)
    assert [e for e in await site.operator.audit() if e.command] == [e for e in before if e.command]


@pytest.mark.parametrize(
    ("scope", "complaint"),
    [
        ({"worker": "w9"}, "The workers are w1"),
        ({"partitions": [0, 2]}, "has 0 to 1"),
        ({"partitions": "0"}, "whole numbers"),
        ({"session": "know"}, "no session 'know'. Some that exist: 'known'"),
        ({"session": "payload"}, "no session 'payload'"),
        ({"session": " "}, "is empty"),
        ({"session": "\ud800"}, "not valid Unicode"),
        ({"session": "known", "all": True}, "exactly one scope"),
        ({}, "exactly one scope"),
    ],
)
async def test_a_scope_that_names_nothing_is_never_drained(running, scope, complaint):
    await running.client.ask("known", "payload")
    for dry_run in (True, False):
        with pytest.raises(InvalidInput, match=complaint):
            await running.operator.drain(**scope, dry_run=dry_run)
    assert (await running.operator.status()).drains == []


async def test_an_earlier_process_of_the_name_brings_no_caveat(pair):
    await pair.block(pair.session_on(pair.home))
    stuck = pair.workers[0]
    first = Watched(pair, worker="w1", on_deadline="wait")
    await first.blocked_by("keeps")
    await pair.owners("w2")
    stuck.line.up.clear()
    await pair.operator.fence(worker="w1")
    assert (await first.task).fenced
    await pair.start("w1")
    await pair.owners("w1", "w2")

    report = await pair.operator.drain(worker="w1")
    assert (report.exit_code, report.scope.processes, report.fenced) == (0, ["w1-0", "w1-2"], False)
    stuck.line.up.set()
    await asyncio.wait([stuck.task])
    assert "An operator fenced" in repr(stuck.task.exception())
