"""The log port on Apache Kafka, through librdkafka."""

from drainline.kafka.connection import Connection
from drainline.kafka.log import KafkaLog

__all__ = ["Connection", "KafkaLog"]
