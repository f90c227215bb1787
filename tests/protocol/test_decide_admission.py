import pytest

from drainline.protocol import entries as e
from drainline.protocol import limits
from drainline.protocol.callers import Caller
from drainline.protocol.cells import Seen
from drainline.protocol.decide import admission
from drainline.protocol.decide.admission import Arrival, Refusal
from drainline.protocol.events import Submission
from drainline.protocol.homes import home
from drainline.protocol.policy import (
    NEW_SESSIONS,
    NEW_TURNS,
    PARTITIONS,
    SESSION,
    VERSION,
    WORKER,
    Cordon,
    Scope,
)
from tests.protocol.builders import ENDED_AT, FORGOTTEN_AT, Fold, cordon


def admit(fold, session="s", turn_id="new", now=1000, slots=0, **fields):
    arrival = Arrival(50, session, Submission("2", turn_id, **fields), slots=slots)
    return admission.admit(*fold.both, arrival, now)


def retry(fold, now=1000):
    return admission.retry(*fold.both, Arrival(50, "s", Submission("", "t")), now)


def fate(verdict):
    if isinstance(verdict, e.Admit):
        return "held" if verdict.held else "admitted"
    return {Refusal: "refused", Seen: "duplicate"}[type(verdict)]


def test_an_admission_has_all_that_was_sent():
    arrival = Arrival(7, "s", Submission("2", "t", '{"a":1}', 30, "bulk"), "3:4")
    assert admission.admit(*Fold().both, arrival, 1000) == e.Admit(
        7, "s", "t", 1000, "2", '{"a":1}', False, "bulk", 1030, "3:4"
    )


def test_a_turn_with_no_id_is_named_for_its_place_and_one_with_no_ttl_never_expires():
    entry = admit(Fold(), turn_id=None)
    assert (entry.turn_id, entry.expires_at) == ("@0:50", None)


@pytest.mark.parametrize(
    ("session", "now", "expected"),
    [("s", FORGOTTEN_AT - 1, "duplicate"), ("s", FORGOTTEN_AT, "admitted"), ("z", 0, "admitted")],
)
def test_an_id_repeats_only_in_its_session_and_its_window(session, now, expected):
    (fold := Fold()).end()
    assert fate(admit(fold, session, "t", now)) == expected


def test_a_repeat_of_an_open_turn_is_a_duplicate_before_it_is_anything_else():
    (fold := Fold(cordon(reject=True))).admit()
    seen = admit(fold, turn_id="t", now=1 << 60, if_busy="reject")
    assert (seen.offset, seen.at) == (0, 100)


@pytest.mark.parametrize(
    ("session", "if_busy", "expected"),
    [
        ("s", "reject", "refused"),
        ("idle", "reject", "admitted"),
        ("s", "queue", "admitted"),
        ("s", "interrupt", "admitted"),
    ],
)
def test_a_busy_session(session, if_busy, expected):
    (fold := Fold()).start()
    assert fate(admit(fold, session, if_busy=if_busy)) == expected


@pytest.mark.parametrize(
    ("cordons", "traffic", "expected"),
    [
        ([cordon()], None, "held"),
        ([cordon(reject=True)], None, "refused"),
        ([cordon(), cordon(reject=True)], None, "refused"),
        ([cordon(SESSION, "s")], None, "held"),
        ([cordon(SESSION, "z", reject=True)], None, "admitted"),
        ([cordon(WORKER, "worker"), cordon(VERSION, "v1")], None, "admitted"),
        ([cordon(stages=["traffic:bulk"])], "bulk", "held"),
        ([cordon(stages=["traffic:bulk"], reject=True)], "chat", "admitted"),
        ([cordon(stages=["traffic:bulk"])], None, "admitted"),
    ],
)
def test_cordons(cordons, traffic, expected):
    assert fate(admit(Fold(*cordons), traffic=traffic)) == expected


def test_a_session_is_new_until_a_turn_of_it_gets_past_the_cordon():
    fold = Fold(cordon(stages=[NEW_SESSIONS], reject=True))
    fold.end(session="ended")
    fold.admit("queued")
    fold.admit("held", held=True)
    fates = [fate(admit(fold, session)) for session in ("ended", "queued", "held", "unknown")]
    assert fates == ["admitted", "admitted", "refused", "refused"]


def test_no_turn_overtakes_a_held_one():
    (fold := Fold()).admit()
    fold.admit(turn_id="u", held=True)
    assert fate(admit(fold)) == "held"


def test_the_cap_on_a_session(monkeypatch):
    monkeypatch.setattr(limits, "MAX_WAITING_IN_SESSION", 2)
    (fold := Fold()).admit()
    assert fate(admit(fold)) == "admitted"
    fold.admit(turn_id="u")
    assert "session already has 2 open turns" in admit(fold).reason
    assert fate(admit(fold, "z")) == "admitted"


@pytest.mark.parametrize("limit", ["MAX_WAITING_IN_PARTITION", "MAX_INDEX_BYTES"])
def test_at_level_1_a_full_partition_takes_only_a_turn_that_can_run_at_once(monkeypatch, limit):
    (fold := Fold(cordon(SESSION, "closed"))).admit()
    fold.state.policy.level = 1
    full = 1 if limit == "MAX_WAITING_IN_PARTITION" else fold.state.weight
    monkeypatch.setattr(limits, limit, full + 1)
    assert fate(admit(fold)) == "admitted"
    monkeypatch.setattr(limits, limit, full)
    fates = [fate(admit(fold, session, slots=1)) for session in ("s", "closed", "idle")]
    assert fates == ["refused", "refused", "admitted"]
    assert "Partition 0 already has 1 open turns" in admit(fold, "idle").reason
    fold.offer("b")
    fold.write(e.Lend("s", "b"))
    assert fate(admit(fold, "idle")) == "admitted"
    assert admission.room(fold.state) == 0
    fold.state.policy.level = 2
    assert fate(admit(fold)) == "admitted"  # It is the engine that defers it.


def test_a_deferred_turn_makes_its_session_busy_and_counts_against_its_cap(monkeypatch):
    (fold := Fold()).defer()
    assert "busy with turn 't'" in admit(fold, if_busy="reject").reason
    assert admit(fold, turn_id="t").offset == 0
    monkeypatch.setattr(limits, "MAX_WAITING_IN_SESSION", 1)
    assert [fate(admit(fold, session)) for session in "sz"] == ["refused", "admitted"]


@pytest.mark.parametrize("reject", [False, True])
def test_a_turn_leaves_the_backlog_as_it_came_unless_a_cordon_blocks_it(reject):
    fold = Fold(cordon(stages=["traffic:bulk"], reject=reject))
    assert admission.from_backlog(*fold.both, fold.defer("z", traffic="bulk"), 2) is None
    fields = {"traffic": "chat", "expires_at": 7, "origin": "2:3"}
    entry = admission.from_backlog(*fold.both, fold.defer(**fields), 2)
    assert entry == e.Admit(1, "s", "t", 100, "", "", **fields)
    fold.write(entry)
    assert fold.contents.input(fold.state.head("s")) == ("1", "{}")


def test_a_retry_names_the_last_try_and_the_first_and_keeps_its_label():
    (fold := Fold()).end("failed", traffic="bulk")
    fold.end("failed", traffic="bulk", retry_of=0, root=0)
    assert retry(fold) == e.Admit(50, "s", "t", 1000, "", traffic="bulk", retry_of=1, root=0)


@pytest.mark.parametrize(("reject", "expected"), [(False, "held"), (True, "refused")])
def test_a_retry_does_not_pass_a_cordon_on_its_label(reject, expected):
    (fold := Fold(cordon(stages=["traffic:bulk"], reject=reject))).end("failed", traffic="bulk")
    assert fate(retry(fold)) == expected


def test_a_retry_is_refused_with_the_reason():
    (fold := Fold()).end()
    assert retry(fold) == Refusal("Turn 't' has completed, so there is nothing to retry.")
    assert retry(fold, FORGOTTEN_AT) == admission.unknown_turn("s", "t")
    assert "Session 's' has no turn 't'" in admission.unknown_turn("s", "t").reason


def test_why_a_turn_cannot_be_retried():
    fold = Fold()
    for session, outcome in [("done", "completed"), ("failed", "failed"), ("gone", "failed")]:
        fold.end(outcome, session=session)
    fold.start(session="open")
    fold.write(e.Drop("gone"), e.Image("moved", seen=[e.SeenId("t", -1, 0, FORGOTTEN_AT, -1)]))
    expected = {
        "failed": None,
        "done": "has completed",
        "open": "is still open (running)",
        "gone": "was deleted with its session",
        "moved": "ran before its session was imported",
    }
    for session, why in expected.items():
        seen = fold.contents.seen(session, "t", ENDED_AT)
        assert admission.why_no_retry(*fold.both, session, seen) == why


def test_an_interruption_cancels_each_turn_of_its_session_once():
    (fold := Fold()).start()
    fold.write(e.Cancel(fold.admit(turn_id="u").offset))
    fold.admit(turn_id="v", held=True)
    fold.admit("z")
    fold.defer(turn_id="w")
    assert admission.interrupted(*fold.both, "s") == [e.Cancel(0), e.Cancel(2), e.Cancel(4)]
    assert admission.interrupted(*fold.both, "idle") == []


@pytest.mark.parametrize(
    ("cordons", "freed"),
    [([], [1, 2, 3]), ([cordon(stages=["traffic:bulk"])], [1]), ([cordon()], [])],
)
def test_held_turns_are_freed_in_order_up_to_the_first_that_is_blocked(cordons, freed):
    (fold := Fold(*cordons)).admit()
    assert admission.unhold(*fold.both, "s", 2) == admission.unhold(*fold.both, "idle", 2) == []
    for turn_id, traffic in [("u", None), ("v", "bulk"), ("w", None)]:
        fold.admit(turn_id=turn_id, held=True, traffic=traffic)
    assert admission.unhold(*fold.both, "s", 2) == [e.Unhold(offset) for offset in freed]


def test_a_cordon_that_rejects_only_holds_a_timers_turn():
    fold = Fold(cordon(reject=True))
    arrival = Arrival(0, "s", Submission("2", "t"), of_a_timer=True)
    assert admission.is_cordoned(*fold.both, "s", None)
    assert admission.admit(*fold.both, arrival, 0).held


def test_an_unknown_handler_is_told_the_known_ones():
    assert "no handler 'c'. Its named ones: a, b." in admission.unknown_handler(
        "c", ["b", None, "a"]
    )


def summon(fold, *ancestors, root=None, now=1000):
    caller = Caller([*ancestors], "parent", 3, "ask#1")
    arrival = Arrival(50, "s", Submission("2", "t"), ancestors=admission.ancestors_of(caller, 2))
    summons = e.Summon("s", "t", 3, caller.text(), "2", None, None, 0, 0, 7000, root)
    return admission.child(*fold.both, arrival, summons, now)


HERE, AWAY = (next(s for s in "abcdefgh" if home(s, 2) == place) for place in (0, 1))
ON_0 = Cordon("d2", Scope(PARTITIONS, None, [0]), [NEW_TURNS])


@pytest.mark.parametrize(
    ("cordons", "ancestors", "expected"),
    [
        ([cordon(reject=True)], [AWAY], "admitted"),
        ([ON_0], [HERE, AWAY], "admitted"),
        ([ON_0], [AWAY], "held"),
        ([cordon(), ON_0], [AWAY], "held"),
        ([cordon(SESSION, "s")], [HERE], "held"),
        ([cordon(SESSION, "s", reject=True)], [HERE], "refused"),
    ],
)
def test_a_child_passes_only_the_cordons_that_cover_an_ancestor(cordons, ancestors, expected):
    assert fate(summon(Fold(*cordons), *ancestors)) == expected


def test_a_child_never_overtakes_a_held_turn_and_keeps_its_passage_behind_it():
    (fold := Fold(cordon())).admit(turn_id="stranger", held=True)
    fold.write(entry := summon(fold, AWAY))
    assert (entry.held, entry.expires_at, admission.unhold(*fold.both, "s", 2)) == (True, 7000, [])
    fold.write(e.Finish(0, "cancelled", 0, 1))
    assert admission.unhold(*fold.both, "s", 2) == [e.Unhold(50)]
    deferred = fold.defer("z", caller=entry.caller)
    assert admission.from_backlog(*fold.both, deferred, 2).caller == entry.caller


def test_a_child_is_retried_only_as_the_run_that_its_parent_knows():
    (fold := Fold()).end("failed")
    assert summon(fold, AWAY, root=0).retry_of == 0
    refused = summon(fold, AWAY), summon(fold, AWAY, root=9), summon(fold, AWAY, root=0, now=10**6)
    assert [fate(each) for each in refused] == ["refused"] * 3
