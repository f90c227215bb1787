"""The ports, in memory: a log with Kafka's transactions and fencing, a store and a clock."""

from drainline.testing.memory.clock import MovableClock
from drainline.testing.memory.cluster import MemoryCluster
from drainline.testing.memory.log import MemoryLog
from drainline.testing.memory.store import MemoryStore

__all__ = ["MemoryCluster", "MemoryLog", "MemoryStore", "MovableClock"]
