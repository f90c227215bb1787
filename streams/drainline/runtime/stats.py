"""What one worker process has counted since it started."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from drainline.protocol.events import OUTCOMES
from drainline.protocol.state import PartitionState
from drainline.telemetry import metrics
from drainline.telemetry.metrics import Histogram, Sample

Tick = tuple[str, int | None]
"""An outcome and, if it ends an admitted turn, the ms since the admission."""


class Load(NamedTuple):
    running: int
    ready: int
    """Sessions whose next turn waits for a slot."""
    since: int | None
    """When the longest wait for a slot, or to be read, began."""
    owned: Mapping[int, PartitionState]


class Stats:
    def __init__(self) -> None:
        self.commits = Histogram()
        self.fences = 0
        self.writers_ended = Counter(fenced=0, failed=0)
        # From zero, or Prometheus would miss the first of each.
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._latency = Histogram()

    def committed(self, ticks: Iterable[Tick]) -> None:
        for outcome, ms in ticks:
            self._outcomes[outcome] += 1
            if ms is not None:
                self._latency.add(ms / 1000)

    def samples(self) -> Iterator[Sample]:
        yield from (Sample(metrics.OUTCOMES, n, [name]) for name, n in self._outcomes.items())
        yield from (Sample(metrics.WRITERS_ENDED, n, [c]) for c, n in self.writers_ended.items())
        yield Sample(metrics.LATENCY, self._latency)
        yield Sample(metrics.COMMITS, self.commits)
        yield Sample(metrics.FENCES, self.fences)
