"""Splitting a limit, and passing its gate, on a clock that the test sets."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from drainline.protocol.quotas.gate import Gate, Terms, Ticket
from drainline.protocol.quotas.shares import LAPSE_MS, Board, Report, Usage, split, split_whole


def test_a_modest_demand_is_met_and_the_greedy_share_the_rest():
    assert split(100, [10, 500, 900]) == [10, 45, 45]
    assert split(100, [10, 30]) == [40, 60]


@given(st.integers(1, 50), st.lists(st.integers(0, 30), min_size=1, max_size=6))
def test_whole_places_never_add_up_to_more_and_none_that_is_wanted_is_left(total, wants):
    shares = split_whole(total, wants)
    assert sum(shares) <= total
    assert sum(map(min, shares, wants)) == min(total, sum(wants))


def test_the_worker_that_has_waited_longest_is_first_and_a_silent_one_lapses():
    board = Board()
    for offset, (process, granted) in enumerate([("a", 0), ("b", 0), ("a", 0)]):
        report = Report(process, 0, {"l": Usage(waiting=1, granted=granted)})
        board.read(offset, board.dated(report), 0, offset)
    assert [peer.process for peer in board.users("l")] == ["a", "b"]
    board.read(3, board.dated(Report("a", 0, {"l": Usage(waiting=1, granted=1)})), 0, 3)
    assert [peer.process for peer in board.users("l")] == ["b", "a"]
    board.lapse(2 + LAPSE_MS)
    assert [peer.process for peer in board.users("l")] == ["a"]


def test_places_that_a_worker_may_have_taken_go_to_nobody_else_until_it_says_otherwise():
    board, offsets = Board(), iter(range(9))

    def report(process, **usage):
        board.read(next(offsets), Report(process, 0, {"l": Usage(concurrency=2, **usage)}), 0, 0)
        return {peer.process: min(peer.allotted, peer.share) for peer in board.users("l")}

    assert report("a", waiting=5) == {"a": 2}
    assert report("b", waiting=5) == {"a": 1, "b": 0}
    assert report("a", held=2, waiting=3, granted=2) == {"a": 1, "b": 0}
    assert report("a", held=1, waiting=3, granted=2) == {"a": 1, "b": 1}


@given(
    st.sampled_from([Terms(None, 0, 1), Terms(None, 0, 3), Terms(1, 60_000, None)]),
    st.integers(1, 14).flatmap(lambda count: st.permutations(range(count))),
)
def test_turns_that_parked_elsewhere_keep_to_the_terms_in_whatever_order_they_call(terms, order):
    gate, tickets = Gate("w", str), [Ticket(1, bool) for _ in order]
    for number in sorted(order):
        gate.expect(str(number), 0)
    woken = [session for session, _ in gate.grant()]
    assert woken == [str(number) for number in sorted(order)[:10]]
    for number in order:
        gate.learn(terms)
        gate.join(str(number), tickets[number], 0)
        gate.share(0, [], heard=None)
        list(gate.grant())
    passed = [number for number, ticket in enumerate(tickets) if ticket.permit]
    assert passed == sorted(order)[: terms.concurrency or 1]


@given(
    st.sampled_from([Terms(1000, 60_000, None), Terms(1000, 1000, None), Terms(1000, 1000, 3)]),
    st.lists(st.sampled_from([0, 1, 100, 500]), min_size=1, max_size=40),
)
@example(Terms(1000, 60_000, None), [1] * 12 + [500] * 20)
@example(Terms(1000, 1000, None), [100] * 30)
def test_turns_that_parked_elsewhere_all_pass_and_never_in_a_burst(terms, costs):
    gate, spent, now = Gate("w", str), [], 0
    for number in range(len(costs)):
        gate.expect(str(number), 0)

    def passes(session, ticket):
        spent.append((now, ticket.cost))
        gate.leave(session, ticket, parks=False)

    while len(spent) < len(costs):
        assert now < 30 * terms.period_ms
        gate.share(now, [], heard=None)
        while granted := list(gate.grant()):
            for session, ticket in granted:
                if ticket is None:
                    gate.learn(terms)
                    gate.join(session, ticket := Ticket(costs[int(session)], bool), now)
                if ticket.permit:
                    passes(session, ticket)
            gate.share(now, [], heard=None)
        now += terms.period_ms // 20
    for at, _ in spent:
        assert sum(cost for when, cost in spent if when == at) <= terms.amount / 20 + max(costs)


def calls_of(terms, arrivals, until, tick=10):
    """The time of each call. Each worker's arrive at its times."""
    board, calls = Board(), []
    gates = {name: Gate(name, str) for name in arrivals}
    for now in range(0, until, tick):
        board.lapse(now)
        for name, gate in gates.items():
            gate.learn(terms)
            for number in range(arrivals[name].count(now)):
                gate.join(f"{now}-{number}", Ticket(1, bool), now)
            gate.share(now, board.users("l"), heard=True)
            for session, ticket in list(gate.grant()):
                gate.leave(session, ticket, parks=False)
                calls.append(now)
            if not gate.is_idle and not now % 500:
                board.read(now, Report(name, 0, {"l": gate.usage()}), now, now)
    return calls


@pytest.mark.parametrize("workers", [1, 3])
def test_workers_with_a_backlog_keep_to_the_rate_together(workers):
    calls = calls_of(Terms(600, 60_000, None), dict.fromkeys("abc"[:workers], [0] * 700), 60_000)
    assert 600 <= len(calls) <= 660
    assert 95 <= sum(20_000 <= at < 30_000 for at in calls) <= 105


def test_a_quiet_worker_leaves_its_share_to_a_busy_one_and_never_waits():
    quiet = list(range(1250, 20_000, 1000))
    calls = calls_of(Terms(20, 1000, None), {"busy": [0] * 500, "quiet": quiet}, 20_000)
    assert 360 <= len(calls) <= 440
    assert set(quiet) <= set(calls)


def test_workers_that_call_seldom_do_not_each_get_the_whole_rate():
    arrivals = {name: list(range(n * 2000, 600_000, 6000)) for n, name in enumerate("abc")}
    assert len(calls_of(Terms(6, 60_000, None), arrivals, 600_000, tick=500)) <= 60 + 3


def test_readers_that_began_at_different_reports_come_to_agree_on_who_is_next():
    boards = {"a": Board(), "b": Board()}
    for offset, process in enumerate("abab" * 2):
        report = Report(process, offset, {"gpu": Usage(waiting=1, concurrency=1)})
        boards[process].dated(report)
        for reader, board in boards.items():
            if (reader, offset) != ("a", 0):  # It missed its own first.
                board.read(offset, report, 0, 0)
    holders = [[p.process for p in each.users("gpu") if p.allotted] for each in boards.values()]
    assert holders == [["b"], ["b"]]
