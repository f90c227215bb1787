"""One reader's way through one turn's chunks, and the cursors that resume it."""

import json
import re
import zlib
from collections.abc import AsyncGenerator, Callable, Coroutine, Iterator
from typing import Any, NamedTuple

from drainline.client.assembler import Assembler
from drainline.client.chunkfeeds import Tail
from drainline.client.inbox import logger
from drainline.client.link import Link
from drainline.client.tasks import join
from drainline.client.transcript import Chunk
from drainline.errors import ChunksDeleted, InvalidInput, UnreadableLog
from drainline.ports import Record
from drainline.protocol import jsonvalue
from drainline.protocol.events import Completion
from drainline.wire import chunks

SKEW_MS = 60_000
"""How far a worker's clock may be behind a client's."""

_CURSOR = re.compile(r"(\d{1,19})-(\d{1,19})-[0-9a-f]{8}", re.ASCII)


class Span(NamedTuple):
    """Which of the records with a turn's id are a handle's, and where they can begin."""

    lowest: int = 0
    highest: int | None = None
    """Input offsets, both included."""
    since: int | None = None
    """Epoch ms."""
    position: int | None = None
    """An offset of the chunks topic, which needs no clock."""

    def covers(self, offset: int) -> bool:
        return self.lowest <= offset and (self.highest is None or offset <= self.highest)


class Stream:
    def __init__(
        self, link: Link, session: str, partition: int, turn_id: str, after: str | None
    ) -> None:
        self._link, self._session, self._turn_id = link, session, turn_id
        self._tail = Tail(partition, session.encode())
        self._assembler = Assembler()
        self._seal = zlib.crc32(json.dumps([link.settings.pool_id, session, turn_id]).encode())
        self._first: int | None = None
        """The offset of the turn's first record. With `_count`, it makes the cursor."""
        self._count = self._skip = 0
        self._narrowed = False
        """It began at a time, which a clock or a retry can put after the first record."""
        if after is not None:
            found = _CURSOR.fullmatch(after.strip()) if isinstance(after, str) else None
            if found is None or found[0] != self._cursor(int(found[1]), int(found[2])):
                raise self._foreign(after)
            self._first, self._skip = int(found[1]), int(found[2])

    async def run(
        self,
        span: Callable[[], Span],
        outcome: Callable[[Callable[[], None]], Coroutine[Any, Any, Completion]],
    ) -> AsyncGenerator[Chunk, None]:
        """`outcome` calls back whenever `span` may have changed: a duplicate's does."""
        feeds, tail = self._link.chunks, self._tail
        ending = self._link.tasks.spawn(outcome(tail.wake.set))
        ending.add_done_callback(lambda _: tail.wake.set())
        try:
            followed, final = span(), None
            await self._seek(followed)
            while True:
                tail.wake.clear()
                if followed != span():
                    followed = span()
                    await self._seek(followed)
                elif final is None and ending.done():
                    final = await join(ending)
                    # A worker flushes its chunks before it commits the outcome.
                    tail.until = (await feeds.extent(tail.partition)).end
                elif final is not None and tail.position >= (tail.until or 0):
                    break
                else:
                    for chunk in self._number(await self._read(followed, final)):
                        yield chunk
            for chunk in self._number(self._assembler.finish(final)):
                yield chunk
            if self._count < self._skip:
                raise self._foreign(self._cursor(self._first or 0, self._skip))
        finally:
            ending.cancel()

    async def _seek(self, span: Span) -> None:
        feeds, tail = self._link.chunks, self._tail
        position = span.position if self._first is None else self._first
        self._narrowed = position is None and span.since is not None
        if position is None and span.since is not None:
            position = await feeds.offset_at(tail.partition, max(0, span.since - SKEW_MS))
        tail.position = position or 0

    async def _read(self, span: Span, final: Completion | None) -> Iterator[chunks.Item]:
        tail = self._tail
        records = await self._link.chunks.read(tail)
        if tail.overtaken and self._first is not None:
            raise ChunksDeleted(
                f"Retention has deleted chunks of turn {self._turn_id!r} from "
                f"{self._link.names.chunks}, so its stream cannot go on from here. Stream it "
                "again without a cursor for what is left, or use the turn's result."
            )
        tail.overtaken = False
        batches = []
        for record in records:
            batch = self._decode(record)
            if batch is None or batch.turn_id != self._turn_id or not span.covers(batch.offset):
                continue
            if self._narrowed and (batch.sequence or (batch.keep and span.lowest < batch.offset)):
                tail.position, self._narrowed = 0, False
                break
            self._narrowed = False
            if final is None or batch.offset <= final.offset:
                self._first = record.offset if self._first is None else self._first
                batches.append(batch)
        return (item for batch in batches for item in self._assembler.add(batch))

    def _decode(self, record: Record) -> chunks.Chunks | None:
        try:
            return chunks.decode(record.value)
        except UnreadableLog as error:
            place = f"{self._link.names.chunks}[{self._tail.partition}]"
            logger.warning("Skipped offset %d of %s: %s", record.offset, place, error)
            return None

    def _number(self, items: Iterator[chunks.Item]) -> Iterator[Chunk]:
        for item in items:
            self._count += 1
            if self._count > self._skip:
                cursor = self._cursor(self._first or 0, self._count)
                yield Chunk(jsonvalue.read(item.data), cursor, item.step, item.reset)

    def _cursor(self, first: int, count: int) -> str:
        place = f"{first}-{count}"
        return f"{place}-{zlib.crc32(place.encode(), self._seal):08x}"

    def _foreign(self, cursor: object) -> InvalidInput:
        return InvalidInput(
            f"{cursor!r:.60} is not a cursor of turn {self._turn_id!r} of session "
            f"{self._session!r}. Give the `cursor` of one of its chunks, or none to start over."
        )
