"""The leanest client for the peers on Kafka: one thread, plain text and no asyncio.

A turn is `MODE BODY`, keyed by its session, and a reply is `COUNT BODY`.
"""

import asyncio
import time
import uuid
from collections import deque

from confluent_kafka import Consumer, Message, Producer, TopicPartition

from benchmarks.load import BODY, Result, Tally, Workload
from drainline.kafka import Connection, KafkaLog
from drainline.kafka.admin import Layout
from drainline.wire.names import Names

PARTITIONS = 8


def properties(bootstrap: str) -> dict[str, object]:
    return {
        "bootstrap.servers": bootstrap,
        "socket.nagle.disable": True,
        "enable.sparse.connections": False,
        "log_level": 0,
    }


def consumer(bootstrap: str, topic: str) -> Consumer:
    timing = {"fetch.wait.max.ms": 100, "fetch.queue.backoff.ms": 5}
    offsets = {"group.id": topic, "enable.auto.commit": False, "auto.offset.reset": "earliest"}
    reader = Consumer({**properties(bootstrap), **timing, **offsets})
    reader.assign([TopicPartition(topic, p, 0) for p in range(PARTITIONS)])
    return reader


def take(reader: Consumer, timeout: float) -> list[Message]:
    first = reader.poll(timeout)
    return [m for m in (first, *reader.consume(2000, 0)) if not m.error()] if first else []


async def open_client(bootstrap: str) -> "PlainClient":
    name = f"peer-{uuid.uuid4().hex[:8]}"
    async with KafkaLog(Connection(bootstrap), Names(name)) as log:
        layout = Layout(PARTITIONS, await log.admin().brokers())
        for topic in (f"{name}-in", f"{name}-log", f"{name}-out"):
            await log.admin().create(topic, layout, {})
            # A partition that is not yet served can refuse a first batch and accept the second.
            await log.extents(topic, range(PARTITIONS))
    return PlainClient(bootstrap, name)


class PlainClient:
    def __init__(self, bootstrap: str, name: str) -> None:
        self.name, self._bootstrap = name, bootstrap
        self._replies = consumer(bootstrap, f"{name}-out")

    def close(self) -> None:
        self._replies.close()

    async def measure(self, workload: Workload) -> Result:
        return await asyncio.to_thread(self._drive, workload)

    def _drive(self, workload: Workload) -> Result:
        tuning = {"linger.ms": int(workload.sessions > 1), "enable.idempotence": True}
        producer = Producer({**properties(self._bootstrap), **tuning})
        topic, turn = f"{self.name}-in", f"{workload.mode} {BODY}"
        for _ in range(2):  # It asks for its id when the second answer arrives.
            producer.list_topics(topic, 30)
        tally, sent = Tally(workload), dict[str, float]()
        unsent = deque(tally.first_sends())

        def send(session: str) -> None:
            sent[session] = time.perf_counter()
            producer.produce(topic, turn, session)

        while sent or unsent:
            elapsed = time.perf_counter() - tally.began
            if elapsed > workload.warm + workload.seconds + 120:
                raise TimeoutError(f"{len(sent)} turns were never answered.")
            while unsent and unsent[0][0] <= elapsed:
                send(unsent.popleft()[1])
            for message in take(self._replies, 0.001 if unsent else 0.2):
                session, (count, body) = message.key().decode(), message.value().decode().split()
                if tally.replied(session, (int(count), body), sent.pop(session)):
                    send(session)
            producer.poll(0)
        return tally.result()
