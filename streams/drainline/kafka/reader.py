"""Feeds: partitions read committed, over one consumer that is in no group."""

import asyncio
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, Message, TopicPartition

from drainline.errors import ClusterError
from drainline.kafka import settings
from drainline.kafka.admin import Admin
from drainline.kafka.connection import Connection
from drainline.kafka.link import MISSING, TRANSIENT, Link, cause, describe, logger
from drainline.kafka.threads import ClientThread
from drainline.ports import HANGING, Extent, Fetch, OutOfRange, Record, Unavailable, hanging
from drainline.protocol.limits import MIB
from drainline.wire.names import Names

BUFFER = 4 * MIB
"""What a feed holds, roughly, before its partition is no longer fetched."""
_RECORD_COST = 1000
"""More than a record takes, since the heap never shrinks after a burst of small ones."""
_BATCH = 500
_FIRST_ANSWER = 2.0
_LOOK_UP = 0.1
"""How long other feeds wait while a new topic's leaders are looked up."""
_TICK = 0.02
"""A poll ends at once for a record, but nothing else can interrupt it."""
_INSPECT = 1.0
"""Seconds between two looks for feeds that a transaction blocks."""
_OUTAGE = 2.0
"""Seconds from losing every broker to a new consumer, which starts at the bootstrap addresses."""

_DOUBTFUL = MISSING | {KafkaError._AUTO_OFFSET_RESET, KafkaError.OFFSET_OUT_OF_RANGE}

Place = tuple[str, int]


class KafkaFeed:
    """The reader's thread fills it and the event loop empties it."""

    def __init__(self, reader: "KafkaReader", place: Place, offset: int) -> None:
        self.place = place
        self.end = offset
        """Every committed record below this is buffered or was returned."""
        self.origin = TopicPartition(*place, offset)
        """Where a consumer starts on it. Only the reader's thread touches this."""
        self.closed = False
        self.changed = asyncio.Event()
        self._reader = reader
        self._lock = threading.Lock()
        self._records: list[Record] = []
        self._size = 0
        self._returned = offset
        self._error: Exception | None = None
        self._in_doubt = self._heard = self._paused = False

    async def next(self) -> Fetch:
        while True:
            if self.closed:
                raise ClusterError(f"The feed of {self.place[0]} was closed. Follow it again.")
            self.changed.clear()
            with self._lock:
                fetch = self._take()
                resumes = self._paused and self._size <= BUFFER // 2
                self._paused = self._paused and not resumes
                error, in_doubt = self._error or self._reader.thread.error, self._in_doubt
            if resumes and error is None and not in_doubt:
                self._reader.resume(self)
            if fetch.end > self._returned:
                self._returned = fetch.end
                return fetch
            if error is not None:
                raise error
            if in_doubt:
                await self._settle_doubt()
            elif self._heard:
                await self.changed.wait()
            else:
                await self._await_first_answer()

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._reader.forget(self)
            self.changed.set()

    def add(self, records: list[Record], end: int) -> bool:
        """False once the buffer is full."""
        with self._lock:
            self._heard = True
            self._records += records
            self._size += sum(map(_size_of, records))
            self.end = max(self.end, end)
            self._paused = self._size >= BUFFER
            return not self._paused

    def halt(self, error: Exception | None) -> None:
        """Nothing more is fetched: for good, or without an error until the brokers are asked."""
        with self._lock:
            self._error, self._in_doubt = error, error is None

    def _take(self) -> Fetch:
        """Only some, since its caller holds on to them until the next, however late that comes."""
        some, rest = self._records[:_BATCH], self._records[_BATCH:]
        self._records, self._size = rest, (self._size - sum(map(_size_of, some)) if rest else 0)
        return Fetch(some, rest[0].offset if rest else self.end)

    async def _await_first_answer(self) -> None:
        """librdkafka says nothing at all about a topic that it may not describe."""
        try:
            async with asyncio.timeout(_FIRST_ANSWER):
                await self.changed.wait()
        except TimeoutError:
            if await self._extent() is not None:
                self._heard = True

    async def _settle_doubt(self) -> None:
        """A new or lagging leader can deny an offset that the partition has."""
        if (extent := await self._extent()) is None:
            return
        if extent.start <= self.end <= extent.end:
            self._in_doubt = False
            self._reader.resume(self)
        else:
            self._error = OutOfRange(*self.place, self.end, extent)

    async def _extent(self) -> Extent | None:
        """None in an outage, or after an error that ends the feed."""
        topic, partition = self.place
        try:
            return (await self._reader.admin().extents(topic, [partition]))[partition]
        except Unavailable:
            return None
        except ClusterError as error:
            self._error = error
            return None


class KafkaReader:
    """A feed is paused by unassigning it, which also discards what was fetched for it."""

    def __init__(self, connection: Connection, names: Names, admin: Callable[[], Admin]) -> None:
        self.admin = admin
        self._properties = settings.reader(connection.properties, names.reader_group)
        self._link = Link(connection.bootstrap)
        self._with_headers = (names.turns, names.journal)
        self._feeds: dict[Place, KafkaFeed] = {}
        self._fetching: dict[Place, KafkaFeed] = {}
        """The consumer's assignment. Only the thread touches it."""
        self._widths: dict[str, int] = {}
        """Of the topics that were looked up."""
        self._blocked: dict[tuple[KafkaFeed, int], float] = {}
        """For how long each feed has stood at an offset with records behind it."""
        self._inspected = 0.0
        self.thread = ClientThread("reader", self._run)
        self.thread.ended.add_done_callback(lambda _: _wake(list(self._feeds.values())))

    def follow(self, topic: str, partition: int, offset: int) -> KafkaFeed:
        place = topic, partition
        if self.thread.error is not None:
            raise self.thread.error
        if place in self._feeds or offset < 0:
            raise ValueError(f"{place} is already followed, or {offset} is not an offset.")
        feed = self._feeds[place] = KafkaFeed(self, place, offset)
        self.resume(feed)
        return feed

    def resume(self, feed: KafkaFeed) -> None:
        self.thread.submit(partial(self._assign, feed))

    def forget(self, feed: KafkaFeed) -> None:
        del self._feeds[feed.place]
        self.thread.submit(partial(self._unassign, feed))

    async def close(self) -> None:
        await self.thread.close()

    def _assign(self, feed: KafkaFeed) -> None:
        if not feed.closed and feed.place not in self._fetching:
            self._fetching[feed.place] = feed
            if feed.place[0] in self._widths:  # First, or an added partition is reported missing.
                self._look_up(*feed.place)
            feed.origin = TopicPartition(*feed.place, feed.end)
            self._consumer.incremental_assign([feed.origin])
            self._look_up(*feed.place)

    def _look_up(self, topic: str, partition: int) -> None:
        """Left alone, librdkafka takes a second to ask for a topic, and more for a partition."""
        if partition >= self._widths.get(topic, 0):
            self._widths[topic] = partition + 1
            with suppress(KafkaException):  # It asks again, and the feed reports any error.
                found = self._consumer.list_topics(topic, timeout=_LOOK_UP).topics[topic]
                self._widths[topic] = max(partition + 1, len(found.partitions))

    def _unassign(self, feed: KafkaFeed) -> None:
        if self._fetching.get(feed.place) is feed:
            del self._fetching[feed.place]
            self._consumer.incremental_unassign([TopicPartition(*feed.place)])

    def _run(self) -> None:
        while not self.thread.stopping:
            self._consume()

    def _consume(self) -> None:
        """With one consumer, until an outage. It carries on where the last one stopped."""
        self._consumer = self._link.open(Consumer, self._properties)
        self._widths.clear()
        try:
            if self._fetching:
                self._consumer.incremental_assign([feed.origin for feed in self._fetching.values()])
            for topic in {topic for topic, _ in self._fetching}:
                self._look_up(topic, 0)
            while not self.thread.stopping and time.monotonic() < self._link.first_down + _OUTAGE:
                self.thread.serve(0 if self._fetching else 1.0)
                first = self._consumer.poll(_TICK if self._fetching else 0)
                if first is not None:
                    self._deliver([first, *self._consumer.consume(_BATCH, 0)])
                elif self._link.refusal is not None:
                    raise self._link.refusal
                if self._link.missing:
                    self._doubt_all()
                if time.monotonic() - self._inspected > _INSPECT:
                    self._report_blocked()
            self._keep_positions()
        except KafkaException as error:
            raise self._link.translate(cause(error), "read") from None
        finally:
            self._consumer.close()

    def _keep_positions(self) -> None:
        """Each has its leader epoch, by which the next consumer notices a truncated log."""
        for place, feed in self._fetching.items():
            [position] = self._consumer.position([TopicPartition(*place)])
            if 0 <= position.offset <= feed.end:
                feed.origin = position
            elif position.offset > feed.end:  # It has passed markers that no record followed.
                feed.origin = TopicPartition(*place, feed.end)

    def _report_blocked(self) -> None:
        """To a reader, a blocked partition looks idle. Only its high watermark gives it away."""
        before, self._blocked, self._inspected = self._blocked, {}, time.monotonic()
        for place, feed in self._fetching.items():
            marks = self._consumer.get_watermark_offsets(TopicPartition(*place), cached=True)
            if marks is not None and marks[1] > feed.end:
                # Not by the clock, or a frozen process would raise the alarm as it thaws.
                seconds = before.get((feed, feed.end), 0) + _INSPECT
                if seconds > HANGING:
                    logger.warning("%s", hanging(*place, feed.end))
                self._blocked[feed, feed.end] = 0 if seconds > HANGING else seconds

    def _doubt_all(self) -> None:
        """librdkafka names a missing partition only in prose, so each feed checks its own."""
        self._link.missing = False
        feeds = list(self._fetching.values())
        for feed in feeds:
            self._unassign(feed)
            feed.halt(None)
        self.thread.post(_wake, feeds)

    def _deliver(self, messages: list[Message]) -> None:
        grouped: dict[tuple[str | None, int | None], list[Message]] = defaultdict(list)
        for message in messages:
            grouped[message.topic(), message.partition()].append(message)
        feeds = []
        for (topic, partition), group in grouped.items():
            if feed := self._fetching.get((topic or "", -1 if partition is None else partition)):
                self._fill(feed, group)
                feeds.append(feed)
            else:
                for error in filter(None, (message.error() for message in group)):
                    self._link.note(error)
        self.thread.post(_wake, feeds)

    def _fill(self, feed: KafkaFeed, messages: list[Message]) -> None:
        records: list[Record] = []
        end, failure = feed.end, None
        with_headers = feed.place[0] in self._with_headers
        for message in messages:
            error, offset = message.error(), message.offset() or 0
            if error is None:
                if offset >= end:
                    key, value = message.key(), message.value()
                    headers = _headers(message) if with_headers else ()
                    records.append(Record(offset, key, value, message.timestamp()[1], headers))
                    end = offset + 1
            elif error.code() == KafkaError._PARTITION_EOF:
                end = max(end, offset)
            elif error.code() in TRANSIENT:
                logger.debug("%s", describe(error))
            else:
                failure = error
                break
        if records and failure is None:
            # The position has passed any markers just behind. The EOF event takes another fetch.
            end = max(end, self._consumer.position([TopicPartition(*feed.place)])[0].offset)
            self._link.answered()
        if not feed.add(records, end) or failure is not None:
            self._unassign(feed)
        if failure is not None:
            doubtful = failure.code() in _DOUBTFUL and "truncation" not in failure.str()
            action = f"read partition {feed.place[1]} of {feed.place[0]}"
            feed.halt(None if doubtful else self._link.translate(failure, action))


def _size_of(record: Record) -> int:
    size = len(record.key or b"") + len(record.value or b"") + _RECORD_COST
    for name, text in record.headers:
        size += len(name) + len(text or b"")
    return size


def _headers(message: Message) -> list[tuple[str, bytes | None]]:
    return message.headers() or []  # type: ignore[return-value]


def _wake(feeds: list[KafkaFeed]) -> None:
    for feed in feeds:
        feed.changed.set()
