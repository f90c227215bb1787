"""Verdicts and the stage `steps` in the control fold, and unresolved turns as evidence."""

import pytest

from drainline.protocol.control.restrictions import Stage
from tests.protocol.test_control import Topic
from tests.protocol.test_control_evidence import frontiers, kinds

CALL = {"session": "s", "offset": 3, "attempt": 1, "effect": "pay#1"}


def test_the_first_verdict_on_a_call_stands_and_changes_no_policy():
    topic = Topic()
    version = topic.state.version
    first = topic.send("resolve", **CALL, happened=True, result='{"a": 1}', then=" Abort", by="x")
    second = topic.send("resolve", **CALL, happened=False)
    assert (first.result, second.result, topic.state.version) == ("applied", "invalid", version)
    assert "x said it happened" in second.detail
    [verdict] = topic.state.verdicts.values()
    assert (verdict.result, verdict.then) == ('{"a":1}', "abort")


@pytest.mark.parametrize(
    "other", [{"session": "z"}, {"offset": 4}, {"attempt": 2}, {"effect": "e"}]
)
def test_another_call_takes_a_verdict_of_its_own(other):
    topic = Topic()
    topic.send("resolve", **CALL, happened=False)
    assert topic.send("resolve", **CALL | other, happened=False).result == "applied"


@pytest.mark.parametrize(
    "fields",
    [
        {},
        {"happened": "yes"},
        {"happened": False, "result": "1"},
        {"happened": True, "result": "{"},
        {"happened": True, "then": "later"},
        {"happened": True, "session": " "},
        {"happened": True, "worker": "w1"},
    ],
)
def test_a_malformed_verdict_settles_nothing(fields):
    topic = Topic()
    assert (topic.send("resolve", **CALL | fields).result, topic.state.verdicts) == ("invalid", {})


def test_a_workers_drain_reaches_steps_at_half_its_deadline_even_a_new_one():
    topic = Topic("w1", "w2")
    drain = topic.drain(worker="w1", deadline="10s")
    assert drain.plan == [Stage("new-turns", 5000), Stage("steps")]
    closed = drain.closed_version
    assert topic.drain(worker="w1", deadline="2s").plan[0].hold_ms == 1000
    topic.send("widen", drain=drain.id, stage="new-turns")
    assert (drain.cordon().stages, drain.closed_version) == (["new-turns", "steps"], closed)


def test_steps_follows_new_turns_and_is_for_workers_only():
    topic = Topic("w1", "w2")
    assert topic.send("drain", worker="w1", stages="steps,new-turns").refused
    assert topic.send("drain", all=True, stages="steps").refused
    assert topic.send("cordon", partition=0, stage="steps").refused
    assert [s.name for s in topic.drain(worker="w1", stages="steps").plan] == ["new-turns", "steps"]
    cordon = topic.state.restrictions[topic.send("cordon", worker="w1", stage="steps").restriction]
    assert cordon.cordon().stages == ["new-turns", "steps"]


@pytest.mark.parametrize(("open", "more"), [(2, []), (3, [(3, "open")])])
def test_unresolved_turns_block_under_their_own_kind(open, more):
    topic = Topic()
    drain = topic.drain(partition=3, stages="new-turns")
    counts = {"open_by_cordon": {drain.id: open}, "unresolved_by_cordon": {drain.id: 2}}
    assert kinds(drain, frontiers(topic.state.version, **counts)) == [(3, "unresolved"), *more]
