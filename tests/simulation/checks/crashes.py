"""A turn that kills its workers is stopped, and takes no other turn with it."""

from collections import Counter


def check(history, settings, books, topics):
    for one in books:
        for turn in one.turns.values():
            if turn.crashes < settings.max_attempts or turn.offset not in one.outcomes:
                continue
            history.counts["aborted for crashes"] += one.outcomes[turn.offset][0] == "aborted"
            script = topics.inputs[one.partition, turn.root].script
            # In a storm, any turn can be unlucky that often.
            if settings.weather == "poison" and "kills" not in script:
                history.breach("blamed for a stranger", f"partition {one.partition} has {turn}")
    if settings.weather == "poison":
        # The first may be uncounted, because its start was never committed.
        for number, kills in Counter(history.kills).items():
            if kills > settings.max_attempts + 1:
                history.breach("killed too often", f"input {number} killed {kills} workers")
