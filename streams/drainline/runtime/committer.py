"""Group commit: one writer's entries for all its partitions, in one short transaction at a time."""

import asyncio
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from drainline.ports import Outgoing, Writer, WriterEnded
from drainline.protocol.entries import Batch, Entry
from drainline.runtime.context import Context
from drainline.runtime.stats import Tick
from drainline.runtime.tasks import Pulse
from drainline.wire import checkpoints, journal

_RECORD_TARGET = 256 << 10
_BACKLOG_LIMIT = 8 << 20
_SETTLING_ROUNDS = 3

OnCommit = Callable[[int], object]
"""Gets the journal offset of the record that holds the entry."""
OnRefusal = Callable[[WriterEnded], object]


@dataclass
class Draft:
    """What one partition adds to the next transaction."""

    entries: list[tuple[Entry, OnCommit | None]] = field(default_factory=list)
    records: list[tuple[Outgoing, OnRefusal | None]] = field(default_factory=list)
    proposals: list[Entry] = field(default_factory=list)
    """Entries that may lose a race. They follow the others, and are not applied early."""
    ticks: list[Tick] = field(default_factory=list)
    size: int = 0
    """An upper bound on the bytes of both kinds of entry."""


class Drafter(Protocol):
    partition: int

    def seal(self, pack: Callable[[Draft], list[Batch]]) -> None: ...
    def committed(self) -> None: ...


class Committer:
    def __init__(self, context: Context, writer_id: str, writer: Writer, max_record: int) -> None:
        self.writer_id = writer_id
        self.room = max_record - 4096
        """The most that one entry or one event may take, leaving space for a record's framing."""
        self.written: dict[int, int] = {}
        """The journal offset of this writer's newest committed record on each partition."""
        self._context, self._writer = context, writer
        self._sequences: Counter[int] = Counter()
        self._drafters: dict[int, Drafter] = {}
        self._announcements: list[tuple[int, Entry, asyncio.Future[int]]] = []
        self._backlog = 0
        self._work = asyncio.Event()
        self._sealed = Pulse()

    def expect(self, drafter: Drafter, size: int) -> None:
        """Note that a partition has something for the next transaction."""
        self._drafters[drafter.partition] = drafter
        self._backlog += size
        self._work.set()

    async def keep_up(self) -> None:
        """Wait while the next transaction is already large."""
        await self._sealed.until(lambda: self._backlog < _BACKLOG_LIMIT)

    async def announce(self, partition: int, entry: Entry) -> int:
        """Commit an entry without applying it, and return its offset."""
        committed: asyncio.Future[int] = asyncio.Future()
        self._announcements.append((partition, entry, committed))
        self._work.set()
        return await committed

    async def run(self) -> None:
        """Commit until the writer ends, which raises `WriterEnded`."""
        while True:
            await self._work.wait()
            # A quick handler finishes in these rounds, so its turn costs one transaction.
            for _ in range(_SETTLING_ROUNDS):
                await asyncio.sleep(0)
            self._work.clear()
            if self._announcements:
                await self._commit_announcements()
            if self._drafters:
                await self._commit_drafts()

    async def _commit_announcements(self) -> None:
        # One kind at a time: nothing may share a transaction with a claim but other claims.
        kind = type(self._announcements[0][1])
        chosen = [item for item in self._announcements if type(item[1]) is kind]
        self._announcements = [item for item in self._announcements if type(item[1]) is not kind]
        if self._announcements:
            self._work.set()
        records = [self._record(p, self._batch(p, [entry])) for p, entry, _ in chosen]
        offsets = await self._writer.commit(records)
        for (partition, _, committed), offset in zip(chosen, offsets, strict=True):
            self.written[partition] = offset
            if not committed.done():
                committed.set_result(offset)

    async def _commit_drafts(self) -> None:
        # 1. Seal every partition at one instant.
        drafters, self._drafters, self._backlog = list(self._drafters.values()), {}, 0
        transaction = _Transaction()
        for drafter in drafters:
            drafter.seal(partial(self._pack, transaction, drafter.partition))
        self._sealed.fire()
        if transaction.senders:
            # A refusal that names no record would be blamed on all of them.
            transaction.records = [record._replace(tracked=True) for record in transaction.records]
        # 2. Commit the journal, the completions and forwarded turns together.
        now, stats = asyncio.get_running_loop().time, self._context.stats
        began = now()
        try:
            offsets = await self._writer.commit(transaction.records)
        except WriterEnded as error:
            # Or the next writer would send the same record, and fail every turn again.
            for index in error.refused:
                if on_refusal := transaction.senders.get(index):
                    on_refusal(error)
            raise
        stats.commits.add(now() - began)
        stats.committed(transaction.ticks)
        # 3. Only now may the disk learn of it, and then whoever waits.
        self.written |= {partition: offsets[index] for partition, index in transaction.last.items()}
        for drafter in drafters:
            drafter.committed()
        for index, on_commit in transaction.waiting:
            on_commit(offsets[index])

    def _pack(self, transaction: "_Transaction", partition: int, draft: Draft) -> list[Batch]:
        """Return the batches that were applied early."""
        batches = self._add(transaction, partition, draft.entries, draft.size)
        self._add(transaction, partition, [(entry, None) for entry in draft.proposals], draft.size)
        for record, on_refusal in draft.records:
            if on_refusal is not None:
                transaction.senders[len(transaction.records)] = on_refusal
            transaction.records.append(record)
        transaction.ticks += draft.ticks
        return batches

    def _add(
        self,
        transaction: "_Transaction",
        partition: int,
        entries: list[tuple[Entry, OnCommit | None]],
        size: int,
    ) -> list[Batch]:
        batches, target = [], min(_RECORD_TARGET, self.room)
        for group in [entries] if entries and size <= target else _groups(entries, target):
            batches.append(self._batch(partition, [entry for entry, _ in group]))
            index = transaction.last[partition] = len(transaction.records)
            transaction.waiting += [(index, on_commit) for _, on_commit in group if on_commit]
            transaction.records.append(self._record(partition, batches[-1]))
        return batches

    def _batch(self, partition: int, entries: list[Entry]) -> Batch:
        self._sequences[partition] += 1
        return Batch(self.writer_id, self._sequences[partition], self._context.clock.now(), entries)

    def _record(self, partition: int, batch: Batch) -> Outgoing:
        topic, key = self._context.names.journal, self.writer_id.encode()
        headers = checkpoints.headers_for(batch)
        return Outgoing(topic, partition, key, journal.encode_batch(batch), headers=headers)


@dataclass
class _Transaction:
    records: list[Outgoing] = field(default_factory=list)
    waiting: list[tuple[int, OnCommit]] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
    last: dict[int, int] = field(default_factory=dict)
    senders: dict[int, OnRefusal] = field(default_factory=dict)


def _groups(
    entries: list[tuple[Entry, OnCommit | None]], target: int
) -> Iterator[list[tuple[Entry, OnCommit | None]]]:
    start = filled = 0
    for index, (entry, _) in enumerate(entries):
        size = journal.size_of(entry)
        if filled and filled + size > target:
            yield entries[start:index]
            start, filled = index, 0
        filled += size
    if entries:
        yield entries[start:]
