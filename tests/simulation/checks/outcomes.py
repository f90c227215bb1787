"""One outcome: the turns topic, the journal and the completions tell the same story."""

import json
from collections import defaultdict

from drainline.wire.events import decode_completion
from tests.simulation.network import NAMES, read_batch
from tests.simulation.workload import MAX_ATTEMPTS, home


class Sent:
    """A record of the turns topic. Junk has no number."""

    def __init__(self, write, partitions):
        self.write, self.origin = write, dict(write.record.headers).get("drainline-origin")
        self.session = self.number = None
        self.turn, self.script = {}, {}
        try:
            self.session = write.record.key.decode()
            turn = json.loads(write.record.value)
            self.turn, self.script, self.number = turn, turn["input"], turn["input"]["number"]
        except (AttributeError, LookupError, TypeError, ValueError):
            pass
        self.at_home = not self.session or home(self.session, partitions) == write.partition


class Topics:
    """Inputs and their completions, by the input's partition and offset."""

    def __init__(self, history):
        partitions = history.decisions[0].command.partition_count
        self.inputs = {
            (w.partition, w.offset): Sent(w, partitions) for w in history.on(NAMES.turns)
        }
        self.completions = defaultdict(list)
        for write in history.on(NAMES.completions):
            event = decode_completion(write.record.value)
            self.completions[event.partition, event.offset].append((write, event))


class Unanswered:
    """Call it for the input that the journal has yet to account for."""

    def __init__(self, history):
        self._history, self._read = history, 0
        self._sent, self._answered = set(), set()

    def __call__(self):
        for write in self._history.writes[self._read :]:
            if write.topic == NAMES.turns:
                self._sent.add((write.partition, write.offset))
            elif write.topic == NAMES.journal:
                for entry in read_batch(write.record).entries:
                    self._answered.update((write.partition, o) for o in _settled_by(entry))
        self._read = len(self._history.writes)
        return sorted(self._sent - self._answered)


def _settled_by(entry):
    if type(entry).__name__ == "Lost":
        return range(entry.start, entry.end)
    return [entry.offset] if hasattr(entry, "outcome") else []


def check(history, books, topics, finished):
    ended = {(b.partition, offset) for b in books for offset in b.outcomes}
    for place in sorted((ended | topics.completions.keys()) - topics.inputs.keys()):
        history.breach("outcome without input", f"{place} is no committed record")
    copies = defaultdict(list)
    for sent in topics.inputs.values():
        copies[sent.origin].append(sent.write)
    for place, sent in topics.inputs.items():
        partition, offset = place
        outcome, write = books[partition].outcomes.get(offset, (None, None))
        lost = any(offset in loss for loss in books[partition].losses)
        if lost and not any(p == partition and offset < to for _, p, to in history.deletions):
            history.breach("input skipped or repeated", f"{place} is called lost, but is there")
        if (lost and outcome) or (finished and not lost and not outcome):
            history.breach("not one outcome", f"{place}: {outcome=}, {lost=}")
        published = [(e.outcome, w.tick) for w, e in topics.completions.get(place, ())]
        published += [("forwarded", w.tick) for w in copies[b"%d:%d" % place]]
        if published != ([(outcome, write.tick)] if outcome else []):
            journal = write and (outcome, write.tick)
            history.breach("journal and completions differ", f"{place}: {journal}, {published}")
        if outcome and outcome not in _possible(sent, books[partition]):
            rule = "wrong outcome" if sent.at_home else "stray not forwarded"
            history.breach(rule, f"{place} is {outcome}: {sent.write.record}")


def _possible(sent, books):
    if not sent.at_home:
        return ["forwarded"]
    if sent.number is None:
        return ["rejected"]
    name, offset = (sent.session, sent.turn["turn_id"]), sent.write.offset
    if any((t.session, t.turn_id) == name and t.offset < offset for t in books.turns.values()):
        return ["duplicate"]
    commands = [decision.command for decision in books.history.decisions.values()]
    if offset not in books.turns:
        return ["rejected"] if any(command.reject for command in commands) else []
    deadline = any(command.action == "deadline" for command in commands)
    if not books.turns[offset].attempt:
        return ["expired"] if deadline or "ttl" in sent.turn else []
    aborted = deadline or books.turns[offset].crashes >= MAX_ATTEMPTS
    # Any turn can time out, if its process is frozen for long enough.
    return ["failed", *["aborted"] * aborted, *["completed"] * (not sent.script.get("fails"))]
