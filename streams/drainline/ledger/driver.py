"""Every use of private Faust and aiokafka API. Both are pinned to exact versions for its sake.

Faust may drop or repeat events around a rebalance. So each fetch of the journal becomes one event,
a `Span`, that says which offsets it covers, and the agent says where to read.
"""

import asyncio
import logging
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import faust
from aiokafka import ConsumerRecord, TopicPartition
from aiokafka.errors import NoOffsetForPartitionError
from faust.tables import TableManager
from faust.transport.drivers import aiokafka as stock
from faust.types import TP, EventT, TableT
from mode.threads import WorkerThread

from drainline.ports import Record
from drainline.protocol.control import upgrades

_GOODBYE = 1.0
_POLL = 0.25
_GATHER = 0.05
"""Seconds between fetches while the ledger keeps up. One for each commit would cost the most."""
_BEHIND = 256 << 10
_PULSE = 1.0
"""Seconds between empty spans of an idle partition. They reveal a dropped last span."""

# A service logs under the module of its class, and Faust's chatter is not the ledger's.
_FAUST_LOGGER = logging.getLogger("faust")


class Span(NamedTuple):
    """All the committed records of a journal partition from `start` up to `end`."""

    partition: int
    start: int | None
    """None until the consumer has been told where to read, after every rebalance."""
    end: int
    records: list[Record]


class _Cursor(NamedTuple):
    tenure: Any
    """aiokafka's state of the partition, which each assignment replaces."""
    offset: int
    at: float


class _Daemon(WorkerThread):
    """A consumer that cannot reach its broker to say goodbye must not keep the process alive."""

    def start(self) -> None:
        self.daemon = True
        super().start()

    def run(self) -> None:
        with suppress(Exception):  # It has reached `App.crash_reason`, and need not be printed.
            super().run()


class _Thread(stock.AIOKafkaConsumerThread):
    logger = _FAUST_LOGGER
    Worker = _Daemon

    def __post_init__(self) -> None:
        super().__post_init__()
        self._rest = 0.0
        self._cursors: dict[TP, _Cursor] = {}

    def _create_worker_consumer(self, transport: stock.Transport) -> Any:
        consumer = super()._create_worker_consumer(transport)
        consumer._isolation_level = "read_committed"
        consumer._client._client_id += f"-{upgrades.ANNOUNCEMENT}"  # For `drainline upgrade`.
        consumer._fetch_max_wait_ms = 100  # A seek waits for the fetch in flight.
        return consumer

    def close(self) -> None:
        """Stock Faust closes from the wrong thread if it stops in a rebalance. `stop` suffices."""

    async def on_thread_stop(self) -> None:
        await _briefly(super().on_thread_stop())
        if self._consumer is not None:
            with suppress(asyncio.CancelledError):  # Of a connection whose closing was cut short.
                await self._consumer._client.close()

    def on_crash(self, msg: str, *fmt: Any, **kwargs: Any) -> None:
        """Stock Faust prints a traceback. The error reaches `App.crash_reason` anyway."""

    async def raise_errors(self) -> None:
        consumer = self._ensure_consumer()
        consumer._coordinator.check_errors()
        # A change of leader just after a rebalance can trip an assertion that ends this task.
        fetching = consumer._fetcher.error_future
        if fetching.done() and not fetching.cancelled() and (error := fetching.exception()):
            raise ConnectionError(f"the consumer stopped fetching: {error.__cause__ or error!r}")

    async def read_from(self, tp: TP, offset: int) -> None:
        if tenure := self._tenure(tp):
            self._ensure_consumer().seek(TopicPartition(*tp), offset)
            self._cursors[tp] = _Cursor(tenure, offset, time.monotonic())

    def _tenure(self, tp: TP) -> Any:
        assignment = self._ensure_consumer()._subscription.subscription.assignment
        return assignment.state_value(tp) if assignment else None

    async def _fetch_records(
        self,
        consumer: Any,
        active_partitions: set[TP],
        timeout: float | None = None,
        max_records: int | None = None,
    ) -> Any:
        await asyncio.sleep(self._rest)
        try:
            fetched = await super()._fetch_records(consumer, active_partitions, _POLL, max_records)
        except NoOffsetForPartitionError:
            fetched = {}
        sizes = [len(record.value or b"") for records in fetched.values() for record in records]
        behind = len(sizes) == max_records or sum(sizes) > _BEHIND
        self._rest = _GATHER if sizes and not behind else 0.0
        events = dict(fetched)
        changelogs = self.app.tables.changelog_topics
        # The other thread changes `active_partitions`, so whatever was fetched counts as well.
        for tp in {*fetched, *active_partitions.copy()}:
            if tp.topic not in changelogs and (span := self._span(tp, events.pop(tp, []))):
                # The checksum is the one field that Faust hands to an agent untouched.
                events[tp] = [ConsumerRecord(*tp, span.end, 0, 0, None, b"", span, 0, 0, ())]
        return events

    def _span(self, tp: TP, fetched: list[Any]) -> Span | None:
        tenure, cursor, now = self._tenure(tp), self._cursors.get(tp), time.monotonic()
        if cursor is None or cursor.tenure is not tenure:
            return Span(tp.partition, None, 0, [])
        end = tenure.position  # Past trailing markers and aborted records too.
        if end == cursor.offset and now < cursor.at + _PULSE:
            return None
        self._cursors[tp] = _Cursor(tenure, end, now)
        records = [Record(r.offset, r.key, r.value, r.timestamp) for r in fetched]
        return Span(tp.partition, cursor.offset, end, records)


class _Forgetful(defaultdict[TP, int | None]):
    """Faust drops records below the last offset that it has read, which would defeat a rewind."""

    def __setitem__(self, tp: TP, offset: int | None) -> None:
        super().__setitem__(tp, None)


class _Consumer(stock.Consumer):
    logger = _FAUST_LOGGER

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._read_offset = _Forgetful(lambda: None)
        self._ends: dict[TP, int] = {}
        self._lasts: dict[TP, int] = {}

    def _new_consumer_thread(self) -> _Thread:
        return _Thread(self, loop=self.loop, beacon=self.beacon)

    async def seek_to_committed(self) -> Mapping[TP, int]:
        return {}

    # Recovery calls the next three in order. A changelog partition has one key, so it needs only
    # the last record, however many large ones are waiting for compaction.

    async def highwaters(self, *partitions: TP) -> Mapping[TP, int]:
        ends = await super().highwaters(*partitions)
        self._ends.update(ends)
        return ends

    async def earliest_offsets(self, *partitions: TP) -> Mapping[TP, int]:
        starts = await super().earliest_offsets(*partitions)
        lasts = {tp: max(start, self._ends[tp] - 1) for tp, start in starts.items()}
        self._lasts.update(lasts)
        return lasts

    async def seek_wait(self, partitions: Mapping[TP, int]) -> None:
        await super().seek_wait({tp: self._lasts[tp] for tp in partitions})


class _Producer(stock.Producer):
    logger = _FAUST_LOGGER

    def _new_producer(self, transactional_id: str | None = None) -> Any:
        """Until it knows of a topic, aiokafka reads the metadata of all that the cluster has."""
        producer = super()._new_producer(transactional_id)
        producer.client._topics.update(self.app.tables.changelog_topics)
        return producer

    async def flush(self) -> None:
        """The ledger awaits its own writes. Waiting again would only stall a stop in an outage."""

    async def on_stop(self) -> None:
        producer = self._producer
        await _briefly(super().on_stop())
        if producer is not None:
            await _briefly(producer._sender.close())
            await producer.client.close()


class _Transport(stock.Transport):
    Consumer = _Consumer
    Producer = _Producer


class _Tables(TableManager):
    logger = _FAUST_LOGGER

    async def on_start(self) -> None:
        """Stock Faust first sleeps a second, in case more tables are declared."""
        await self._update_channels()
        await self.recovery.start()


class App(faust.App):
    logger = _FAUST_LOGGER

    def __init__(self, id: str, **settings: Any) -> None:
        super().__init__(id, loop=asyncio.get_running_loop(), TableManager=_Tables, **settings)

    def _new_transport(self) -> _Transport:
        return _Transport(self.conf.broker_consumer, self)

    async def on_stop(self) -> None:
        """An error would leave the consumer in its group. A lasting one meets the next app too."""
        try:
            await super().on_stop()
        except Exception:
            self.log.exception("Stopping failed.")

    async def read_from(self, topic: str, partition: int, offset: int) -> None:
        thread = self._consumer_thread()
        await thread.call_thread(thread.read_from, TP(topic, partition), offset)

    async def raise_consumer_errors(self) -> None:
        """Faust would wait for ever on a group that refuses it, or a fetcher that has died."""
        thread = self._consumer_thread()
        if thread._method_queue is not None and thread._method_queue.started:
            await thread.call_thread(thread.raise_errors)

    def _consumer_thread(self) -> _Thread:
        thread: _Thread = self.consumer._thread  # type: ignore[attr-defined]
        return thread


def span_of(event: EventT[Any]) -> Span:
    span: Any = event.message.checksum
    assert isinstance(span, Span)
    return span


@contextmanager
def own_databases(table: TableT[bytes, bytes]) -> Iterator[None]:
    """Close them all after the block, for good. Faust leaves that to the garbage collector, so
    that a stray reference, or a rebalance that outlives the app, keeps a lock from the next app.
    """

    def reopen(partition: int) -> Any:
        close([each for each in opened if each not in store._dbs])
        opened[partition] = open_one(partition)
        return opened[partition]

    def refuse(partition: int) -> Any:
        raise RuntimeError(f"Partition {partition} belongs to an app that has stopped.")

    def close(partitions: list[int]) -> None:
        for partition in partitions:
            with suppress(Exception):  # A failed flush loses nothing that the changelog lacks.
                opened.pop(partition).close()

    store: Any = table.data
    opened: dict[int, Any] = {}
    open_one, store._open_for_partition = store._open_for_partition, reopen
    try:
        yield
    finally:
        store._open_for_partition = refuse
        close(list(opened))


def read_table(table: TableT[bytes, bytes], partition: int, key: bytes) -> bytes | None:
    value: bytes | None = _database(table, partition).get(key)
    return value


async def write_table(
    table: TableT[bytes, bytes], partition: int, key: bytes, value: bytes
) -> None:
    """Unlike `table[key] = value`, this needs no current event, and raises if the write fails."""
    topic = table.changelog_topic.get_topic_name()
    sent = await table.app.producer.send_and_wait(topic, key, value, partition, None, None)
    _database(table, partition).put(key, value)
    table.data.set_persisted_offset(TP(topic, partition), sent.offset)  # type: ignore[attr-defined]


async def _briefly(goodbye: Awaitable[None]) -> None:
    """In an outage, closing a client can hang, or leak the cancellation of one of its tasks."""
    task = asyncio.ensure_future(goodbye)
    await asyncio.wait([task], timeout=_GOODBYE)
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


def _database(table: Any, partition: int) -> Any:
    return table.data._db_for_partition(partition)
