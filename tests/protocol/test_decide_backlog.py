import pytest

from drainline.protocol import limits
from drainline.protocol.callers import Caller
from drainline.protocol.decide import backlog
from tests.protocol.builders import Fold


@pytest.mark.parametrize(("limit", "value"), [("MAX_BACKLOG", 2), ("MAX_BACKLOG_BYTES", 6)])
def test_a_backlog_is_full_by_its_count_or_its_bytes(monkeypatch, limit, value):
    monkeypatch.setattr(limits, limit, value)
    (fold := Fold()).defer("a")
    assert not backlog.is_full(*fold.both)
    fold.defer("b")
    assert backlog.is_full(*fold.both)


def test_turns_that_cannot_run_yet_get_half_of_the_room(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_IN_PARTITION", 4)
    (fold := Fold()).admit()
    assert backlog.is_roomy(fold.state)
    fold.admit()
    assert not backlog.is_roomy(fold.state)


def test_greedy_tenants_always_leave_some_for_the_next():
    shares = backlog.Shares.of(900, ["a"] * 100)
    for tenant in "abcde":
        while shares.allows(tenant):
            shares.take(tenant)
    assert shares.taken["a"] == 500
    assert shares.allows("stranger")


def test_a_stuck_backlog_refuses_its_large_tenants_first_and_all_in_the_end(monkeypatch):
    monkeypatch.setattr(limits, "MAX_BACKLOG", 20)
    fold = Fold()
    for number in range(20):
        fold.defer(turn_id=f"t{number}")
    assert backlog.refusal(*fold.both, 2) and not backlog.refusal(*fold.both, 1)
    for number in range(10):
        fold.defer(turn_id=f"u{number}")
    assert backlog.refusal(*fold.both, 0)


def test_each_depth_has_a_reserve_of_its_own(monkeypatch):
    monkeypatch.setattr(limits, "ROOM_FOR_CHILDREN", 1)
    (fold := Fold()).admit(caller=Caller(["p"], "t", 0, "ask#1").text())
    assert [backlog.has_reserve(fold.state, depth) for depth in range(3)] == [False, False, True]
