"""Run a pool inside a test: in memory, or on real Kafka."""

from drainline.testing.kafka_pool import KafkaPool
from drainline.testing.memory_pool import MemoryPool

__all__ = ["KafkaPool", "MemoryPool"]
