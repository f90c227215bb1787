"""Tenants take turns."""

from hypothesis import given
from hypothesis import strategies as st

from drainline.protocol.line import Line


def lined_up(sessions, most=None):
    line = Line(lambda session: session[0], most)
    for since, session in enumerate(sessions.split()):
        line.add(session, None, since)
    return line


def one_at_a_time(line):
    while place := line.next():
        line.release(line.serve(place.session))
        yield place.session


def test_tenants_alternate_and_each_serves_its_oldest_first():
    line = lined_up("a1 a2 a3 a4 b1 b2 c1")
    assert " ".join(one_at_a_time(line)) == "a1 b1 c1 a2 b2 a3 a4"


def test_a_tenant_that_holds_nothing_goes_before_one_that_holds_the_rest():
    line = lined_up("a1 a2 a3")
    line.serve("a1")
    line.add("b1", None, 9)
    assert line.next().session == "b1"


def test_a_turn_that_wakes_goes_before_new_ones():
    line = lined_up("a1 b1")
    line.add("b2", None, 9, new=False)
    assert list(one_at_a_time(line)) == ["b2", "a1", "b1"]


def test_a_tenant_at_its_most_is_passed_over_until_it_gives_one_back():
    line = lined_up("a1 a2", most=1)
    held = line.serve("a1")
    assert (line.next(), line.claims) == (None, 1)
    line.release(held)
    assert line.next().session == "a2"


SESSIONS = st.sampled_from(["a1", "a2", "a3", "b1", "b2", "c1"])


@given(st.lists(st.tuples(st.sampled_from("++-sr"), SESSIONS)))
def test_it_agrees_with_counting_afresh(steps):
    line, waiting, held = Line(lambda session: session[0], 2), {}, []
    for since, (action, session) in enumerate(steps):
        if action == "+":
            line.add(session, None, waiting.setdefault(session, since))
        elif action == "-":
            line.discard(session)
            waiting.pop(session, None)
        elif action == "s" and (place := line.next()):
            held.append(line.serve(place.session))
            del waiting[place.session]
        elif action == "r" and held:
            line.release(held.pop(0))
        holds = {t: sum(each.name == t for each in held) for t in "abc"}
        assert line.claims == sum(min(2, holds[t] + sum(s[0] == t for s in waiting)) for t in holds)
        eligible = [s for s in waiting if holds[s[0]] < 2]
        if place := line.next():
            own = [s for s in eligible if s[0] == place.session[0]]
            assert place.session == min(own, key=waiting.get)
            assert holds[place.session[0]] == min(holds[s[0]] for s in eligible)
        assert bool(place) == bool(eligible)
