"""One partition's journal as one writer sees it: what it reads, and what it has yet to commit."""

import asyncio
from collections.abc import Callable

from drainline.ports import Outgoing, OutOfRange, Reader, WriterEnded
from drainline.protocol.decide.upkeep import Growth
from drainline.protocol.entries import (
    Admit,
    Batch,
    Beat,
    Claim,
    Entry,
    Fenced,
    Finish,
    Lend,
    Signal,
)
from drainline.protocol.events import COMPLETED
from drainline.protocol.state import OpenTurn, Party
from drainline.runtime.committer import Committer, Draft, OnCommit, OnRefusal
from drainline.runtime.context import Context
from drainline.runtime.local_fold import LocalFold, Stored
from drainline.runtime.tasks import BusyPulse, Pulse, logger, persist
from drainline.wire import journal

_STUCK = 45.0


class Replica:
    """It ends with its writer. The next writer starts again from the disk and the journal."""

    def __init__(self, context: Context, committer: Committer, partition: int) -> None:
        self.partition, self.writer, self.committer = partition, committer.writer_id, committer
        self._context = context
        self._fold = LocalFold(context.store, partition)
        self.state, self.contents = self._fold.state, self._fold.contents
        self.changed: Pulse = BusyPulse()
        """Fires after each read and each commit."""
        self.fresh_signals: set[int] = set()
        """The input offsets of signals that are written and not yet committed."""
        self.fresh_cancels: set[int] = set()
        """The turns whose cancel is written and not yet committed."""
        self.suspect_below = 0
        """Input that an owner or a borrower may have been running, unrecorded, when it died."""
        self.input_read_at = 0
        """Every record that was on the turns topic at this time is accounted for."""
        self.paused_at: int | None = None
        """The timestamp of the input record at which reading waits for room."""
        self.lenders_time = 0
        """The same by the owner's clock, which may be ahead of this one."""
        self.timing_out: dict[str, None] = {}
        """The sessions with a running turn that waits for `input_read_at` to move on."""
        self.lending: set[str] = set()
        """Sessions whose loan is written and not yet read back. Nobody here may touch them."""
        self._draft = Draft()
        self._committing = False

    @property
    def owns(self) -> bool:
        return self.state.owner == self.writer

    @property
    def offers(self) -> bool:
        return self._borrows(self.writer)

    @property
    def party(self) -> Party:
        return self.state.parties[self.writer]

    @property
    def uncommitted(self) -> bool:
        return self._committing or bool(self._draft.entries)

    @property
    def behind(self) -> bool:
        """Whether something that this writer has committed is yet to be read back."""
        return self.committer.written.get(self.partition, -1) >= self.state.journal_offset

    @property
    def growth(self) -> Growth:
        return self._fold.growth

    def stored(self) -> Stored:
        return self._fold.stored()

    def holds(self, session: str) -> bool:
        return self.state.holder(session) == self.writer and session not in self.lending

    def signals(self, turn: OpenTurn) -> list[Signal]:
        """Only committed ones: a signal that was acted on must never be refused when read again."""
        return [s for s in self.contents.signals(turn) if s.source not in self.fresh_signals]

    def write(self, entry: Entry, on_commit: OnCommit | None = None) -> None:
        """Apply an entry now, and commit it with the next transaction."""
        if not self._fold.apply(self.writer, entry):
            raise AssertionError(f"{self.writer} decided on a void entry: {entry!r:.300}")
        self._draft.entries.append((entry, on_commit))
        self._draft.size += (size := journal.size_of(entry))
        self.committer.expect(self, size)

    def lend(self, session: str, borrower: str) -> None:
        """The borrower may withdraw or be fenced meanwhile, so only the journal can tell."""
        entry = Lend(session, borrower, self.input_read_at, self.suspect_below)
        self.lending.add(session)
        self._draft.proposals.append(entry)
        self._draft.size += (size := journal.size_of(entry))
        self.committer.expect(self, size)

    def publish(self, record: Outgoing, on_refusal: OnRefusal | None = None) -> None:
        """Commit a record in one transaction with the entry that was just written."""
        self._draft.records.append((record, on_refusal))

    def count(self, outcome: str, ms: int | None = None) -> None:
        """For the metrics, once the event that was just published is committed."""
        self._draft.ticks.append((outcome, ms))

    async def commit(self, entry: Entry) -> None:
        committed = asyncio.Event()
        self.write(entry, lambda _: committed.set())
        await committed.wait()

    async def read_through(self, entry: Entry, timeout: float | None = None) -> int:
        """Commit an entry that may lose a race, and read the journal through it."""
        offset = await self.committer.announce(self.partition, entry)
        self.changed.fire()
        while not await self.changed.until(
            lambda: self.state.journal_offset > offset, timeout or _STUCK
        ):
            if timeout is not None:
                break
            logger.warning(
                "Partition %d of the journal cannot be read past offset %d. If this lasts, end the "
                "hanging transaction with `kafka-transactions.sh find-hanging` and `abort`.",
                self.partition,
                self.state.journal_offset,
            )
        return offset

    async def catch_up(self, unless: Callable[[], bool] = bool) -> None:
        """Read all that is readable now."""
        log, topic = self._context.log, self._context.names.journal
        extents = await persist(lambda: log.extents(topic, [self.partition]), "read the journal")
        end = extents[self.partition].stable
        await self.changed.until(lambda: self.state.journal_offset >= end or unless())

    async def follow(self, reader: Reader, on_batch: Callable[[Batch], None]) -> None:
        """Apply the journal as it comes. `on_batch` sees each batch that was not applied early."""
        topic = self._context.names.journal
        feed = reader.follow(topic, self.partition, self.state.journal_offset)
        try:
            while True:
                fetch = await feed.next()
                for record in fetch.records:
                    batch = self._fold.unapplied(record)
                    if batch is None:
                        self.state.journal_offset = record.offset + 1
                        continue
                    if self._deposes_me(batch):
                        # What was applied early may never commit, so the fold must stop here.
                        # The broker's refusal of this beat ends the writer.
                        self.write(Beat())
                        return
                    for entry in batch.entries:
                        if isinstance(entry, Fenced) and self._borrows(entry.writer):
                            self.suspect_below = max(self.suspect_below, self.state.position)
                        self._fold.apply(batch.writer, entry)
                        if isinstance(entry, Lend):
                            self._note_loan(batch.writer, entry)
                    self.state.journal_offset = record.offset + 1
                    on_batch(batch)
                    self._save()
                    await asyncio.sleep(0)  # A long replay must not starve running turns.
                self.state.journal_offset = fetch.end
                self.changed.fire()
        except OutOfRange as error:
            if not error.deleted:
                raise
            raise WriterEnded(f"Partition {self.partition} was trimmed past this worker.") from None
        finally:
            feed.close()

    def seal(self, pack: Callable[[Draft], list[Batch]]) -> None:
        draft, self._draft, self._committing = self._draft, Draft(), True
        _drop_needless_inputs([entry for entry, _ in draft.entries])
        for batch in pack(draft):
            self._fold.applied_early(batch)
        self._fold.seal()

    def committed(self) -> None:
        self._fold.flush()
        self._committing = False
        self.changed.fire()

    def _borrows(self, writer: str) -> bool:
        party = self.state.parties.get(writer)
        return party is not None and party.borrows

    def _note_loan(self, lender: str, entry: Lend) -> None:
        if lender == self.writer:
            self.lending.discard(entry.session)
        self.lenders_time = max(self.lenders_time, entry.input_read_at)
        read_at = min(entry.input_read_at, self._context.clock.now())
        self.input_read_at = max(self.input_read_at, read_at)
        self.suspect_below = max(self.suspect_below, entry.suspect_below)

    def _save(self) -> None:
        if not self.uncommitted:
            self._fold.seal()
            self._fold.flush()

    def _deposes_me(self, batch: Batch) -> bool:
        return any(
            (isinstance(entry, Claim) and entry.fenced == self.writer)
            or (isinstance(entry, Fenced) and entry.writer == self.writer)
            for entry in batch.entries
        )


def _drop_needless_inputs(entries: list[Entry]) -> None:
    """Nobody will ever run a turn that completes in the transaction that admits it."""
    done = {e.offset for e in entries if isinstance(e, Finish) and e.outcome == COMPLETED}
    for entry in entries:
        if isinstance(entry, Admit) and entry.offset in done:
            entry.input = ""
