"""What counts as drained, and when a drain moves on."""

from dataclasses import replace

import pytest

from drainline.protocol import evidence
from drainline.protocol.control import pacing
from drainline.protocol.frontier import Holder, summarise
from drainline.protocol.state import PartitionState
from tests.protocol.test_control import Topic

STARTS = dict.fromkeys(range(4), 10)


def frontiers(version, **changes):
    """Frontiers that have read the input and acknowledged this version. Changes go to the last."""
    clean = summarise(PartitionState(0, journal_offset=7, position=10), 0)
    found = {p: replace(clean, partition=p, policy_version=version) for p in range(4)}
    return found | {3: replace(found[3], **changes)}


def kinds(drain, known):
    return [(b.partition, b.kind) for b in evidence.blockers(drain, 4, known, STARTS)]


def holder(process, owns=False):
    return Holder("w1", process, f"{process}.2", "v", 1, owns, keeps=1, open=0, running=0)


@pytest.mark.parametrize("scope", [{"all": True}, {"partition": 3}, {"worker": "w1"}])
@pytest.mark.parametrize(
    ("changes", "kind"),
    [
        ({"policy_version": 1}, "unacknowledged"),
        ({"lost": [[2, 5]]}, "lost"),
        ({"position": 9}, "lost"),
    ],
)
def test_what_blocks_every_scope(scope, changes, kind):
    topic = Topic("w1", "w2")
    drain, version = topic.drain(stages="new-turns", **scope), topic.state.version
    assert kinds(drain, frontiers(version)) == kinds(drain, frontiers(version + 5)) == []
    assert kinds(drain, frontiers(version, **changes)) == [(3, kind)]
    assert (3, "no-frontier") in kinds(drain, {})


def test_only_admitted_turns_in_scope_block():
    topic = Topic()
    drain, version = topic.drain(partition=3, stages="new-turns"), topic.state.version
    assert kinds(drain, frontiers(version, open_by_cordon={drain.id: 2})) == [(3, "open")]
    assert kinds(drain, frontiers(version, held=5, open_by_cordon={drain.id: 0, "d9": 1})) == []
    assert kinds(topic.drain(partition=0), frontiers(version, lost=[[1, 2]])) == [
        (0, "unacknowledged")
    ]


def test_a_worker_is_judged_by_its_process_under_any_writer():
    topic = Topic("w1", "w2")
    drain, version = topic.drain(worker="w1"), topic.state.version
    assert kinds(drain, frontiers(version, holders=[holder("w1", owns=True)])) == [(3, "owns")]
    assert kinds(drain, frontiers(version, holders=[holder("w1-restarted", owns=True)])) == []
    topic.goodbye("w1")
    assert kinds(drain, frontiers(version + 1, holders=[holder("w1")])) == [(3, "keeps")]


def test_a_drain_widens_on_acknowledgment_and_time_and_is_reported_once():
    topic = Topic()
    drain = topic.drain(all=True, stages="new-sessions=2s", deadline="9s")
    first = topic.state.version

    def due(known, now):
        return [command.action for command in pacing.due(topic.state, known, STARTS, now)]

    assert {kind for _, kind in kinds(drain, frontiers(first))} == {"stage"}
    assert due(frontiers(first), 2999) == due(frontiers(first, policy_version=0), 3000) == []
    assert (due(frontiers(first), 3000), due({}, 10_000)) == (["widen"], ["deadline"])
    topic.send("widen", drain=drain.id, stage="new-sessions")
    assert {kind for _, kind in kinds(drain, frontiers(first))} == {"unacknowledged"}
    [report] = pacing.due(topic.state, frontiers(first + 1), STARTS, 10_000)
    assert (report.action, report.evidence) == ("drained", [7] * 4)
    topic.send(**report.given())
    assert (due(frontiers(first + 1), 10_000), pacing.unfinished(topic.state)) == ([], False)
