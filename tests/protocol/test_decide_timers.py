import pytest

from drainline.protocol import entries as e
from drainline.protocol import limits
from drainline.protocol.decide import timers
from drainline.protocol.decide.admission import Refusal
from drainline.protocol.events import Request, Schedule, Submission
from tests.protocol.builders import Fold, cordon

HOUR, ROOM = 3_600_000, 100_000
HOURLY = Schedule("digest", Submission("1"), "0 * * * *", "UTC")


@pytest.mark.parametrize(
    ("when", "due"),
    [
        ({}, None),
        ({"delay_ms": 0}, None),
        ({"delay_ms": 5}, 105),
        ({"at": 100}, None),
        ({"at": 101}, 101),
    ],
)
def test_only_a_time_to_come_makes_a_timer(when, due):
    assert timers.due_of(Submission("1", **when), 100) == due


def test_a_timer_sends_its_turn_as_it_was_given_and_knows_that_record():
    given = Submission("1", "t", '{"a":1}', 30, "batch", "interrupt", "other", 5)
    timer = timers.timer_of("t", 105, given)
    assert not timers.is_its_record(timer, Submission("1", "t"))
    timer.sent = "t"
    sent = timers.turn_of(timer)
    assert vars(sent) == vars(given) | {"delay_ms": None}
    assert timers.is_its_record(timer, sent) and not timers.is_its_record(timer, given)


def test_a_timer_must_fit_a_record_and_its_session(monkeypatch):
    fold, timer = Fold(), e.Timer("t", 1, "1" * 5000)
    assert timers.fits(timer, 8000) and not timers.fits(timer, 6000)
    fold.write(timers.arm(fold.contents, "s", timer, 0, ROOM))
    monkeypatch.setattr(limits, "MAX_TIMER_BYTES", 5000)
    assert isinstance(timers.arm(fold.contents, "s", e.Timer("u", 1, "1"), 1, ROOM), Refusal)


def test_a_schedule_that_is_set_again_keeps_a_run_that_is_due():
    fold = Fold()
    fold.write(timers.reschedule(fold.contents, "s", HOURLY, 0, 1, ROOM))
    again = timers.reschedule(fold.contents, "s", HOURLY, 1, 5 * HOUR, ROOM)
    assert (again.replaces, again.timer.due) == (True, HOUR)
    daily = Schedule("digest", Submission("1"), "0 0 * * *", "UTC")
    assert timers.reschedule(fold.contents, "s", daily, 1, 5 * HOUR, ROOM).timer.due == 24 * HOUR


def test_missed_runs_become_one_and_none_is_sent_beside_the_last():
    fold = Fold()
    fold.write(timers.reschedule(fold.contents, "s", HOURLY, 0, 1, ROOM))
    first = timers.fire(*fold.both, "s", fold.contents.timers.of("s")[0], 3 * HOUR)
    assert (first.turn_id, first.then) == ("digest@1970-01-01T01:00:00Z", 4 * HOUR)
    fold.write(first)
    fold.admit(turn_id=first.turn_id)
    second = timers.fire(*fold.both, "s", fold.contents.timers.of("s")[0], 4 * HOUR)
    assert (second.turn_id, second.then) == (None, 5 * HOUR)


def test_a_cordon_holds_a_timer_unless_it_is_cancelled():
    (fold := Fold(cordon())).write(e.Arm("s", timer := e.Timer("t", 9, "1"), 0))
    assert timers.is_held(*fold.both, "s", timer)
    assert isinstance(timers.deliver("s", timer, Request("signal", "t"), 1), Refusal)
    fold.write(timers.deliver("s", timer, Request("cancel", "t"), 1))
    assert not timers.is_held(*fold.both, "s", fold.contents.timers.get("s", "t"))


def test_a_schedule_cannot_grow_past_its_sessions_room(monkeypatch):
    (fold := Fold()).write(timers.reschedule(fold.contents, "s", HOURLY, 0, 1, ROOM))
    monkeypatch.setattr(limits, "MAX_TIMER_BYTES", 10)
    larger = Schedule("digest", Submission("1" * 50), "0 * * * *", "UTC")
    assert isinstance(timers.reschedule(fold.contents, "s", larger, 1, 1, ROOM), Refusal)
    assert isinstance(timers.reschedule(fold.contents, "s", HOURLY, 1, 1, ROOM), e.Arm)
