"""A bare transactional loop: about the most that a Python worker can do on Kafka.

It commits replies together with a log record for each partition. It has no ledger, store,
validation, deduplication or recovery.
"""

import asyncio
import queue
import sys
import threading
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing

from confluent_kafka import Message, Producer

from benchmarks.load import Measure
from benchmarks.peers import plain_kafka, tools


@asynccontextmanager
async def running(bootstrap: str) -> AsyncIterator[Measure]:
    with closing(await plain_kafka.open_client(bootstrap)) as client, tools.children() as children:
        children.spawn(sys.executable, "-m", __name__, bootstrap, client.name)
        yield client.measure


class Worker:
    def __init__(self, bootstrap: str, name: str) -> None:
        self._bootstrap, self._name = bootstrap, name
        self._loop = asyncio.new_event_loop()
        self._counts: Counter[bytes] = Counter()
        self._waiting: dict[bytes, deque[Message]] = {}
        self._done: queue.SimpleQueue[tuple[Message, int]] = queue.SimpleQueue()

    def run(self) -> None:
        for work in (self._read, self._commit):
            threading.Thread(target=work, daemon=True).start()
        self._loop.run_forever()

    def _read(self) -> None:
        reader = plain_kafka.consumer(self._bootstrap, f"{self._name}-in")
        while True:
            if turns := plain_kafka.take(reader, 0.2):
                self._loop.call_soon_threadsafe(self._admit, turns)

    def _admit(self, turns: list[Message]) -> None:
        for turn in turns:
            if (session := turn.key()) not in self._waiting:
                self._waiting[session] = deque()
                self._loop.create_task(self._serve(session))
            self._waiting[session].append(turn)

    async def _serve(self, session: bytes) -> None:
        while turns := self._waiting[session]:
            if turns[0].value().startswith(b"wait"):
                await asyncio.sleep(1)
            self._counts[session] += 1
            self._done.put((turns.popleft(), self._counts[session]))
        del self._waiting[session]

    def _commit(self) -> None:
        own = {"transactional.id": self._name, "linger.ms": 5}
        producer = Producer({**plain_kafka.properties(self._bootstrap), **own})
        out, log = f"{self._name}-out", f"{self._name}-log"
        for topic in (out, log):
            producer.list_topics(topic, 30)
        producer.init_transactions(60)
        while True:
            done = [self._done.get(), *(self._done.get() for _ in range(self._done.qsize()))]
            lines = defaultdict(list)
            producer.begin_transaction()
            for turn, count in done:
                session, partition, body = turn.key(), turn.partition(), turn.value().split()[1]
                producer.produce(out, b"%d %b" % (count, body), session, partition)
                lines[partition].append(b"%d %b %d" % (turn.offset(), session, count))
            for partition, entries in lines.items():
                producer.produce(log, b"\n".join(entries), None, partition)
            producer.commit_transaction(30)


if __name__ == "__main__":
    Worker(*sys.argv[1:]).run()
