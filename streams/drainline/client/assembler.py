"""What a reader is shown, as a pure function of one turn's chunk records.

A cursor counts these items, so whatever changes them must also change the cursor's format.
"""

from collections.abc import Iterable, Iterator

from drainline.protocol.events import COMPLETED, Completion
from drainline.wire.chunks import Chunks, Item


class Assembler:
    """Exhaust each iterator before the next call."""

    def __init__(self) -> None:
        self._attempt, self._sequence = (-1, 0), -1
        self._shown: list[Item] = []
        self._expected: list[Item] = []
        """What earlier attempts showed from outside steps, which this one should send again."""
        self._repeated = 0

    def add(self, record: Chunks) -> Iterator[Item]:
        attempt = record.offset, record.attempt
        if (attempt, record.sequence) <= (self._attempt, self._sequence):
            return
        if record.offset > self._attempt[0] and record.keep is None and not record.sequence:
            yield from self._withdraw_all()  # Not a retry: another turn has used the id again.
        if attempt > self._attempt:
            yield from self._replay(record.keep)
        self._attempt, self._sequence = attempt, record.sequence
        for item in record.items:
            if item.reset:
                yield from self._withdraw([item.step])
            elif item.step is None and self._expects(item):
                self._repeated += 1
            else:
                if item.step is None:
                    yield from self._drop_unrepeated()
                yield from self._show([item])

    def finish(self, final: Completion) -> Iterator[Item]:
        """Only a turn that completed is sure to have got as far as its earlier attempts."""
        if final.outcome != COMPLETED:
            return
        if final.offset > self._attempt[0] and final.retry_of is None:
            yield from self._withdraw_all()
        elif (final.offset, final.attempt) == self._attempt:
            yield from self._drop_unrepeated()

    def _replay(self, keep: list[str] | None) -> Iterator[Item]:
        """Without `keep`, as when an attempt's first record is lost, every step stands."""
        kept = {None, *(self._steps() if keep is None else keep)}
        standing, lost, overtaken = [], False, False
        for item in self._shown:
            if item.step not in kept:
                lost = True
            elif item.step is None and lost:
                overtaken = True
            else:
                standing.append(item)
        if overtaken:
            # The handler streamed on from a step that never committed. That text belongs after
            # the step's rerun, and only a reset of all that came from outside steps withdraws it.
            yield from self._withdraw_all()
            yield from self._show(standing)
        else:
            yield from self._withdraw(step for step in self._steps() if step not in kept)
        self._expected, self._repeated = [item for item in standing if item.step is None], 0

    def _expects(self, item: Item) -> bool:
        return self._repeated < len(self._expected) and self._expected[self._repeated] == item

    def _drop_unrepeated(self) -> Iterator[Item]:
        if self._repeated < len(self._expected):
            self._expected = self._expected[: self._repeated]
            yield from self._withdraw([None])
            yield from self._show(self._expected)

    def _show(self, items: list[Item]) -> Iterator[Item]:
        self._shown += items
        yield from items

    def _withdraw(self, steps: Iterable[str | None]) -> Iterator[Item]:
        gone = set(steps)
        yield from (Item(step, True, "null") for step in self._steps() if step in gone)
        self._shown = [item for item in self._shown if item.step not in gone]

    def _withdraw_all(self) -> Iterator[Item]:
        return self._withdraw(self._steps())

    def _steps(self) -> list[str | None]:
        """Those that have chunks standing, in order of appearance."""
        return list(dict.fromkeys(item.step for item in self._shown))
