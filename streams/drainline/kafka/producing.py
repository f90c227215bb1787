"""What the producers share."""

import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from drainline.kafka.link import Link
from drainline.kafka.settings import PATIENCE, Properties
from drainline.ports import Outgoing

Report = Callable[[KafkaError | None, Message], None]

NEW_PARTITION = 5.0
"""Seconds for which brokers may deny a partition that has been added."""
_LOOK_UP = 0.5


class _Owned(Producer):
    """Unlike its base, this can be referred to weakly."""


@contextmanager
def open_producer(link: Link, properties: Properties) -> Iterator[Producer]:
    """On exit, drop what is unsent. An open transaction is left to a fence or to its timeout.

    `Producer.close` would abort it, so the producer is destroyed by dropping its one reference.
    That can block, and callers get a weak one so that it happens here.
    """
    producer = link.open(_Owned, properties)
    try:
        yield weakref.proxy(producer)
    finally:
        _empty(producer)
        del producer


def _empty(producer: Producer) -> None:
    """librdkafka frees memory twice if a record fails while its producer is being destroyed."""
    deadline = time.monotonic() + PATIENCE
    while time.monotonic() < deadline:
        with suppress(KafkaException):
            producer.purge()  # This only asks the brokers' threads to drop what they hold.
            if not producer.flush(0.1):
                return


def produce(producer: Producer, record: Outgoing, report: Report | None) -> None:
    """Queue a record without blocking. Raises `BufferError` if the queue is full."""
    topic, partition, key, value, timestamp, headers, _, _ = record
    if headers:
        producer.produce(
            topic, value, key, partition, report, timestamp=timestamp, headers=list(headers)
        )
    else:
        producer.produce(topic, value, key, partition, report, timestamp=timestamp)


def look_up(producer: Producer, topic: str) -> bool:
    """Left alone, librdkafka learns of added partitions seconds later. False without an answer."""
    try:
        producer.list_topics(topic, _LOOK_UP)
    except KafkaException:
        return False
    return True


def outcome_of(error: KafkaError | None, message: Message) -> int | KafkaError:
    """A delivery report's offset, or why there is none."""
    if error is not None:
        return error
    offset = message.offset()
    if offset is None or offset < 0:
        # A broker that recognises a retry as a duplicate may no longer know its offset.
        return KafkaError(KafkaError.REQUEST_TIMED_OUT, "The record's offset was not reported")
    return offset
