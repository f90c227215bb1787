"""What one turn has recorded on its way: the material of a replay."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence

from drainline.protocol.entries import Answer, Cut, Doubt, Intent, Mark, Result, Signal, Step, Wait

HAPPENED, NOT_HAPPENED, UNKNOWN = "happened", "not_happened", "unknown"

_NOTE = re.compile(
    r"%((graph|facts)(:\w+)?/|more@|woken|writes@|backoff@)|(.*/)?%(again#|patched:)", re.DOTALL
)
"""Users' names have their % escaped."""


class Trace:
    def __init__(
        self, marks: Iterable[Mark] = (), *, loose: int = 0, unwinding: Collection[str] = ()
    ) -> None:
        self.loose = loose
        """The marks below this place are in format 1, so release 1 may have written any of them."""
        self.unwinding = unwinding
        """Calls that such marks show to have been cancelled, and whose cut was yet to come."""
        self.marks: list[Mark] = []
        self.done: dict[str, Step | Result | Answer] = {}
        """Calls that are over. A replay gets these and runs nothing."""
        self.intents: dict[str, Intent] = {}
        """The newest intent of each effect."""
        self.pending: dict[str, str | None] = {}
        """Effects with an intent and no result, each with the reason for doubt, if recorded."""
        self.children: dict[str, bool] = {}
        """Calls of children that have no result, each with whether it has been cut short."""
        self.results: dict[str, Result] = {}
        """The newest result of each effect, which may allow another try."""
        self.tries: dict[str, int] = defaultdict(int)
        self.waits: dict[str, Wait] = {}
        """Waits that have begun, and have neither an answer nor been cut short."""
        self.cut: dict[str, Cut] = {}
        """Calls whose cancel reached the handler, in place of any result that they have."""
        self.used: set[int] = set()
        """The input offsets of the signals that have answered a wait."""
        for mark in marks:
            self.add(mark)

    def add(self, mark: Mark) -> None:
        self.marks.append(mark)
        if self.cut and not isinstance(mark, Doubt | Result):
            self.cut.pop(mark.id, None)  # A framework has made the call again.
        if isinstance(mark, Cut):
            self.cut[mark.id] = mark
            if mark.id in self.children:
                self.children[mark.id] = True
            if len(self.marks) > self.loose:  # For other readers of format 1, it stays open.
                self.waits.pop(mark.id, None)
        elif isinstance(mark, Intent):
            self.intents[mark.id] = mark
            self.tries[mark.id] += 1
            if mark.callee is None:
                self.pending[mark.id] = None
            else:
                self.children[mark.id] = False
        elif isinstance(mark, Doubt):
            self.pending[mark.id] = mark.error
        elif isinstance(mark, Wait):
            self.waits[mark.id] = mark
        elif isinstance(mark, Result):
            self.results[mark.id] = mark
            if mark.id in self.children:
                del self.children[mark.id]
                is_over = mark.completion is not None  # Or a retry is going to retry the child.
            else:
                del self.pending[mark.id]
                is_over = mark.happened or mark.error is not None
            if is_over:
                self.done[mark.id] = mark
        else:
            self.done[mark.id] = mark
            if isinstance(mark, Answer):
                self.waits.pop(mark.id, None)
                if mark.source is not None:
                    self.used.add(mark.source)

    def effects(self) -> list[dict[str, str]]:
        """Every effect that began, as a completion lists them."""
        return [
            {"id": id, "name": intent.name, "key": intent.key, "status": self.status(id)}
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

    def status(self, id: str) -> str:
        if id in self.pending or id in self.children:
            return UNKNOWN
        result = self.results.get(id)
        return HAPPENED if result is not None and result.happened else NOT_HAPPENED


def is_note(id: str) -> bool:
    """Whether no call waits for the `Step` of this id, so that it has no place among results."""
    return "%" in id and _NOTE.match(id) is not None


def succeeded(mark: Step | Result | Answer) -> bool:
    if isinstance(mark, Answer):
        return mark.value is not None
    if isinstance(mark, Result) and mark.completion is None:
        return mark.happened
    return mark.error is None


def wait_id(offset: int, id: str) -> str:
    """With the turn's offset, so that an answer for a failed run does not fit its retry."""
    return f"{id}@{offset}"
