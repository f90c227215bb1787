"""Pair each final outcome in one partition's journal with its one final completion."""

from array import array
from collections import defaultdict
from hashlib import sha256
from typing import NamedTuple

from drainline.verify.cursor import Cursor
from drainline.verify.ids import Ids
from drainline.verify.records import COMPLETION, Plain, Unreadable
from drainline.verify.report import ONE_OUTCOME, Place

_LOOK_AHEAD = 2000
"""Completions held while the journal catches up. The two are in nearly the same order."""
_COMPARED = ("session", "turn_id", "outcome", "attempt", "worker", "partition", "duplicate_of")


class Outcome(NamedTuple):
    at: Place
    writer: str
    fields: Plain
    """What its completion must say."""


class _Event(NamedTuple):
    offset: int
    fields: Plain


def fingerprint(event: bytes | None) -> str:
    return sha256(event or b"").hexdigest()[:24]


class Completions:
    def __init__(self, cursor: Cursor, ids: Ids, journal_due: int) -> None:
        self.cursor, self._ids, self._journal_due = cursor, ids, journal_due
        self._outcomes: dict[int, Outcome] = {}
        self._events: dict[int, list[_Event]] = defaultdict(list)
        """Both by input offset, until they are paired."""
        self._paired = array("q")
        self._first_paired: dict[str, int] = {}
        self._entered: dict[str, list[int]] = defaultdict(list)

    def entered(self, at: Place, writer: str) -> None:
        """Note that this writer read the journal through this record before it wrote more."""
        self._entered[writer].append(at.offset)

    def expect(self, offset: int, outcome: Outcome) -> None:
        self._outcomes[offset] = outcome
        self._pair(offset)

    async def keep_up(self) -> None:
        while self._outcomes and len(self._events) < _LOOK_AHEAD and await self._read():
            pass

    async def read_on(self) -> None:
        while await self._read():
            pass
        if self._missing():
            self.cursor.persist()
            while await self._read():
                pass

    def unexplained(self) -> list[tuple[int, _Event]]:
        """The completions whose outcome must be in the journal, and has not been seen."""
        events = ((offset, event) for offset, some in self._events.items() for event in some)
        return [(offset, event) for offset, event in events if event.offset < self.cursor.due]

    def conclude(self) -> None:
        for offset, outcome in self._missing():
            found = f"Input {offset} ends as {outcome.fields['outcome']!r}, with no completion."
            outcome.at.flag(ONE_OUTCOME, "no-completion", found)
        doubled = set(self._events).intersection(self._paired)
        for offset, event in self.unexplained():
            what = f"input {offset} of session {event.fields['session']!r}"
            if offset in doubled:
                check, found = "doubled-completion", f"This is a second final completion of {what}."
            else:
                check, found = "no-outcome", f"This completes {what}, but the journal does not."
            self.cursor.at(event.offset).flag(ONE_OUTCOME, check, found)

    def _missing(self) -> list[tuple[int, Outcome]]:
        return [
            (offset, outcome)
            for offset, outcome in self._outcomes.items()
            if outcome.at.offset < self._journal_due and self._survives(outcome)
        ]

    def _survives(self, outcome: Outcome) -> bool:
        """Whether this outcome's completion was written after one that retention has spared.

        One writer's completions are in its journal's order, but those of two may interleave.
        """
        if not self.cursor.start:
            return True
        here = outcome.at.offset
        if self._first_paired.get(outcome.writer, here) < here:
            return True
        oldest = min(self._first_paired.values(), default=here)
        return any(oldest < entered < here for entered in self._entered[outcome.writer])

    async def _read(self) -> bool:
        start = self.cursor.start
        record = await self.cursor.take()
        if self.cursor.start != start:
            self._first_paired.clear()  # Retention overtook the reader.
            self._events.clear()
        if record is None:
            return False
        try:
            event = COMPLETION.read(record.value)
        except Unreadable as error:
            found = f"This is not a completion: {error}."
            self.cursor.at(record.offset).flag(ONE_OUTCOME, "unreadable", found)
            return True
        if event["is_final"]:
            fields = {name: event[name] for name in _COMPARED}
            fields.update(key=record.key or b"", content=fingerprint(record.value))
            self._events[event["offset"]].append(_Event(record.offset, fields))
            self._pair(event["offset"])
        return True

    def _pair(self, offset: int) -> None:
        if offset not in self._outcomes or offset not in self._events:
            return
        outcome, (place, fields) = self._outcomes.pop(offset), self._events[offset].pop(0)
        if not self._events[offset]:
            del self._events[offset]
        self._paired.append(offset)
        first = self._first_paired.get(outcome.writer, outcome.at.offset)
        self._first_paired[outcome.writer] = min(first, outcome.at.offset)
        at = self.cursor.at(place)
        expected = {"partition": at.partition, "key": fields["session"].encode(errors="replace")}
        differences = [
            f"{name} is {fields[name]!r:.300}, not {value!r:.300}"
            for name, value in (expected | outcome.fields).items()
            if fields[name] != value
        ]
        if differences:
            found = (
                f"The completion of input {offset} differs from journal offset "
                f"{outcome.at.offset}: {'; '.join(differences)}."
            )
            at.flag(ONE_OUTCOME, "completion-mismatch", found)
        if fields["outcome"] == "duplicate":
            self._check_duplicate(at, offset, fields)

    def _check_duplicate(self, at: Place, offset: int, fields: Plain) -> None:
        session, turn_id, original = fields["session"], fields["turn_id"], fields["duplicate_of"]
        earlier = original is not None and original < offset
        if not (earlier and self._ids.used_by(session, turn_id, original)):
            found = (
                f"Input {offset} is called a duplicate of input {original}, which is not an "
                f"earlier turn {turn_id!r} of session {session!r}."
            )
            at.flag(ONE_OUTCOME, "false-duplicate", found)
