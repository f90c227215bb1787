"""The control fold, fed JSON as any producer would send it."""

import dataclasses
import gc
import json
import sys
from copy import deepcopy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from drainline.protocol.control import fold
from drainline.protocol.control.commands import Command
from drainline.protocol.control.state import ControlState
from drainline.protocol.entries import Acknowledge, Batch
from drainline.wire import avro, control
from drainline.wire.journal import encode_batch

FIELDS = [field.name for field in dataclasses.fields(Command)]


class Topic:
    def __init__(self, *workers):
        self.state, self.now = ControlState(), 1000
        self.send("init", pool_id="id", partition_count=4, format="avro")
        for worker in workers:
            self.hello(worker)

    def raw(self, value):
        """Apply a record, and check that unless it is applied it changes nothing."""
        state, before = self.state, deepcopy(self.state)
        decision = fold.apply(state, state.offset, self.now, control.decode(value))
        if decision.result != "applied":
            assert (
                dataclasses.replace(before, offset=state.offset, refusals=state.refusals) == state
            )
        if decision.refused:
            assert state.refusals[-1] is decision
        # Owners acknowledge by version, so one version must never name two policies.
        assert state.version > before.version or state.policy() == before.policy()
        return decision

    def send(self, action, **fields):
        return self.raw(json.dumps({"action": action, **fields}).encode())

    def hello(self, worker, process=None, writer=1):
        process = process or worker
        fields = {"worker": worker, "process": process, "writer": f"{process}.{writer}"}
        return self.send("hello", version="v", **fields)

    def goodbye(self, process, writer=1):
        return self.send("goodbye", process=process, writer=f"{process}.{writer}")

    def drain(self, **fields):
        return self.state.restrictions[self.send("drain", **fields).raise_if_refused().restriction]

    def serving(self):
        return sorted(process.process for process in self.state.serving())


def test_the_dataclass_matches_the_schema():
    assert [field["name"] for field in avro.load("control")["fields"][1:]] == FIELDS


def test_settings_are_recorded_once_and_only_the_budget_changes():
    topic = Topic()
    assert topic.send("init", pool_id="x", partition_count=9, format="json").result == "unchanged"
    assert [topic.send("config", min_workers=2).result for _ in "12"] == ["applied", "unchanged"]
    assert dataclasses.astuple(topic.state.settings)[:4] == ("id", 4, "avro", 2)


@pytest.mark.parametrize(
    ("command", "complaint"),
    [
        ({"action": "init", "pool_id": "i", "partition_count": 0, "format": "avro"}, "not 0"),
        ({"action": "init", "pool_id": "i", "partition_count": 1, "format": "xml"}, "no format"),
        ({"action": "drain", "all": True}, "no settings yet"),
        ({"action": "config", "min_workers": 1}, "no settings yet"),
    ],
)
def test_refusals_before_init(command, complaint):
    topic = Topic()
    topic.state = ControlState()
    assert complaint in topic.send(**command).detail
    assert topic.state.recorded is None


@pytest.mark.parametrize(
    ("value", "complaint"),
    [
        (None, "not valid JSON"),
        (b"\xff\xfe\xfd", "not valid JSON"),
        (b"[" * 20_000, "nested"),
        (b" " * 40_000, "The limit is"),
        (b"[]", "has no action"),
        (b'{"action": 1}', "Give text"),
        (b'{"action": "explode"}', "no action 'explode'"),
        (b'{"action": "fence"}', "needs worker"),
        (b'{"action": "fence", "worker": "w1", "all": true}', "takes no all"),
        (b'{"action": "fence", "worker": "w9"}', "The workers are w1, w2"),
        (b'{"action": "config", "min_workers": -1}', "zero or more"),
        (b'{"action": "config", "min_workers": true}', "a whole number"),
        (b'{"action": "accept-loss", "partition": 4, "through": 1}', "has 0 to 3"),
        (b'{"action": "accept-loss", "partition": 0, "through": 0}', "end of a lost range"),
        (b'{"action": "drain"}', "exactly one scope"),
        (b'{"action": "drain", "all": false, "partitions": []}', "exactly one scope"),
        (b'{"action": "drain", "all": true, "worker": "w1"}', "exactly one scope"),
        (b'{"action": "drain", "al": true}', "no field 'al'"),
        (b'{"action": "drain", "partition": 99999999999999999999}', "a whole number"),
        (b'{"action": "drain", "partition": 1' + b"0" * 5000 + b"}", "not valid JSON"),
        (b'{"action": "drain", "session": "\\ud800"}', "not valid Unicode"),
        (b'{"action": "drain", "all": true, "stages": ["\\ud800"]}', "no stage"),
        (b'{"action": "drain", "all": true, "stages": "new-turns,new-sessions"}', "must widen"),
        (b'{"action": "drain", "all": true, "stages": "new-sessions=soon"}', "Give seconds"),
        (b'{"action": "drain", "all": true, "deadline": 1e999}', "Give seconds"),
        (b'{"action": "drain", "all": true, "deadline": 1' + b"0" * 400 + b"}", "Give seconds"),
        (b'{"action": "drain", "all": true, "deadline": NaN}', "not valid JSON"),
        (b'{"action": "drain", "all": true, "on_deadline": "handoff"}', "nobody to hand off to"),
        (b'{"action": "drain", "all": true, "on_deadline": "panic"}', "handoff, abort or wait"),
        (b'{"action": "cordon", "worker": "w1", "stage": "new-sessions"}', "not apply to a worker"),
        (b'{"action": "cordon", "worker": "w1", "reject": true}', "rejects none"),
        (b'{"action": "uncordon", "drain": "d9"}', "In force: nothing"),
        (b'{"action": "uncordon", "drain": "d9", "all": true}', "not both"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_bad_command_is_refused_with_its_reason(value, complaint):
    decision = Topic("w1", "w2").raw(value)
    assert (decision.result, complaint in decision.detail) == ("invalid", True), decision.detail


def test_ordinary_variations_work():
    topic = Topic()
    text = '{"action": " Drain", "partition": 2, "partitions": [1], "stages": "NEW_SESSIONS=1m,"}'
    drain = topic.state.restrictions[topic.raw(f"{text}\r\n".encode("utf-8-sig")).restriction]
    assert drain.scope.partitions == [1, 2]
    assert [(s.name, s.hold_ms) for s in drain.plan] == [("new-sessions", 60_000), ("new-turns", 0)]


def test_compare_and_swap_lets_one_through_and_ignores_arrivals():
    topic = Topic("w1")
    version = topic.state.version
    topic.hello("w2")
    results = [topic.send("cordon", partition=p, if_control_version=version).result for p in (0, 1)]
    assert (results, topic.state.version) == (["applied", "stale"], version + 1)


@pytest.mark.parametrize("action", ["drain", "cordon"])
def test_the_budget_counts_names_and_a_bypass_is_recorded(action):
    topic = Topic("w1", "w2", "w3")
    topic.hello("w3", "w3-restarted")
    topic.send("config", min_workers=2)
    assert not topic.send(action, worker="w1", ignore_budget=True).bypassed_budget
    assert topic.send(action, worker="w2").result == "over-budget"
    assert topic.send(action, worker="w1").result == "unchanged"
    assert topic.send(action, worker="w2", ignore_budget=True).bypassed_budget
    assert topic.serving() == ["w3", "w3-restarted"]
    assert topic.send(action, all=True).result == "applied"


def test_a_repeated_drain_changes_only_what_it_spells_out():
    topic = Topic()
    drain = topic.drain(all=True, deadline="1m", on_deadline="wait", reject=True)
    topic.now += 5000
    for repeat in ({}, {"deadline": 60}, {"stages": "new-sessions"}):
        decision = topic.send("drain", all=True, **repeat)
        assert (decision.result, decision.restriction) == ("unchanged", drain.id)
    assert topic.send("drain", all=True, stages="new-turns", deadline=1).result == "invalid"
    assert topic.drain(all=True, deadline="2m") is drain
    assert (drain.deadline.at, drain.deadline.then, drain.reject) == (126_000, "wait", True)
    topic.drain(all=True, on_deadline="abort", reject=False)
    assert (drain.deadline.at, drain.deadline.then, drain.reject) == (126_000, "abort", False)


def test_a_cordon_replaces_its_twin_and_is_lifted_by_its_own_scope():
    topic = Topic()
    topic.send("cordon", partitions=[0, 1], stage="new-sessions")
    wide = topic.send("cordon", partitions=[1, 0]).restriction
    pool = topic.drain(all=True).id
    assert list(topic.state.restrictions) == [wide, pool]
    for scope in ({"partition": 0}, {"session": "s"}):
        assert "a wider one covers it" in topic.send("uncordon", **scope).detail
    assert topic.send("uncordon", partitions=[0, 1, 2]).detail == f"Lifted {wide}."
    assert topic.send("uncordon", drain=pool.upper()).result == "applied"
    assert topic.send("uncordon", all=True).result == "unchanged"


def test_late_commands_of_the_ledger_change_nothing():
    topic = Topic()
    drain = topic.drain(partition=0, stages="traffic:batch,new-sessions", deadline=10)

    def results(action, **fields):
        return [topic.send(action, drain=drain.id, **fields).result for _ in "12"]

    once, never = ["applied", "unchanged"], ["unchanged"] * 2
    assert results("widen", stage="traffic:batch") == once
    assert results("drained", evidence=[5]) == results("deadline") == never
    topic.now += 10_000
    assert (results("deadline"), drain.closed_version) == (once, topic.state.version)
    assert (drain.cordon().overdue, drain.stage) == ("abort", "new-turns")
    topic.drain(partition=0, deadline=20)
    assert results("deadline") == results("widen", stage="new-turns") == never
    assert results("drained", evidence=[5, 6]) == ["invalid"] * 2
    version = topic.state.version
    assert (results("drained", evidence=[5]), topic.state.version) == (once, version)
    topic.send("uncordon", drain=drain.id)
    topic.now += 60_000
    assert results("deadline") == results("drained", evidence=[5]) == never


def test_a_drain_follows_the_process_and_a_cordon_the_name():
    topic = Topic("w1", "w2")
    drain = topic.drain(worker="w1")
    topic.goodbye("w1")
    assert (topic.state.policy().cordons, topic.drain(worker="w1")) == ([], drain)
    topic.hello("w1", writer=2)
    assert topic.goodbye("w1", writer=1).result == "unchanged"
    topic.hello("w1", "w1-restarted")
    assert topic.serving() == ["w1-restarted", "w2"]
    topic.send("cordon", worker="w1")
    topic.hello("w1", "w1-again")
    assert topic.serving() == ["w2"]


def test_a_repeat_finds_the_drain_of_the_last_process_to_leave():
    topic = Topic("w1", "w2")
    topic.hello("w1", "brief")
    topic.goodbye("brief")
    drain = topic.drain(worker="w1")
    topic.goodbye("w1")
    assert topic.drain(worker="w1") is drain


def test_a_fenced_process_cannot_come_back():
    topic = Topic("w1", "w2")
    assert [topic.send("fence", worker="w1").result for _ in "12"] == ["applied", "unchanged"]
    assert topic.hello("w1", writer=2).result == "unchanged"
    assert topic.goodbye("w1").result == "applied"
    topic.hello("w1", writer=3)
    topic.hello("w1", "w1-restarted")
    assert [process.process for process in topic.state.present()] == ["w2", "w1-restarted"]


def test_an_accepted_loss_travels_in_the_policy():
    topic = Topic()
    results = [topic.send("accept_loss", partition=1, through=n).result for n in (7, 7, 9)]
    assert results == ["applied", "unchanged", "applied"]
    assert [dataclasses.astuple(loss) for loss in topic.state.policy().accepted] == [(1, 9)]


PLAUSIBLE = [
    {"action": "hello", "worker": "w1", "process": "w1", "writer": "w1.1", "version": "v"},
    {"action": "goodbye", "process": "w1", "writer": "w1.1"},
    {"action": "fence", "worker": "w2"},
    {"action": "config", "min_workers": 0},
    {"action": "accept-loss", "partition": 0, "through": 1},
    {"action": "cordon", "session": "s", "stage": "traffic:x"},
    {"action": "drain", "worker": "w1", "deadline": 0},
    {"action": "drain", "partitions": [0], "stages": ["new-sessions=1"], "on_deadline": "wait"},
    {"action": "uncordon", "worker": "w1"},
    {"action": "widen", "drain": "d3", "stage": "new-sessions"},
    {"action": "deadline", "drain": "d3"},
    {"action": "drained", "drain": "d3", "evidence": [0]},
]
ODD = st.recursive(
    st.sampled_from(
        [None, True, -1, 2**31, 2**63, 10**400, "", "\ud800", "traffic:\udfff", "=", "٣s"]
    )
    | st.floats()
    | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("k"), inner),
    max_leaves=3,
)


@st.composite
def commands(draw):
    command = draw(st.sampled_from(PLAUSIBLE))
    names = st.sampled_from(list(command)) | st.sampled_from([*FIELDS, "\ud800"])
    return command | draw(st.dictionaries(names, ODD, max_size=1))


@pytest.mark.slow
@settings(max_examples=300, deadline=None, database=None)
@given(st.lists(commands(), min_size=4, max_size=10))
def test_no_record_raises_or_makes_a_policy_that_the_journal_cannot_hold(sequence):
    topic = Topic("w1", "w2")
    for command in sequence:
        assert topic.raw(json.dumps(command).encode()).detail.encode()
    assert encode_batch(Batch("w", 0, 0, [Acknowledge(topic.state.policy(), 0)]))


@pytest.mark.parametrize("name", ["w", "w{}"], ids=["one name", "new names"])
def test_a_deploy_takes_as_many_steps_however_many_came_before(name):
    state = Topic("steady").state

    def send(action, **fields):
        return fold.apply(state, state.offset, 0, Command(action, **fields)).raise_if_refused()

    def deploy(number):
        worker, who = name.format(number), {"process": f"p{number}", "writer": f"p{number}.1"}
        send("hello", worker=worker, version=f"v{number}", **who)
        send("promote", version=f"v{number}")
        if number:
            old = {"process": f"p{number - 1}", "writer": f"p{number - 1}.1"}
            drain = send("drain", version=f"v{number - 1}").restriction
            send("drained", drain=drain, evidence=[0] * 4)
            send("goodbye", **old)
        send("hello", worker="spare", version=f"v{number}", process=f"s{number}", writer="s")
        send("drained", drain=send("drain", worker="spare").restriction, evidence=[0] * 4)
        send("goodbye", process=f"s{number}", writer="s")

    def steps(number):
        events = []

        def trace(*_):
            events.append(None)
            return trace

        gc.disable()  # A collection runs other code, such as Hypothesis's callback.
        sys.settrace(trace)
        try:
            deploy(number)
        finally:
            sys.settrace(None)
            gc.enable()
        return len(events)

    counts = [steps(number) if number in (10, 300) else deploy(number) for number in range(301)]
    assert counts[10] == counts[300]
    assert state.active() == [] and len(state.restrictions) == 601
