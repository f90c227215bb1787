import json
from functools import partial

import pytest

from drainline.protocol import entries as e
from drainline.protocol.decide.outcomes import Outcomes
from drainline.protocol.decide.turns import Ending, Handoff, Pause
from drainline.protocol.trace import Trace
from drainline.wire.events import decode_completion, encode_completion
from tests.protocol.builders import Fold, intent

WINDOW = 5000


def outcomes(fold, room=100_000, writer="owner"):
    return Outcomes(
        *fold.both, writer, room, "pool", WINDOW, partial(encode_completion, format="json")
    )


def assert_says(event, **expected):
    """As a client reads it."""
    completion = decode_completion(event.data)
    assert {name: getattr(completion, name) for name in expected} == expected


def test_a_final_outcome():
    fold, change = Fold(), e.Change({"k": b"1"})
    turn = fold.start(intent("a"), e.Result(0, "a", True), metadata='{"m":1}', origin="2:3")
    ending = Ending("completed", None, "7", change)
    entry, event = outcomes(fold).of_turn(turn, ending, 260, annotations='{"n":2}')
    assert entry == e.Finish(
        0, "completed", 260, 260 + WINDOW, event.data, change, chunks_since=200
    )
    assert event.took_ms == 160
    assert_says(event, event_id="pool-0-0", session="s", turn_id="t", outcome="completed")
    assert_says(event, is_final=True, finished_at=260, ran_ms=60, attempt=1, output=7)
    assert_says(event, epoch=1, worker="worker", version="v1", origin="2:3", metadata={"m": 1})
    effect = {"id": "a", "name": "do-a", "key": "key-a", "status": "happened"}
    assert_says(event, effects=[effect], annotations={"n": 2})


@pytest.mark.parametrize(("outcome", "ran_ms"), [("expired", None), ("rejected", 0)])
def test_a_turn_that_never_started_does_not_become_the_sessions_previous(outcome, ran_ms):
    turn = (fold := Fold()).admit()
    entry, event = outcomes(fold).of_turn(turn, Ending(outcome, "why", drain="d1"), 300)
    assert (entry.event, entry.drain) == (b"", "d1")
    assert_says(event, attempt=0, ran_ms=ran_ms, error="why")


def test_a_slow_clock_puts_no_outcome_before_its_admission():
    turn = (fold := Fold()).start()
    entry, event = outcomes(fold).of_turn(turn, Ending("completed"), 5)
    assert (entry.at, entry.remember_until, event.took_ms) == (100, 100 + WINDOW, 0)
    assert_says(event, finished_at=100, ran_ms=0)


def test_a_turn_ended_from_outside_reports_what_it_recorded_and_not_its_time_parked():
    turn = (fold := Fold()).start(e.Step(0, "a", annotations='{"a":1,"b":1}'))
    fold.write(e.Park(0, 230, ["w"], None, 0, '{"b":2}'))
    fold.offer("other")
    _, event = outcomes(fold, writer="other").of_turn(turn, Ending("aborted"), 9000)
    assert_says(event, annotations={"a": 1, "b": 2}, ran_ms=30, worker="other", version="v1")


def test_a_pause_and_a_handoff_have_no_event():
    turn = (fold := Fold()).start()
    park = e.Park(0, 300, ["w"], 900, 2, "{}")
    assert outcomes(fold).of_turn(turn, Pause(["w"], 900, 2), 300) == (park, None)
    fold.write(intent("a"))  # Whoever takes the turn over will look into it.
    assert outcomes(fold).of_turn(turn, Handoff("d1"), 300) == (e.Interrupt(0, "d1"), None)


@pytest.mark.parametrize(
    ("verdict", "doubts", "drain", "why"),
    [
        (Ending("completed"), [], None, "its attempt stopped during the call"),
        (Pause([], None, 0), [], None, "its attempt stopped during the call"),
        (Ending("aborted", "deadline", drain="d1"), [], "d1", "deadline"),
        (Ending("failed", "raised"), [e.Doubt(0, "a", "timeout")], None, "timeout"),
    ],
)
def test_no_verdict_settles_an_unknown_effect(verdict, doubts, drain, why):
    turn = (fold := Fold()).start(intent("a"), *doubts)
    entry, event = outcomes(fold).of_turn(turn, verdict, 300)
    assert (entry, event.took_ms) == (e.Unresolved(0, ["a"], "{}", drain), None)
    assert_says(event, outcome="needs_reconciliation", is_final=False, event_id="pool-0-0-r1")
    assert event.completion.error.endswith(f"`drainline resolve`: a ({why})")


@pytest.mark.parametrize(("room", "listed"), [(100_000, range(50)), (2000, range(1, 5))])
def test_many_unknown_effects_are_cut_to_fit(room, listed):
    turn = (fold := Fold()).start(*(intent(str(n)) for n in range(50)), e.Result(0, "0", True))
    entry, event = outcomes(fold, room).of_turn(turn, Ending("failed"), 300)
    assert entry.effects == ["1", "2", "3", "4"] and len(event.data) <= room
    assert [effect["id"] for effect in event.completion.effects] == [str(n) for n in listed]


@pytest.mark.parametrize(("short", "outcome"), [(0, "completed"), (1, "failed")])
def test_a_result_that_no_record_can_hold_fails_its_turn_and_changes_nothing(short, outcome):
    turn = (fold := Fold()).start()
    ending = Ending("completed", None, json.dumps("x" * 2000), e.Change({"k": b"1" * 2000}))
    size = len(outcomes(fold).of_turn(turn, ending, 300)[1].data) + ending.change.size()
    entry, event = outcomes(fold, size - short).of_turn(turn, ending, 300)
    assert (entry.outcome, entry.change) == (outcome, e.Change() if short else ending.change)
    assert_says(event, outcome=outcome, output=None if short else "x" * 2000)


def test_a_failure_leaves_the_effects_of_the_attempts_trace_to_the_session():
    turn, trace = (fold := Fold()).start(), Trace([intent("a"), e.Result(0, "a", True)])
    entry, _ = outcomes(fold).of_turn(turn, Ending("failed"), 300, trace)
    assert [orphan["key"] for orphan in json.loads(entry.orphans)] == ["key-a"]


def test_each_wait_has_an_event_of_its_own():
    turn = (fold := Fold()).start()
    for count, id in enumerate("ab", 1):
        fold.write(wait := e.Wait(0, id, "approval", "[1]", None))
        event = outcomes(fold).of_wait(turn, wait, 300)
        assert_says(event, outcome="waiting", is_final=False, event_id=f"pool-0-0-w{count}")
        assert_says(event, wait_id=f"{id}@0", wait_name="approval", request=[1])


def test_a_dismissal_is_final_and_took_no_time():
    event = outcomes(Fold()).of_dismissal(e.Dismiss(9, "duplicate"), "s", "t", 300, duplicate_of=4)
    assert event.took_ms is None
    assert_says(event, event_id="pool-0-9", outcome="duplicate", is_final=True, duplicate_of=4)
    assert_says(event, session="s", turn_id="t", offset=9, finished_at=300, version="v1")


def test_a_taken_turn_names_its_taker_and_leaves_its_session_alone():
    fold = Fold()
    taker, taken = fold.start(), fold.admit(turn_id="u")
    entry, event = outcomes(fold).of_taken(taken, taker, 260)
    assert (entry.outcome, entry.taken_by, entry.event, entry.orphans) == (
        "completed",
        0,
        b"",
        None,
    )
    assert_says(event, turn_id="u", attempt=0, output=None, annotations={"taken_by": "t"})
