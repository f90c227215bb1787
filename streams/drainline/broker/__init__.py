"""Apache Kafka on this machine, from Apache's own jars, for development and tests."""

from drainline.broker.java import java_command
from drainline.broker.local import LocalBroker
from drainline.broker.settings import KAFKA_VERSION

__all__ = ["KAFKA_VERSION", "LocalBroker", "java_command"]
