import threading

import pytest
from confluent_kafka import KafkaError

from drainline.kafka import settings
from drainline.kafka.link import Link
from drainline.kafka.producing import open_producer
from tests.support.proxy import PRODUCE


@pytest.mark.parametrize("round", range(3))
def test_a_producer_has_no_record_in_flight_when_it_is_destroyed(proxy, topic, round):
    """An answer that arrives during its destruction corrupts the heap."""
    reports, arrived = [], threading.Event()
    proxy.before(PRODUCE, lambda: (proxy.freeze(), arrived.set()))
    with open_producer(Link(proxy.address), settings.appender({})) as producer:
        producer.produce(topic, b"x", on_delivery=lambda error, _: reports.append(error.code()))
        assert arrived.wait(60)
    assert reports == [KafkaError._PURGE_INFLIGHT]
