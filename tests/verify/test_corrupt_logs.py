"""Corruptions of ownership, intake, outcomes, cordons and frontiers."""

from dataclasses import replace

import pytest

from drainline.protocol import entries as e
from drainline.protocol.state import Tally
from drainline.reading.control import open_control
from drainline.verify import verify
from drainline.verify.report import MOST_LISTED
from drainline.wire import control as codec
from drainline.wire import journal, snapshots
from tests.verify.corruptions import DRAINED, OUTCOME, WRITER, Corruptions, assert_found
from tests.verify.forger import SESSION
from tests.verify.rig import NAMES, session_on

STRAY = session_on(1, "stray")
CASES = Corruptions()
breaks = CASES.breaks


@breaks(WRITER, "epoch")
async def skipped_epoch(f):
    return NAMES.journal, await f.claim("y", epoch=99)


@breaks(WRITER, "not-owner", {"epoch": 1}, {})
async def losing_claimant_serves(f, changes):
    await f.claim("y", fenced=None, **changes)
    return NAMES.journal, await f.write(e.Release([]), writer="y")


@breaks(WRITER, "zombie", e.Fenced("x"), e.Inherit(["x"], []), e.Inherit(["x"], [], True), "claim")
async def zombie_beats(f, fence):
    await (f.claim("y") if fence == "claim" else f.write(fence, writer="y"))
    return NAMES.journal, await f.write(e.Beat())


@breaks(WRITER, "not-owner", e.Intake(0, 1), e.Lost(0, 1), e.Dismiss(0, "rejected"), e.Unhold(0))
async def intake_after_release(f, entry):
    return NAMES.journal, await f.write(e.Release([]), entry)


@breaks(
    WRITER,
    "not-holder",
    lambda offset: e.Start(offset, 2, 0),
    lambda offset: e.Finish(offset, "completed", 0, 0),
    lambda offset: e.Return(SESSION),
)
async def owner_touches_a_kept_session(f, entry):
    offset = await f.start()
    await f.write(e.Release([SESSION]))
    await f.claim("y")
    return NAMES.journal, await f.write(entry(offset), writer="y")


@breaks(WRITER, "not-owner")
async def a_follower_yields(f):
    return NAMES.journal, await f.write(e.Yield(), writer="y")


@breaks(WRITER, "not-owner")
async def a_keeper_ends_a_deferred_turn(f):
    offset = await f.defer()
    await f.write(e.Release([SESSION]))
    return NAMES.journal, await f.write(e.Finish(offset, "expired", 0, 0))


@breaks(DRAINED, "started-held")
async def a_deferred_turn_starts(f):
    return NAMES.journal, await f.write(e.Start(await f.defer(), 1, 0))


@breaks(OUTCOME, "not-held")
async def a_deferred_turn_is_unheld(f):
    return NAMES.journal, await f.write(e.Unhold(await f.defer()))


@breaks(OUTCOME, "wrong-turn")
async def another_turn_leaves_the_backlog(f):
    return NAMES.journal, await f.write(e.Admit(await f.defer(), SESSION, "other", 0, ""))


@breaks(DRAINED, "cordon")
async def a_turn_leaves_the_backlog_against_a_cordon(f):
    offset = await f.defer()
    await f.command("cordon", session=SESSION)
    await f.write(e.Acknowledge(await f.policy(), offset + 1))
    return NAMES.journal, await f.write(e.Admit(offset, SESSION, "t", 0, ""))


@breaks(DRAINED, "frontier")
async def a_frontier_hides_the_backlog(f):
    await f.defer()
    return NAMES.frontiers, await f.frontier(backlog=0)


@breaks(
    OUTCOME,
    "timer",
    e.Fire(SESSION, "t", "t", 9),
    e.Fire(SESSION, "other", "other", 10),
    e.Revoke(SESSION, "other", 0),
)
async def a_timer_fires_early_or_was_never_set(f, entry):
    await f.delay()
    return NAMES.journal, await f.write(entry)


@breaks(OUTCOME, "timer")
async def a_timer_is_cleared_and_its_turn_never_comes(f):
    await f.delay()
    await f.write(e.Fire(SESSION, "t", "t", 10))
    offset = await f.send("other")
    entries = e.Disarm(SESSION, "t", False, offset), e.Admit(offset, SESSION, "other", 0, "1")
    return NAMES.journal, await f.account(*entries, end=offset + 1)


@breaks(OUTCOME, "timer")
async def a_delayed_turn_is_admitted_and_its_timer_stays(f):
    await f.delay()
    await f.admit()


@breaks(DRAINED, "cordon")
async def a_timer_fires_against_a_cordon(f):
    await f.delay()
    await f.command("cordon", session=SESSION)
    await f.write(e.Acknowledge(await f.policy(), (await f.state()).position))
    return NAMES.journal, await f.write(e.Fire(SESSION, "t", "t", 10))


@breaks(WRITER, "not-at-rest")
async def a_session_with_a_timer_is_deleted(f):
    await f.delay()
    return NAMES.journal, await f.write(e.Drop(SESSION))


@breaks(OUTCOME, "taken", "runs as well", "ends first", "was not taken")
async def a_taken_turn(f, fault):
    taker, other = await f.start(), await f.admit("other")
    if fault != "was not taken":
        await f.write(e.Step(taker, "%take#1", f'[[{other}, "other", "1", "{{}}"]]'))
    if fault == "ends first":
        await f.publish(other, "expired", "other", attempt=0)
        return NAMES.journal, await f.finish(other, "expired")
    await f.end(taker)
    if fault == "runs as well":
        return NAMES.journal, await f.write(e.Start(other, 1, 0))
    await f.publish(other, turn_id="other", attempt=0)
    return NAMES.journal, await f.finish(other, taken_by=taker)


@breaks(DRAINED, "snapshot")
async def a_snapshot_lacks_a_cordon(f):
    cordon = await f.command("cordon", session=SESSION)
    async with open_control(f.log, f.names) as control:
        control.state.lift(cordon)
        value = codec.encode(snapshots.command_of(control.state))
    return NAMES.control, await f.append(NAMES.control, value, snapshots.KEY)


@breaks(WRITER, "not-holder")
async def owner_touches_a_session_kept_by_an_earlier_piece(f):
    offset = await f.start()
    await f.write(e.Release([SESSION], more=True))
    await f.write(e.Release([]))
    await f.claim("y")
    return NAMES.journal, await f.write(e.Start(offset, 2, 0), writer="y")


@breaks(WRITER, "not-owner")
async def claimant_serves_before_a_release_is_whole(f):
    await f.write(e.Release([SESSION], more=True))
    await f.claim("y", fenced=None)
    return NAMES.journal, await f.write(e.Release([]), writer="y")


@breaks(WRITER, "order", "start", "admit")
async def second_turn_starts_early(f, first):
    await getattr(f, first)("a")
    await f.start("b")


@breaks(WRITER, "home")
async def stray_is_admitted(f):
    await f.admit(session=STRAY)


@breaks(WRITER, "attempt")
async def attempt_repeats(f):
    return NAMES.journal, await f.write(e.Start(await f.start(), 1, 0))


@breaks(WRITER, "not-running")
async def attempt_outlives_its_return(f):
    offset = await f.start()
    await f.write(e.Return(SESSION))
    await f.publish(offset)
    return NAMES.journal, await f.finish(offset)


@breaks(WRITER, "not-running")
async def queued_turn_is_interrupted(f):
    await f.write(e.Interrupt(await f.admit(), None))


@breaks(WRITER, "sequence", 1, -1)
async def sequence_has_a_hole_or_repeat(f, skip):
    return NAMES.journal, await f.write(e.Beat(), skip=skip)


BEAT = journal.encode_batch(e.Batch("z", 1, 0, [e.Beat()]))


@breaks(WRITER, "unreadable", b"", b"{}", BEAT[:-2], BEAT + b"!")
async def junk_in_the_journal(f, junk):
    return NAMES.journal, await f.append(NAMES.journal, junk)


@breaks(OUTCOME, "unreadable", b"", b"[1]", b'{"offset": []}', BEAT, b"[" * 99_999)
async def junk_among_completions(f, junk):
    return NAMES.completions, await f.append(NAMES.completions, junk)


@breaks(DRAINED, "unreadable", b"\xff", b'{"journal_offset": "1"}')
async def junk_among_frontiers(f, junk):
    return NAMES.frontiers, await f.append(NAMES.frontiers, junk)


@breaks(OUTCOME, "journal-deleted")
async def journal_is_deleted_past_its_checkpoints(f):
    f.log.cluster.delete_records(NAMES.journal, 0, end := await f.write(e.Beat()))
    return NAMES.journal, end


@breaks(WRITER, "wrong-version", "unrouted", "started", "pinned")
async def turn_starts_on_the_wrong_version(f, how):
    offset = await f.start() if how == "started" else await f.admit()
    if how == "pinned":
        return NAMES.journal, await f.write(e.Pin(SESSION, "v2", None), e.Start(offset, 1, 0))
    await f.write(e.Offer("y", "y", "v2"), writer="y")
    await f.write(e.Lend(SESSION, "y"))
    return NAMES.journal, await f.write(e.Start(offset, 2, 0), writer="y")


@breaks(WRITER, "wrong-version")
async def turn_moves_to_a_version_that_cannot_replay_it(f):
    return NAMES.journal, await f.write(
        e.Interrupt(offset := await f.start(), None), e.Move(offset, "v2")
    )


@breaks(WRITER, "not-holder", True, False)
async def loan_is_misread(f, stands):
    offset = await f.admit()
    await f.write(e.Offer("y", "y", "default"), *[] if stands else [e.Withdraw()], writer="y")
    await f.write(e.Lend(SESSION, "y"))
    return NAMES.journal, await f.write(e.Start(offset, 1, 0), writer="x" if stands else "y")


@breaks(DRAINED, "pin")
async def pin_is_miscounted(f):
    return NAMES.journal, await f.write(e.Pin(SESSION, None, "v2"))


@breaks(DRAINED, "pin")
async def session_is_unpinned_by_no_deadline(f):
    await f.write(e.Pin(SESSION, "v2", None))
    return NAMES.journal, await f.write(e.Pin(SESSION, None, "v2", "d1"))


@breaks(DRAINED, "frontier")
async def frontier_miscounts_unpinned_sessions(f):
    return NAMES.frontiers, await f.frontier(tallies=[Tally("d1", unpinned=1)])


@breaks(WRITER, "not-at-rest", e.Drop(SESSION), e.Image(SESSION, 1))
async def session_is_replaced_under_its_turn(f, entry):
    await f.start()
    return NAMES.journal, await f.write(entry)


@breaks(OUTCOME, "intake-range")
async def ranges_overlap(f):
    position = (await f.state()).position
    return NAMES.journal, await f.write(e.Intake(position - 1, position))


@breaks(OUTCOME, "unaccounted")
async def turn_is_passed_over(f):
    skipped = await f.send("a")
    await f.run("b")
    return NAMES.turns, skipped


@breaks(OUTCOME, "unaccounted")
async def last_turn_is_passed_over(f):
    await f.account(end=(skipped := await f.send()) + 1)
    return NAMES.turns, skipped


@breaks(OUTCOME, "accounted-twice")
async def turn_is_admitted_and_dismissed(f):
    return NAMES.journal, await f.write(e.Dismiss(await f.admit(), "rejected"))


@breaks(OUTCOME, "phantom")
async def aborted_record_is_run(f):
    f.log.cluster.topics[NAMES.turns][0].slots[await f.run()] = None


@breaks(OUTCOME, "phantom")
async def intake_runs_past_the_topic(f):
    return NAMES.journal, await f.account(end=10**9)


@breaks(OUTCOME, "false-loss")
async def present_input_is_called_lost(f):
    return NAMES.journal, await f.write(e.Lost((await f.state()).position, await f.send() + 1))


@breaks(OUTCOME, "wrong-turn", {"session": session_on(0, "other")}, {"turn_id": "other"})
async def turn_is_admitted_as_another(f, changes):
    admit = e.Admit(await f.send(), SESSION, "t", 0, "1")
    return NAMES.journal, await f.account(replace(admit, **changes), end=admit.offset + 1)


@breaks(OUTCOME, "forward", [], [True, True], [False])
async def stray_has_no_single_true_copy(f, copies):
    f.log.cluster.topics[NAMES.turns][1].start = 0
    offset = await f.send(session=STRAY)
    value, headers = (
        (await f.records(NAMES.turns))[-1].value,
        [("drainline-origin", b"0:%d" % offset)],
    )
    for is_true in copies:
        await f.append(NAMES.turns, value if is_true else b"{}", STRAY.encode(), 1, headers)
    return NAMES.journal, await f.account(e.Dismiss(offset, "forwarded"), end=offset + 1)


@breaks(OUTCOME, "forward")
async def turn_is_forwarded_from_home(f):
    await f.account(e.Dismiss(offset := await f.send(), "forwarded"), end=offset + 1)


@breaks(OUTCOME, "no-completion")
async def last_completion_is_missing(f):
    return NAMES.journal, await f.finish(await f.start())


@breaks(OUTCOME, "no-completion")
async def first_completion_is_missing(f):
    first = (await f.records(NAMES.completions))[0]
    f.log.cluster.topics[NAMES.completions][0].slots[first.offset] = None


@breaks(OUTCOME, "no-outcome")
async def last_journal_record_is_missing(f):
    return NAMES.completions, await f.publish(await f.start())


@breaks(OUTCOME, "doubled-completion")
async def first_completion_is_doubled(f):
    first = (await f.records(NAMES.completions))[0]
    return NAMES.completions, await f.append(NAMES.completions, first.value, first.key)


@breaks(OUTCOME, "not-open")
async def turn_finishes_twice(f):
    return NAMES.journal, await f.finish(await f.run())


@breaks(OUTCOME, "not-held")
async def admitted_turn_is_unheld(f):
    return NAMES.journal, await f.write(e.Unhold(await f.admit()))


@breaks(
    OUTCOME,
    "completion-mismatch",
    *({"outcome": "failed"}, {"turn_id": "u"}, {"session": "other"}, {"key": b"other"}),
    *({"attempt": 2}, {"worker": "y"}, {"partition": 1}),
)
async def completion_says_otherwise(f, changes):
    await f.finish(offset := await f.start())
    return NAMES.completions, await f.publish(offset, **changes)


@breaks(OUTCOME, "completion-mismatch")
async def completion_is_not_the_journaled_one(f):
    await f.finish(offset := await f.start(), event=b"another output")
    return NAMES.completions, await f.publish(offset)


@breaks(OUTCOME, "state-change", e.Change(put={"k": b"1"}), e.Change(shift=1))
async def failed_turn_changes_state(f, change):
    await f.publish(offset := await f.start(), "failed")
    return NAMES.journal, await f.finish(offset, "failed", change=change)


@breaks(OUTCOME, "false-duplicate", 0, 1, 99)
async def new_turn_is_called_a_duplicate(f, distance):
    original = await f.run("other") + distance
    await f.account(e.Dismiss(offset := await f.send(), "duplicate"), end=offset + 1)
    return NAMES.completions, await f.publish(offset, "duplicate", attempt=0, duplicate_of=original)


@breaks(OUTCOME, "ran-twice", "run", "admit")
async def id_is_admitted_again(f, first):
    await getattr(f, first)()
    await f.admit(at=9)


async def acknowledge(f, action, **fields):
    restriction = await f.command(action, **fields)
    await f.write(e.Acknowledge(await f.policy(), (await f.state()).position))
    return restriction


@breaks(
    DRAINED,
    "cordon",
    *({"all": True}, {"session": SESSION}, {"partition": 0, "stage": "new-sessions"}),
    {"all": True, "stage": "traffic:batch"},
)
async def turn_passes_a_cordon(f, cordon):
    await acknowledge(f, "cordon", **cordon)
    await f.admit(traffic="batch")


@breaks(DRAINED, "cordon")
async def turn_is_unheld_behind_a_cordon(f):
    await acknowledge(f, "cordon", all=True)
    return NAMES.journal, await f.write(e.Unhold(await f.admit(held=True)))


@breaks(DRAINED, "started-held")
async def held_turn_starts(f):
    return NAMES.journal, await f.write(e.Start(await f.admit(held=True), 1, 0))


@breaks(DRAINED, "cordoned-claim")
async def cordoned_worker_serves(f):
    await f.write(e.Release([]))
    await f.command("cordon", worker="x", ignore_budget=True)
    await f.claim()
    return NAMES.journal, await f.write(e.Release([]))


@breaks(DRAINED, "policy", {"cordons": []}, {"version": 999})
async def policy_is_invented(f, changes):
    await f.command("cordon", all=True)
    return NAMES.journal, await f.claim("y", policy=replace(await f.policy(), **changes))


@breaks(DRAINED, "acknowledgment", True, False)
async def acknowledgment_is_old_or_misplaced(f, is_old):
    if not is_old:
        await f.command("cordon", all=True)
    position = (await f.state()).position if is_old else 0
    return NAMES.journal, await f.write(e.Acknowledge(await f.policy(), position))


@breaks(
    DRAINED,
    "frontier",
    *({"frontier": 999}, {"gaps": []}, {"lost": [[0, 1]]}, {"open": 0}, {"held": 1}),
    *({"holders": []}, {"policy_version": 999}, {"open_by_cordon": {"d1": 0}}, {"owner": None}),
    {"journal_offset": 10**9},
)
async def frontier_is_false(f, changes):
    await f.admit(session=session_on(0, "overtaken"))
    await f.run()
    return NAMES.frontiers, await f.frontier(**changes)


@breaks(DRAINED, "frontier")
async def first_offset_gets_the_last_frontier(f):
    return await frontier_is_false(f, {"journal_offset": 1})


@pytest.mark.slow
@pytest.mark.parametrize("case", CASES)
async def test_a_corruption_is_found(forger, case):
    await assert_found(forger, *case)


async def test_violations_beyond_the_limit_are_counted(log, forger):
    for _ in range(MOST_LISTED + 5):
        await forger.append(NAMES.completions, b"junk")
    report = await verify(log, "p")
    assert (len(report.violations), report.unlisted) == (MOST_LISTED, 5)
