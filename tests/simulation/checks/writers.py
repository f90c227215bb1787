"""One writer, as handlers and hooks saw it. `books` checks the same in the journal."""

from collections import defaultdict
from itertools import combinations, pairwise

from tests.simulation.history import NEVER


def check(history, topics):
    _counters(history, topics)
    _tokens(history, topics)
    _overlaps(history, history.runs, "two handlers at once")
    _overlaps(history, history.hooks, "two hooks at once")


def _counters(history, topics):
    """Each completed turn saw exactly the completed turns before it, and no other's changes."""
    before = defaultdict(list)
    for place in sorted(topics.completions):
        for write, event in topics.completions[place]:
            if event.outcome != "completed":
                continue
            run, seen = history.runs[event.output["run"]], before[event.session]
            seen.append(topics.inputs[place].number)
            if (event.output["count"], event.output["history"]) != (len(seen), seen):
                history.breach("wrong state", f"{place} returned {event.output}, not {seen}")
            if (run.process, run.attempt) != (history.process_of.get(write.writer), event.attempt):
                history.breach("broken run", f"{place}, attempt {event.attempt}, is from {run}")


def _tokens(history, topics):
    """In the order of attempts, not of time: a zombie may wake up with an old token."""
    offsets = {sent.number: place[1] for place, sent in topics.inputs.items() if sent.at_home}
    for runs in _by_session(run for run in history.runs if run.token is not None):
        runs.sort(key=lambda run: (offsets.get(run.number, NEVER), run.attempt))
        for earlier, later in pairwise(runs):
            if later.token <= earlier.token:
                history.breach("token did not rise", f"{later} follows {earlier}")


def _overlaps(history, spans, rule):
    """Only a fenced process may still be at work on a session that has gone elsewhere."""
    for spans_of_session in _by_session(spans):
        for first, second in combinations(spans_of_session, 2):
            if second.began < first.ended and (
                first.process == second.process
                or not any(history.ousted(s.process, second.began) for s in (first, second))
            ):
                history.breach(rule, f"{first} and {second}")


def _by_session(spans):
    found = defaultdict(list)
    for span in spans:
        found[span.session].append(span)
    return found.values()
