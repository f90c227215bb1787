"""The uses of each turn id on one partition."""

import math
import sys
from dataclasses import dataclass

from drainline.verify.records import Plain
from drainline.verify.report import ONE_OUTCOME, Place


@dataclass(slots=True)
class _Use:
    offset: int
    earlier: "_Use | None"
    until: float = math.inf


class Ids:
    def __init__(self, partition: int) -> None:
        self._partition = partition
        self._uses: dict[tuple[str, str], _Use] = {}

    def unnamed(self, offset: int) -> str:
        """The id of a turn that was sent without one. It cannot repeat, so it is not kept."""
        return f"@{self._partition}:{offset}"

    def admit(self, at: Place, entry: Plain) -> None:
        key = sys.intern(entry["session"]), entry["turn_id"]
        if entry["turn_id"] == self.unnamed(entry["offset"]):
            return
        last = self._uses.get(key)
        if last is not None and entry["at"] < last.until:
            found = (
                f"Input {entry['offset']} is admitted as turn {key[1]!r} of session {key[0]!r}, "
                f"within the dedup window of input {last.offset}."
            )
            at.flag(ONE_OUTCOME, "ran-twice", found)
        self._uses[key] = _Use(entry["offset"], last)

    def finish(self, session: str, turn_id: str, entry: Plain) -> None:
        use = self._uses.get((session, turn_id))
        if use is not None and use.offset == entry["offset"]:
            use.until = -math.inf if entry["outcome"] == "rejected" else entry["remember_until"]

    def used_by(self, session: str, turn_id: str, offset: int) -> bool:
        use = self._uses.get((session, turn_id))
        while use is not None and use.offset != offset:
            use = use.earlier
        return use is not None or turn_id == self.unnamed(offset)
