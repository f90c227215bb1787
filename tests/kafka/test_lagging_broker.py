"""A broker that is busy making partitions describes their topic as it was."""

import itertools
import time
from types import SimpleNamespace

import pytest
from confluent_kafka import TopicPartition

from drainline.errors import ClusterError
from drainline.kafka import Connection, admin, settings


@pytest.fixture
def lagging(monkeypatch):
    """Make an `Admin` with no client, whose first descriptions lack partition 1."""
    monkeypatch.setattr(admin, "ClientThread", lambda *_: None)
    monkeypatch.setattr(settings, "RETRY_BACKOFF", 0)
    seconds = itertools.count(time.monotonic(), 0.25)
    monkeypatch.setattr(admin, "time", SimpleNamespace(monotonic=lambda: next(seconds)))

    def make(brokers, stale_answers):
        widths = itertools.chain(stale_answers * [1], itertools.repeat(2))
        leader = SimpleNamespace(host="a broker")

        def describe_topics(*_, **__):
            found = [SimpleNamespace(id=p, leader=leader) for p in range(next(widths))]
            return {"t": SimpleNamespace(partitions=found)}

        client = SimpleNamespace(
            describe_topics=describe_topics,
            describe_cluster=lambda **_: SimpleNamespace(nodes=brokers * [leader]),
            list_offsets=lambda *_, **__: {TopicPartition("t", 1): SimpleNamespace(offset=0)},
        )

        async def attempt(request, began, omit=()):
            return request(client)

        made = admin.Admin(Connection.resolve("127.0.0.1:1", {}), start=None)
        made._attempt = attempt
        return made

    return make


async def test_offsets_wait_for_a_broker_that_has_yet_to_hear_of_a_partition(lagging):
    assert await lagging(brokers=3, stale_answers=10).extents("t", [1]) == {1: (0, 0, 0)}


@pytest.mark.parametrize(("brokers", "stale_answers"), [(1, 10), (3, 1000)])
async def test_a_partition_that_does_not_exist_is_still_an_error(lagging, brokers, stale_answers):
    with pytest.raises(ClusterError, match="UNKNOWN_PARTITION"):
        await lagging(brokers, stale_answers).extents("t", [1])
