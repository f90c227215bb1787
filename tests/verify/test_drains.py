"""Reports of "drained", and the check of one drain."""

import pytest

from drainline.errors import InvalidInput
from drainline.protocol.entries import Acknowledge, Lost, Park, Release, Result, Return
from drainline.verify import verify
from tests.verify.forger import SESSION
from tests.verify.rig import NAMES


async def acknowledge(f):
    await f.write(Acknowledge(await f.policy(), (await f.state()).position))


async def drain_partition(f):
    drain = await f.command("drain", partition=0, stages="new-turns")
    await acknowledge(f)
    return drain


async def found(log, drain=None):
    report = await verify(log, "p", drain=drain)
    assert {violation.check for violation in report.violations} <= {"not-drained"}
    assert report.ok == (not report.violations)
    return "\n".join(violation.found for violation in report.violations)


async def test_real_drains_hold_by_their_evidence_after_work_has_resumed(log):
    drains = (await verify(log, "p")).drains
    assert len(drains) == 3
    for drain in drains:
        report = await verify(log, "p", drain=f" {drain.upper()} ")
        assert (report.ok, report.drain, report.drains) == (True, drain, [drain])
        assert {c.topic for c in report.covered} == {NAMES.control, NAMES.journal}
    with pytest.raises(InvalidInput, match=f"no drain 'd0'. Its drains are {', '.join(drains)}."):
        await verify(log, "p", drain="d0")


async def test_without_a_report_a_drain_is_judged_at_the_journals_end(log, forger):
    offset = await forger.start()
    drain = await forger.command("drain", partition=0, stages="new-turns")
    assert "no owner has acknowledged" in await found(log, drain)
    await acknowledge(forger)
    assert (await found(log, drain)).endswith(f"no outcome for admitted input {offset}.")
    await forger.finish(offset)
    await forger.admit("later", held=True)
    assert await found(log, drain) == ""
    await forger.command("uncordon", drain=drain)
    assert "was lifted" in await found(log, drain)


async def test_deleted_input_blocks_a_drain_until_it_is_accepted(log, forger):
    drain, end = await drain_partition(forger), await forger.send() + 1
    log.cluster.delete_records(NAMES.turns, 0, end)
    assert "deleted and not accounted for" in await found(log, drain)
    await forger.write(Lost((await forger.state()).position, end))
    assert "nobody has accepted" in await found(log, drain)
    await forger.command("accept-loss", partition=0, through=end)
    await acknowledge(forger)
    assert await found(log, drain) == ""


async def test_a_worker_is_not_drained_while_it_owns_or_keeps(log, forger):
    drain = await forger.command("drain", worker="x", ignore_budget=True)
    await acknowledge(forger)
    assert "x owns the partition" in await found(log, drain)
    await forger.write(Release([SESSION]))
    assert "x keeps sessions" in await found(log, drain)
    await forger.write(Return(SESSION))
    [blocker] = (await found(log, drain)).splitlines()
    assert "partition 1" in blocker and "no owner has acknowledged" in blocker


@pytest.mark.parametrize("status", ["waiting", "needs_reconciliation"])
async def test_a_parked_or_unresolved_turn_is_not_drained(log, forger, status):
    if status == "waiting":
        await forger.write(Park(offset := await forger.start(), 0, [], 1, 0))
    else:
        offset = await forger.unresolved()
    await forger.report(await drain_partition(forger))
    assert (await found(log)).endswith(f"no outcome for admitted input {offset} ({status}).")


async def test_a_worker_is_not_drained_while_an_effect_that_it_cut_is_unresolved(log, forger):
    drain = await forger.command("drain", worker="x", ignore_budget=True)
    await acknowledge(forger)
    offset = await forger.unresolved(drain=drain)
    await forger.claim("y")
    assert f"input {offset} (needs_reconciliation)" in await found(log, drain)
    await forger.resolve(offset)
    await forger.write(Result(offset, "pay#1", True, settled_by="operator"), writer="y")
    assert "partition 0" not in await found(log, drain)


async def test_a_report_that_came_early_stays_false(log, forger):
    offset = await forger.start()
    await forger.report(drain := await drain_partition(forger))
    await forger.finish(offset)
    await forger.publish(offset)
    assert f"no outcome for admitted input {offset}" in await found(log)
    assert await found(log, drain) == await found(log)


async def test_a_report_may_lose_a_race_with_uncordon_but_not_cite_what_followed(log, forger):
    drain = await drain_partition(forger)
    await forger.command("uncordon", drain=drain)
    await forger.report(drain)
    assert await found(log) == ""
    await acknowledge(forger)
    await forger.report(drain)
    assert "it had been lifted" in await found(log)


@pytest.mark.parametrize(
    ("stages", "report", "flaw"),
    [
        ("new-turns", {"drain": "d0"}, "no such drain"),
        ("new-sessions", {}, "before that drain had closed intake"),
        ("new-turns", {"evidence": [1, 2]}, "2 offsets for the 1 partitions"),
        ("new-turns", {"evidence": [10**9]}, "the journal, which ends at"),
        ("new-turns", {"evidence": [-1]}, "no owner has acknowledged"),
    ],
)
async def test_an_impossible_report_is_a_violation(log, forger, stages, report, flaw):
    drain = await forger.command("drain", partition=0, stages=stages)
    await acknowledge(forger)
    true = {"drain": drain, "evidence": [(await forger.state()).journal_offset]}
    await forger.command("drained", **true | report)
    assert flaw in await found(log)
