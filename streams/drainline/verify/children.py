"""Calls between sessions. A letter in one journal commits with an entry in another."""

import json
from collections.abc import Iterable
from typing import Any, NamedTuple

from drainline.verify.cursor import Cursor
from drainline.verify.records import Plain, home_of
from drainline.verify.report import ONE_OUTCOME, Place
from drainline.verify.turn import Turn


class _Half(NamedTuple):
    at: Place
    other: int
    """The partition whose journal must have the other half."""
    said: Any


class Pairs:
    """Each call with its summons, and each child's end with its response. One serves a pool."""

    def __init__(self, partitions: int) -> None:
        self._partitions = partitions
        self._single: dict[tuple[str, str, int], tuple[bool, _Half]] = {}
        """By what it is, the child's id and the parent's offset; and whether it is the letter."""

    def called(self, at: Place, turn: Turn, intent: Plain) -> None:
        sessions = [*turn.ancestors, turn.session]
        if intent["callee"] in sessions:
            at.flag(ONE_OUTCOME, "child", f"Input {turn.offset} calls the session of an ancestor.")
        said = intent["callee"], sessions, turn.turn_id, turn.offset, intent["id"]
        self._add(("call", intent["key"], turn.offset), False, at, intent["callee"], said)

    def summoned(self, at: Place, summons: Plain) -> None:
        caller = json.loads(summons["caller"])
        said = summons["session"], *(caller[n] for n in ("sessions", "turn_id", "offset", "call"))
        key = "call", summons["turn_id"], summons["run"]
        self._add(key, True, at, caller["sessions"][-1], said)

    def ended(self, at: Place, turn_id: str, caller: Plain, offset: int, outcome: str) -> None:
        key, said = ("end", turn_id, caller["offset"]), (at.partition, offset, outcome)
        self._add(key, False, at, caller["sessions"][-1], said)

    def responded(self, at: Place, result: Plain) -> None:
        event = json.loads(result["completion"])
        said = event["partition"], event["offset"], event["outcome"]
        self._add(("end", event["turn_id"], result["offset"]), True, at, event["session"], said)

    def conclude(self, journals: Iterable[Cursor]) -> None:
        by_partition = {journal.partition: journal for journal in journals}
        for (what, turn_id, _), (is_letter, half) in self._single.items():
            own, other = by_partition[half.at.partition], by_partition[half.other]
            if half.at.offset >= own.due:
                continue
            if other.start or other.position < other.extent.end:
                half.at.report.skip(
                    f"Calls to and from partition {half.other} whose other half is trimmed, or "
                    "lies behind an open transaction."
                )
            else:
                lacks = "does not know of it" if is_letter else "is not told"
                found = (
                    f"This is the {what} of child {turn_id}, and partition {half.other} {lacks}."
                )
                half.at.flag(ONE_OUTCOME, "unpaired", found)

    def _add(
        self, key: tuple[str, str, int], is_letter: bool, at: Place, session: str, said: Any
    ) -> None:
        if key not in self._single:
            self._single[key] = is_letter, _Half(at, home_of(session, self._partitions), said)
            return
        was_letter, half = self._single.pop(key)
        if was_letter == is_letter or (half.other, half.said) != (at.partition, said):
            found = (
                f"The {key[0]} of child {key[1]} is {said!r:.300} here. Offset {half.at.offset} "
                f"of partition {half.at.partition} repeats or contradicts it: {half.said!r:.300}."
            )
            at.flag(ONE_OUTCOME, "unpaired", found)


class Mailbox:
    """One partition's summonses. Each is collected once, for the record that is named next."""

    def __init__(self, pairs: Pairs) -> None:
        self.pairs = pairs
        self._callers: dict[tuple[str, str], Plain] = {}
        self._collected: tuple[int, str, str, Plain] | None = None

    def learn(self, summons: Plain) -> None:
        self._callers[summons["session"], summons["turn_id"]] = json.loads(summons["caller"])

    def collect(self, at: Place, entry: Plain) -> None:
        if entry["source"] is None:
            return
        key = entry["session"], entry["turn_id"]
        if (caller := self._callers.pop(key, None)) is None or self._collected is not None:
            at.flag(ONE_OUTCOME, "child", f"Child {key[1]} is let in out of turn, or uncalled.")
        else:
            self._collected = entry["source"], *key, caller

    def admitted(self, at: Place, entry: Plain) -> Plain | None:
        """Returns the turn's caller."""
        collected, self._collected = self._collected, None
        caller: Plain | None = json.loads(entry["caller"] or "null")
        if collected != (caller and (entry["offset"], entry["session"], entry["turn_id"], caller)):
            found = f"Input {entry['offset']} is admitted as another's child than was summoned."
            at.flag(ONE_OUTCOME, "child", found)
        return caller

    def dismissed(self, at: Place, entry: Plain) -> None:
        if self._collected is not None:
            (_, _, turn_id, caller), self._collected = self._collected, None
            self.pairs.ended(at, turn_id, caller, entry["offset"], entry["outcome"])
