"""What one worker process has counted since it started, and its metrics at a scrape."""

from collections import Counter
from collections.abc import Iterable

from drainline.protocol.decide.outcomes import Event
from drainline.protocol.engine.engine import Engine
from drainline.protocol.events import OUTCOMES
from drainline.reading.unread import unread_offsets
from drainline.runtime.context import Context
from drainline.telemetry import metrics
from drainline.telemetry.metrics import Histogram, Sample


class Stats:
    def __init__(self, context: Context, engine: Engine) -> None:
        self.fences = 0
        self.writers_ended = Counter(fenced=0, failed=0)
        self._context, self._engine = context, engine
        # From zero, or Prometheus would miss the first of each.
        self._outcomes = dict.fromkeys(OUTCOMES, 0)
        self._commits, self._latency = Histogram(), Histogram()

    def committed(self, seconds: float, events: Iterable[Event]) -> None:
        self._commits.add(seconds)
        for completion, _, ms in events:
            self._outcomes[completion.outcome] += 1
            if ms is not None:
                self._latency.add(ms / 1000)

    async def measure(self, ready: bool) -> list[Sample]:
        context, before = self._context, self._engine.load().positions
        # A worker reads only so far ahead, and the rest of what waits for it is still in Kafka.
        unread = await unread_offsets(
            context.log,
            context.names.turns,
            before,
            lambda partition: self._engine.position(partition) or before[partition],
        )
        load, now = self._engine.load(), context.clock.now()
        return [
            Sample(metrics.READY, ready),
            Sample(metrics.RUNNING, load.running),
            Sample(metrics.CAPACITY, context.pool.concurrency),
            Sample(metrics.RUNNABLE, load.queued + sum(unread.values())),
            Sample(metrics.OLDEST_WAIT, max(0, now - (load.since or now)) / 1000),
            *(Sample(metrics.OUTCOMES, n, [name]) for name, n in self._outcomes.items()),
            *(Sample(metrics.WRITERS_ENDED, n, [c]) for c, n in self.writers_ended.items()),
            Sample(metrics.LATENCY, self._latency),
            Sample(metrics.COMMITS, self._commits),
            Sample(metrics.FENCES, self.fences),
        ]
