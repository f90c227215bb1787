"""The benchmarks' own checks and arithmetic. Nothing here is timed."""

from xml.etree import ElementTree

import pytest

from benchmarks import chart, compare
from benchmarks.load import BODY, Tally, Workload
from benchmarks.report import Row


@pytest.mark.parametrize("second", [(1, BODY), (3, BODY), (2, "")], ids=["repeat", "gap", "body"])
def test_a_wrong_reply_ends_the_run(second):
    tally = Tally(Workload(1))
    [session] = tally.counts
    tally.replied(session, (1, BODY), 0)
    with pytest.raises(RuntimeError, match="Turn 2 of"):
        tally.replied(session, second, 0)


def test_a_target_is_judged_by_the_ratio_of_medians():
    assert Row("x", [1, 3, 90], [2], "≤ 1.5").cells()[1:] == [
        *("3.0 (1.0 to 90.0)", "2.0", "1.50", "≤ 1.5: met")
    ]
    assert Row("x", [1, 3, 90], [2], "≥ 3").cells()[-1] == "≥ 3: **missed**"


def test_effects_are_compared_with_restates_steps_and_absent_peers_are_left_out():
    figures = {title: {"Drainline": [6]} for title in compare.WORKLOADS}
    figures[compare.STEPS]["Restate"] = [3]
    assert [(row.value, row.met) for row in compare.targets(figures)] == [(2, False), (2, True)]


def test_bars_are_in_proportion():
    drawn = ElementTree.fromstring(chart.draw({"a < b": {"Drainline": [1], "Peer": [2]}}))
    ours, theirs = (int(bar.get("width")) for bar in drawn.findall("{*}rect")[1:])
    assert 2 * ours == theirs
