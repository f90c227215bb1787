"""A worker's metrics at the moment of a scrape."""

from drainline.reading.unread import unread_offsets
from drainline.runtime.context import Context
from drainline.runtime.scheduler import Scheduler
from drainline.telemetry import metrics
from drainline.telemetry.metrics import Sample


async def measure(context: Context, scheduler: Scheduler, ready: bool) -> list[Sample]:
    owned = scheduler.load().owned
    # A full worker stops reading, so most of what waits for it is still in Kafka.
    unread = await unread_offsets(
        context.log, context.names.turns, owned, lambda p: owned[p].position
    )
    load, now = scheduler.load(), context.clock.now()
    return [
        Sample(metrics.READY, ready),
        Sample(metrics.RUNNING, load.running),
        Sample(metrics.CAPACITY, context.pool.concurrency),
        Sample(metrics.RUNNABLE, load.ready + sum(unread.values())),
        Sample(metrics.OLDEST_WAIT, max(0, now - (load.since or now)) / 1000),
        *context.stats.samples(),
    ]
