import pytest

from drainline.protocol import entries as e
from drainline.protocol import limits
from drainline.protocol.decide import loans
from drainline.protocol.identity import Identity
from drainline.protocol.policy import VERSION, WORKER, Routing
from tests.protocol.builders import Fold, cordon


def test_an_offer_stands_until_it_is_withdrawn_even_by_a_writer_that_still_keeps():
    (fold := Fold()).offer("b")
    assert [loans.offers(fold.state, w) for w in ("b", "owner", "c")] == [True, False, False]
    fold.write(e.Lend("s", "b"))
    fold.write(e.Withdraw(), by="b")
    assert not loans.offers(fold.state, "b")
    assert not loans.may_start(fold.state, "b", Identity("b", "b", "v2"))


@pytest.mark.parametrize(
    ("routing", "work", "version", "should"),
    [
        (None, None, "v2", False),
        (Routing("v1"), None, "v2", False),
        (Routing("v2"), None, "v2", True),
        (Routing("v1", "v2", 1), None, "v2", True),
        (Routing("v1"), "bound", "v2", True),
        (Routing("v1"), "pinned", "v2", True),
        pytest.param(Routing("v1"), None, "v1", False, id="the owner runs its own version"),
    ],
)
def test_a_writer_offers_where_another_version_owns_and_there_may_be_work(
    routing, work, version, should
):
    fold = Fold(routing=routing)
    if work:
        getattr(fold.state, work)[version] = 1
    assert loans.should_offer(fold.state, "b", version, False) is should


@pytest.mark.parametrize("offered", [False, True])
@pytest.mark.parametrize("claiming", [False, True])
def test_nothing_changes_while_a_claim_is_awaited(offered, claiming):
    fold = Fold(routing=Routing("v2"))
    if offered:
        fold.offer("b")
    if not claiming:
        fold.write(e.Release([]))
    assert loans.should_offer(fold.state, "b", "v2", claiming) is offered


@pytest.mark.parametrize(
    ("restriction", "may"),
    [(cordon(WORKER, "b"), False), (cordon(WORKER, "c"), True), (cordon(VERSION, "v2"), True)],
)
def test_only_its_workers_cordon_stops_a_borrower_starting_turns(restriction, may):
    (fold := Fold(restriction)).offer("b")
    assert loans.may_start(fold.state, "b", Identity("b", "b", "v2")) is may


@pytest.mark.parametrize(
    ("current", "barred", "expected"),
    [("v2", "", "c"), ("v2", "c", "b"), ("v2", "bc", None), ("v3", "", "d"), ("v1", "", None)],
)
def test_the_borrower_is_the_newest_willing_writer_of_the_version(current, barred, expected):
    fold = Fold(*(cordon(WORKER, name) for name in barred), routing=Routing(current))
    for writer, version in [("b", "v2"), ("c", "v2"), ("d", "v3")]:
        fold.offer(writer, version)
    assert loans.borrower(*fold.both, "s") == expected


def test_a_backlog_is_the_lent_sessions_that_wait_for_a_slot(monkeypatch):
    monkeypatch.setattr(limits, "MAX_LENT_WAITING", 3)
    fold = Fold()
    assert [loans.backlogged(fold.state, count) for count in (2, 3)] == [False, True]
    fold.offer("b")
    fold.offer("keeper")
    for session in ("running", "queued", "kept"):
        fold.admit(session)
    fold.write(*(e.Lend(s, "b") for s in ("running", "queued", "idle")), e.Lend("kept", "keeper"))
    fold.write(e.Start(0, 1, 0), by="b")
    fold.write(e.Withdraw(), by="keeper")
    assert [loans.backlogged(fold.state, count) for count in (1, 2)] == [False, True]
    assert loans.short_of_slots(fold.state) == ["queued"]
