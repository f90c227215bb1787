"""Reads the chunks topic for all of a client's streams.

Streams pull, and nothing is queued for them, so one that is slow or abandoned costs the others
nothing. Each partition in use has one live feed, whose newest records are kept in a window. A
stream that is behind the window catches up on a second connection, together with its neighbours.
"""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import aclosing, closing, suppress
from dataclasses import dataclass, field
from itertools import takewhile

from drainline.client.tasks import BatchedReads, Tasks
from drainline.ports import Extent, Feed, Fetch, Log, OutOfRange, Reader, Record
from drainline.protocol.limits import MIB
from drainline.reading.scan import scan

WINDOW = 4 * MIB
"""Bytes of a partition's newest records."""
PORTION = MIB
"""Bytes that a stream gets from one round of catching up."""
STRIDE = 20_000
"""Offsets that it advances in one round at most, so that a long way back delays nobody much."""
LINGER = 30.0
"""Seconds that a live feed outlasts its last reader."""
_RECORD_COST = 200


@dataclass(eq=False)
class Tail:
    """One stream's place in a partition."""

    partition: int
    key: bytes
    position: int = 0
    until: int | None = None
    """Where the stream ends, once that is known."""
    overtaken: bool = False
    """Retention has moved it past records that it had not read."""
    wake: asyncio.Event = field(default_factory=asyncio.Event)


class _Window:
    def __init__(self, tasks: Tasks, feed: Feed, offset: int) -> None:
        self.start = self.end = offset
        self._records: deque[Record] = deque()
        self._by_key: dict[bytes | None, deque[Record]] = {}
        self._size = 0
        self._waiting: set[Tail] = set()
        self._now = asyncio.get_running_loop().time
        self._used = self._now()
        self.task = tasks.spawn(self._fill(feed))
        self.task.add_done_callback(self._wake_all)

    async def read(self, tail: Tail) -> list[Record]:
        if tail.position >= self.end:
            self._waiting.add(tail)
            try:
                await tail.wake.wait()
            finally:
                self._waiting.remove(tail)
        self._used = self._now()
        if self.task.done() and not self.task.cancelled():
            self.task.result()
        if tail.position < self.start:
            return []
        newest = reversed(self._by_key.get(tail.key, deque()))
        records = list(takewhile(lambda record: record.offset >= tail.position, newest))
        tail.position = max(tail.position, self.end)
        return records[::-1]

    async def _fill(self, feed: Feed) -> None:
        # Whoever still reads after `OutOfRange` catches up, and learns there what it has missed.
        with closing(feed), suppress(OutOfRange):
            while self._waiting or self._now() < self._used + LINGER:
                with suppress(TimeoutError):
                    async with asyncio.timeout(LINGER):
                        self._add(await feed.next())

    def _add(self, fetch: Fetch) -> None:
        while self._size > WINDOW:
            oldest = self._records.popleft()
            self._by_key[oldest.key].popleft()
            if not self._by_key[oldest.key]:
                del self._by_key[oldest.key]
            self.start, self._size = oldest.offset + 1, self._size - _cost(oldest)
        for record in fetch.records:
            self._records.append(record)
            self._by_key.setdefault(record.key, deque()).append(record)
            self._size += _cost(record)
        keys, self.end = {record.key for record in fetch.records}, fetch.end
        for tail in self._waiting:
            if tail.key in keys or (tail.until is not None and tail.until <= self.end):
                tail.wake.set()
            elif not tail.wake.is_set():
                tail.position = max(tail.position, self.end)

    def _wake_all(self, _: object) -> None:
        for tail in self._waiting:
            tail.wake.set()


class ChunkFeeds:
    def __init__(
        self, log: Log, topic: str, live: Reader, spare: Callable[[], Reader], tasks: Tasks
    ) -> None:
        self._log, self._topic, self._tasks = log, topic, tasks
        self._live, self._spare = live, spare
        self._windows: dict[int, _Window] = {}
        self._extents: BatchedReads[None, Extent] = BatchedReads(tasks, self._read_extent)
        self._searches = BatchedReads(tasks, self._search)
        self._catch_ups = BatchedReads(tasks, self._catch_up)

    def passed(self, partition: int) -> int | None:
        """An offset that nothing written from now on is below, if a live feed knows one."""
        window = self._window(partition)
        return None if window is None else window.end

    async def extent(self, partition: int) -> Extent:
        return await self._extents.ask(partition, None)

    async def offset_at(self, partition: int, timestamp: int) -> int:
        """An offset that no record of this time or later is below."""
        return await self._searches.ask(partition, timestamp)

    async def read(self, tail: Tail) -> Sequence[Record]:
        """Move a tail on, and return the records of its key. Setting its `wake` ends a wait."""
        window = self._window(tail.partition)
        if window is not None and tail.position >= window.start:
            return await window.read(tail)
        return (await self._catch_ups.ask(tail.partition, tail)).pop(tail, ())

    def _window(self, partition: int) -> _Window | None:
        window = self._windows.get(partition)
        return None if window is None or window.task.done() else window

    async def _read_extent(self, partition: int, _: list[None]) -> Extent:
        return (await self._log.extents(self._topic, [partition]))[partition]

    async def _search(self, partition: int, timestamps: list[int]) -> int:
        end = (await self.extent(partition)).stable
        found = await self._log.offset_at(self._topic, partition, min(timestamps))
        return end if found is None else found

    async def _catch_up(self, partition: int, tails: list[Tail]) -> dict[Tail, list[Record]]:
        extent = await self.extent(partition)
        if self._window(partition) is None:
            feed = self._live.follow(self._topic, partition, extent.stable)
            window = self._windows[partition] = _Window(self._tasks, feed, extent.stable)
            window.task.add_done_callback(lambda _: self._forget(partition, window))
        for tail in tails:
            if tail.position < extent.start:
                tail.position, tail.overtaken = extent.start, True
        found: dict[Tail, list[Record]] = {tail: [] for tail in tails}
        behind = [tail for tail in tails if tail.position < extent.stable]
        while behind:
            start = min(tail.position for tail in behind)
            end = min(start + STRIDE, extent.stable)
            near = {tail: found[tail] for tail in behind if tail.position < end}
            end = min(end, max(max(t.until or end, t.position + 1) for t in near))
            behind = [tail for tail in behind if tail not in near]
            with suppress(OutOfRange):  # The next round's extent tells.
                await self._collect(partition, start, end, near)
        return found

    async def _collect(
        self, partition: int, start: int, end: int, found: dict[Tail, list[Record]]
    ) -> None:
        room = dict.fromkeys(found, PORTION)
        async with aclosing(scan(self._spare(), self._topic, partition, start, end)) as fetches:
            async for fetch in fetches:
                by_key: dict[bytes | None, list[Record]] = {}
                for record in fetch.records:
                    by_key.setdefault(record.key, []).append(record)
                for tail in list(room):
                    new = [r for r in by_key.get(tail.key, ()) if r.offset >= tail.position]
                    found[tail] += new
                    tail.position = max(tail.position, fetch.end)
                    room[tail] -= sum(map(_cost, new))
                    if room[tail] <= 0:
                        del room[tail]
                if not room:
                    return

    def _forget(self, partition: int, window: _Window) -> None:
        if self._windows.get(partition) is window:
            del self._windows[partition]


def _cost(record: Record) -> int:
    return len(record.value or b"") + _RECORD_COST
