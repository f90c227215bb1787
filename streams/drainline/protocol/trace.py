"""What one turn has recorded on its way: the material of a replay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

from drainline.protocol.entries import Answer, Doubt, Intent, Mark, Result, Signal, Step, Wait

HAPPENED, NOT_HAPPENED, UNKNOWN = "happened", "not_happened", "unknown"


class Trace:
    def __init__(self, marks: Iterable[Mark] = ()) -> None:
        self.length = 0
        self.done: dict[str, Step | Result | Answer] = {}
        """Calls that are over. A replay gets these and runs nothing."""
        self.intents: dict[str, Intent] = {}
        """The newest intent of each effect."""
        self.pending: dict[str, str | None] = {}
        """Effects with an intent and no result, each with the reason for doubt, if recorded."""
        self.results: dict[str, Result] = {}
        """The newest result of each effect, which may allow another try."""
        self.tries: dict[str, int] = defaultdict(int)
        self.waits: dict[str, Wait] = {}
        """Waits that have begun and have no answer."""
        self.used: set[int] = set()
        """The input offsets of the signals that have answered a wait."""
        for mark in marks:
            self.add(mark)

    def add(self, mark: Mark) -> None:
        self.length += 1
        if isinstance(mark, Intent):
            self.intents[mark.id], self.pending[mark.id] = mark, None
            self.tries[mark.id] += 1
        elif isinstance(mark, Doubt):
            self.pending[mark.id] = mark.error
        elif isinstance(mark, Wait):
            self.waits[mark.id] = mark
        elif isinstance(mark, Result):
            del self.pending[mark.id]
            self.results[mark.id] = mark
            if mark.happened or mark.error is not None:
                self.done[mark.id] = mark
        else:
            self.done[mark.id] = mark
            if isinstance(mark, Answer):
                self.waits.pop(mark.id, None)
                if mark.source is not None:
                    self.used.add(mark.source)

    def ids(self) -> set[str]:
        return {*self.done, *self.intents, *self.waits}

    def effects(self) -> list[dict[str, str]]:
        """Every effect that began, as a completion lists them."""
        return [
            {"id": id, "name": intent.name, "key": intent.key, "status": self._status(id)}
            for id, intent in self.intents.items()
        ]

    def answer_for(self, wait: Wait, signals: Sequence[Signal]) -> Signal | None:
        """The signal that answers a wait: one meant for it, else the oldest of its name."""
        own = wait_id(wait.offset, wait.id)
        fitting = (
            signal
            for signal in signals
            if signal.name == wait.name
            and signal.source not in self.used
            and signal.wait_id in (None, own)
            and (wait.until is None or signal.at <= wait.until)
        )
        return min(fitting, key=lambda signal: signal.wait_id is None, default=None)

    def _status(self, id: str) -> str:
        if id in self.pending:
            return UNKNOWN
        result = self.done.get(id)
        return HAPPENED if isinstance(result, Result) and result.happened else NOT_HAPPENED


def wait_id(offset: int, id: str) -> str:
    """With the turn's offset, so that an answer for a failed run does not fit its retry."""
    return f"{id}@{offset}"


def carried_into_retry(marks: Sequence[Mark], offset: int) -> Iterator[Mark]:
    """The marks that a retry starts with: all that succeeded, and no failure that ended the turn.

    A failure after which the turn began another effect stays. The handler has acted on it, and a
    success now could take a second path to the same end.
    """
    trace = Trace(marks)
    places = {id(mark): place for place, mark in enumerate(marks)}
    last_intent = max((places[id(intent)] for intent in trace.intents.values()), default=-1)
    for name, mark in trace.done.items():
        if _succeeded(mark) or places[id(mark)] < last_intent:
            if isinstance(mark, Result):
                yield replace(trace.intents[name], offset=offset)
            yield replace(mark, offset=offset)


def _succeeded(mark: Step | Result | Answer) -> bool:
    if isinstance(mark, Answer):
        return mark.value is not None
    return mark.happened if isinstance(mark, Result) else mark.error is None
