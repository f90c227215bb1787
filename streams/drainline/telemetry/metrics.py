"""Every metric, and the plain values that a process keeps of them. No label holds a session."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

COUNTER, GAUGE, HISTOGRAM = "counter", "gauge", "histogram"
BOUNDS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 900, 3600)
"""Of every histogram's buckets, in seconds."""


@dataclass
class Histogram:
    counts: list[int] = field(default_factory=lambda: [0] * (len(BOUNDS) + 1))
    sum: float = 0.0

    def add(self, seconds: float) -> None:
        self.counts[bisect_left(BOUNDS, seconds)] += 1
        self.sum += seconds


class Metric(NamedTuple):
    name: str
    """Without the prefix `drainline_`."""
    kind: str
    help: str
    labels: tuple[str, ...] = ()


class Sample(NamedTuple):
    metric: Metric
    value: float | Histogram
    labels: Iterable[object] = ()


_BY_PARTITION = ("partition",)

READY = Metric("worker_ready", GAUGE, "1 while the worker may start turns.")
OUTCOMES = Metric("outcomes_total", COUNTER, "Events that this worker committed.", ("outcome",))
LATENCY = Metric("turn_seconds", HISTOGRAM, "From a turn's admission to its final outcome.")
COMMITS = Metric("commit_seconds", HISTOGRAM, "How long a transaction took.")
FENCES = Metric("fences_total", COUNTER, "Other workers' writers that this worker fenced.")
WRITERS_ENDED = Metric(
    "writers_ended_total", COUNTER, "This worker's writers that were fenced or failed.", ("cause",)
)
RUNNING = Metric("running_turns", GAUGE, "Handlers that are running.")
CAPACITY = Metric("capacity_turns", GAUGE, "How many handlers may run at once.")
RUNNABLE = Metric("runnable_turns", GAUGE, "Turns that wait for a slot, and input not yet read.")
OLDEST_WAIT = Metric("oldest_wait_seconds", GAUGE, "The longest that one of those has waited.")

FRONTIER_AGE = Metric(
    "frontier_age_seconds", GAUGE, "Since this ledger last published the frontier.", _BY_PARTITION
)
OPEN = Metric("open_turns", GAUGE, "Turns without a final outcome.", ("partition", "status"))
OLDEST_OPEN = Metric(
    "oldest_open_turn_seconds", GAUGE, "The age of the oldest admitted or held turn.", _BY_PARTITION
)
UNRESOLVED = Metric(
    "unresolved_effects", GAUGE, "Effects that wait for an operator's verdict.", _BY_PARTITION
)
LIMITED = Metric("limited_turns", GAUGE, "Turns parked for a limit.", ("partition", "limit"))
UNREAD = Metric("unread_records", GAUGE, "Input offsets that no owner has read.", _BY_PARTITION)
LOST = Metric("lost_records", GAUGE, "Input offsets that were deleted unread.", _BY_PARTITION)
OWNED = Metric("partition_owned", GAUGE, "1 while the partition has an owner.", _BY_PARTITION)
PARTITIONS = Metric("partitions", GAUGE, "How many partitions the pool has.")
WORKERS = Metric("workers", GAUGE, "Workers that may start turns.", ("version",))
SHARE = Metric("version_share", GAUGE, "The version's share of new turns, 0 to 1.", ("version",))
DRAINS = Metric("unfinished_drains", GAUGE, "Drains that are not yet proved.", ("overdue",))
