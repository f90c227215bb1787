"""A delayed turn runs once and not early, a schedule's runs never overlap, and a message that a
turn has taken is dealt with once."""

from collections import defaultdict
from itertools import pairwise


def check(history, settings, books, topics, finished):
    for one in books:
        _fired(history, one, topics)
        _delayed(history, settings, one, topics, finished)
        _scheduled(history, one)
    _taken(history, topics)


def _fired(history, books, topics):
    sent = sorted(
        (each.write.tick, each.session, each.turn["turn_id"])
        for (partition, _), each in topics.inputs.items()
        if partition == books.partition and each.by_a_timer
    )
    if sent != sorted(books.fired):
        history.breach("wrong timer", f"Timers fired {books.fired}, and sent {sent}")


def _delayed(history, settings, books, topics, finished):
    for (session, name), timer in books.delays.items():
        asked = topics.inputs[books.partition, timer.source]
        records = [
            offset
            for (partition, offset), each in topics.inputs.items()
            if (partition, each.session) == (books.partition, session)
            and each.by_a_timer
            and each.turn["turn_id"] == name
            and not any(offset in loss for loss in books.losses)
        ]
        what = f"{name} of {session}, with records {records}"
        if len(records) > 1 or (finished and not (records and records[0] in books.turns)):
            history.breach("delayed turn not run once", what)
        elif records and (turn := books.turns.get(records[0])):
            late = topics.inputs[books.partition, turn.offset].write.time - asked.write.time
            if timer.revoked and turn.attempt:
                history.breach("cancelled timer ran", what)
            if (
                not timer.revoked
                and late < asked.turn["delay"] - 2 * settings.skew_ms / 1000 - 0.002
            ):
                history.breach("timer fired early", f"{what}, after {late:.3f}s")


def _scheduled(history, books):
    runs = defaultdict(list)
    for tick, session, turn_id in books.fired:
        if (session, turn_id) not in books.delays:
            runs[session].append((tick, turn_id))
    first = {}
    for turn in books.turns.values():
        first.setdefault((turn.session, turn.turn_id), turn)
    for session, fired in runs.items():
        for (before, earlier), (tick, later) in pairwise(fired):
            turn = first.get((session, earlier))
            removed = any(before <= at <= tick for at in books.unscheduled[session])
            if turn and turn.ended > tick and not removed:
                history.breach("runs overlap", f"#{tick} sends {later} while {turn} is open")


def _taken(history, topics):
    seen, ended = set(), set()
    for write, event in (pair for found in topics.completions.values() for pair in found):
        if taker := event.annotations.get("taken_by"):
            ended.add((write.tick, event.session, taker, event.turn_id))
        elif event.outcome == "completed":
            took = event.output.get("took", ())
            seen |= {(write.tick, event.session, event.turn_id, each) for each in took}
    history.counts["taken turn"] += len(ended)
    if seen != ended:
        history.breach("wrong take", f"Only seen: {seen - ended}. Only ended: {ended - seen}")
