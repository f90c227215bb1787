from functools import partial

from drainline.protocol import entries as e
from drainline.protocol.decide import erasure
from tests.protocol.builders import Fold, intent


def test_it_ends_every_turn_and_timer_of_the_session_once():
    fold = Fold()
    fold.start(), fold.defer(turn_id="u"), fold.admit("other")
    fold.write(e.Arm("s", e.Timer("later", 5, "1"), 3))
    fold.write(e.Arm("s", e.Timer("daily", 6, "1", cron="@daily"), 4))
    entries = erasure.begin(*fold.both, "s", 1)
    assert entries == [
        *(e.Erase("s", 1), e.Revoke("s", "later", -1), e.Disarm("s", "daily", True, -1)),
        *(e.Cancel(0), e.Cancel(1)),
    ]
    fold.write(*entries)
    assert erasure.begin(*fold.both, "s", 1) == []


def test_only_an_effect_that_is_under_way_keeps_a_turn_going():
    turn = (fold := Fold()).start()
    assert erasure.on_erasure(fold.state, turn, running=True, committed=True) is None
    fold.write(e.Erase("s", 1))
    assert erasure.on_erasure(fold.state, turn, running=True, committed=True).outcome == "cancelled"
    fold.write(intent("pay"))
    assert erasure.on_erasure(fold.state, turn, running=True, committed=True) is None
    assert (
        erasure.on_erasure(fold.state, turn, running=False, committed=True).outcome == "cancelled"
    )


def test_a_handler_is_not_stopped_for_an_erasure_that_may_yet_be_lost():
    turn = (fold := Fold()).start()
    fold.write(e.Erase("s", 1))
    on_erasure = partial(erasure.on_erasure, fold.state, turn, committed=False)
    assert on_erasure(running=True) is None
    assert on_erasure(running=False).outcome == "cancelled"


def test_a_session_is_dropped_only_when_nothing_of_it_is_open():
    for fill in (Fold.admit, Fold.defer, lambda f: f.write(e.Arm("s", e.Timer("t", 5, "1"), 0))):
        fold = Fold()
        assert erasure.is_empty(*fold.both, "s")
        fill(fold)
        assert not erasure.is_empty(*fold.both, "s")
