"""One partition's journal as one writer sees it: what it has read, and what it has decided since.

A writer applies its own entries as it decides them. That is sound because they touch only what it
holds, and nobody can take that without fencing it first: either they commute with all that lands
before them, or they never commit. Entries that race are applied only when they are read back.
"""

from collections import deque
from logging import WARNING

from drainline.protocol import levels, steering
from drainline.protocol.decide import children, loans
from drainline.protocol.decide.outcomes import Outcomes
from drainline.protocol.decide.turns import Ending, Verdict
from drainline.protocol.engine.agenda import Agenda, Steps
from drainline.protocol.engine.commits import Commits, OnCommit
from drainline.protocol.engine.inputs import Disk, Setup
from drainline.protocol.engine.ready import Ask, Question, Topic
from drainline.protocol.entries import (
    Batch,
    Entry,
    Fenced,
    Finish,
    Intake,
    Lend,
    Letter,
    Lost,
    Rescind,
    Split,
    Unwind,
)
from drainline.protocol.events import COMPLETED
from drainline.protocol.homes import home
from drainline.protocol.layout import Layout, offset_of
from drainline.protocol.sizes import size_of
from drainline.protocol.state import ENDING, RUNNING, SPLITTING, OpenTurn
from drainline.protocol.trace import Trace

_STUCK_MS = 45_000


class Replica:
    """It ends with its writer. The next writer starts again from the disk and the journal."""

    def __init__(self, setup: Setup, agenda: Agenda, commits: Commits, disk: Disk) -> None:
        self.state, self.contents, self.disk = disk.state, disk.contents, disk
        self.partition, self.writer, self.commits = disk.state.partition, commits.writer, commits
        self.outcomes = Outcomes(
            *(self.state, self.contents, self.writer, commits.room),
            *(setup.pool_id, setup.dedup_window_ms, setup.encode),
        )
        self.fresh_signals: set[int] = set()
        """The input offsets of signals that are written and not yet committed."""
        self.fresh_cancels: set[int] = set()
        """The turns whose cancel is written and not yet committed."""
        self.fresh_responses: list[int] = []
        """The turn of each response that is handed in and not yet committed."""
        self.suspect_below = 0
        """Input that an owner or a borrower may have been running, unrecorded, when it died."""
        self.input_read_at = 0
        """Every record that was on the turns topic at this time is accounted for."""
        self.lenders_time = 0
        """The same by the owner's clock, which may be ahead of this one."""
        self.lending: set[str] = set()
        """Sessions whose loan is written and not yet read back. Nobody here may touch them."""
        self.roused: set[int] = set()
        """Turns that parked for a limit, which has opened for them."""
        self.yielded = self.relieved = False
        """Its `Yield` is committed; a successor has answered."""
        self.cutting: int | None = None
        """The count that it is about to split by."""
        self.split_unread = False
        """Its `Split` is written and not yet read back."""
        self.leaving: dict[str, None] = {}
        """Sessions that are to move to a new partition, and that somebody waits for."""
        self.judging: set[str] = set()
        """Sessions that have arrived, and whose waiting input is judged but not committed."""
        self._agenda, self._first = agenda, setup.partitions
        self._uncommitted: deque[int] = deque()
        """Where each of its own intakes starts that has yet to commit."""

    @property
    def owns(self) -> bool:
        return self.state.owner == self.writer

    @property
    def committed_below(self) -> int:
        """Admissions from this input offset on may not have committed."""
        return self._uncommitted[0] if self._uncommitted else self.state.position

    def holds(self, session: str) -> bool:
        state = self.state
        if state.growth and (state.is_arriving(session) or session in self.judging):
            return False
        return state.holder(session) == self.writer and session not in self.lending

    @property
    def layout(self) -> Layout:
        """As far as this partition has taken part in the pool's growth."""
        return Layout(self.state.counts or (self._first,))

    @property
    def partitions(self) -> int:
        """The count that the journal's policy goes by."""
        return self.state.policy.partitions or self._first

    def onward(self, session: str) -> int:
        """The partition that gets this one's input and letters for the session."""
        if not self.state.counts:
            return home(session, self._first)
        return self.layout.onward(self.partition, session)

    def will_leave(self, session: str) -> bool:
        """If so, nothing may be put on the turns topic for it."""
        is_cut = self.cutting is not None and home(session, self.cutting) != self.partition
        return is_cut or self.state.leaves(session)

    def hasten(self, session: str) -> None:
        """Have a session that is to leave go before the idle ones."""
        if self.state.growth == SPLITTING:
            self.leaving[session] = None

    def write(self, entry: Entry, on_commit: OnCommit | None = None) -> None:
        """Apply an entry now, and commit it with the next transaction."""
        entry = levels.lowered(entry, self.state.policy.level)
        if not self.disk.apply(self.writer, entry):
            raise AssertionError(f"{self.writer} decided on a void entry: {entry!r:.300}")
        self.commits.draft(self.disk, size_of(entry)).entries.append((entry, on_commit))

    def take_in(self, entry: Intake | Lost) -> None:
        self._uncommitted.append(entry.start)
        self.write(entry, lambda _: self._uncommitted.popleft())

    def post(self, session: str, letter: Letter) -> None:
        """To the session's home. It commits with the entries that it tells of."""
        # A rescission passes every earlier home, so that it cannot overtake a relayed summons.
        count = self._first if isinstance(letter, Rescind) else self.partitions
        self.commits.post(home(session, count), letter)

    def conclude(
        self,
        turn: OpenTurn,
        verdict: Verdict,
        trace: Trace | None = None,
        annotations: str | None = None,
        on_commit: OnCommit | None = None,
    ) -> str | None:
        """Write how a turn or its attempt stopped. Returns the outcome, if that is final."""
        if turn.calls and isinstance(verdict, Ending) and not turn.pending:
            trace = self._hear_children(turn)
            if turn.children and verdict.outcome == COMPLETED:
                verdict = children.on_return(self.contents, turn)
        entry, event = self.outcomes.of_turn(turn, verdict, self._agenda.now, trace, annotations)
        completes = isinstance(entry, Finish) and entry.outcome == COMPLETED
        taken = self.taken_by(turn) if completes else ()
        caller = self.contents.caller(turn) if isinstance(entry, Finish) else None
        self.write(entry, on_commit)
        if isinstance(entry, Unwind) and trace is not None:
            for letter in children.abandoned(self.contents, turn, trace):
                self.post(letter.session, letter)
        elif caller is not None and event is not None:
            seen = self.contents.remembered(turn.session, turn.turn_id)
            root = seen.root if seen and seen.root >= 0 else None
            reply = verdict.reply if isinstance(verdict, Ending) else None
            self.post(caller.session, children.response(caller, event.completion, root, reply))
        self.roused.discard(turn.offset)
        if event is not None:
            self.commits.next.events.append(event)
        for each in taken:
            finish, event = self.outcomes.of_taken(each, turn, self._agenda.now)
            self.write(finish)
            self.commits.next.events.append(event)
        return entry.outcome if isinstance(entry, Finish) else None

    def taken_by(self, turn: OpenTurn) -> list[OpenTurn]:
        """For a session's oldest open turn: those behind it whose outcome waits for its own."""
        alone = len(self.state.queues.get(turn.session, ())) < 2
        if alone or not (turn.attempt and self.contents.count_marks(turn)):
            return []
        behind = steering.behind(self.state, turn)
        offsets = steering.taken(self.contents.marks(turn)) if behind else ()
        return [each for each in behind if each.offset in offsets]

    def lend(self, session: str, borrower: str) -> None:
        """The borrower may withdraw or be fenced meanwhile, so only the journal can tell."""
        entry = Lend(session, borrower, self.input_read_at, self.suspect_below)
        self.lending.add(session)
        self.commits.draft(self.disk, size_of(entry)).proposals.append((entry, None))

    def read(self, offset: int, batch: Batch) -> None:
        """Apply a record that was not applied early."""
        for entry in batch.entries:
            if isinstance(entry, Fenced) and loans.offers(self.state, entry.writer):
                self.suspect_below = max(self.suspect_below, self.state.position)
            self.disk.apply(batch.writer, entry)
            if isinstance(entry, Lend):
                self._note_loan(batch.writer, entry)
            elif isinstance(entry, Split) and batch.writer == self.writer:
                self.split_unread = False
        self.state.journal_offset = offset + 1
        self.commits.store(self.disk)

    def committed(self, entry: Entry) -> Steps[None]:
        """Write an entry, and wait for its commit."""
        offsets: list[int] = []
        self.write(entry, offsets.append)
        while not offsets:
            yield

    def read_through(self, *entries: Entry, patience_ms: int | None = None) -> Steps[int]:
        """Commit entries that may lose a race, and read the journal through them."""
        offset = yield from self.commits.announce(self.partition, *entries)
        reached = self.state.journal_offset
        while not (yield from self._reach(offset + 1, patience_ms or _STUCK_MS)):
            if patience_ms is not None:
                break
            if reached == self.state.journal_offset:  # Not a long load, which goes on.
                self._agenda.tell(
                    WARNING,
                    f"Partition {self.partition} of the journal cannot be read past offset "
                    f"{reached}. If this lasts, end the hanging transaction with "
                    "`kafka-transactions.sh find-hanging` and `abort`.",
                )
            reached = self.state.journal_offset
        return offset

    def catch_up(self) -> Steps[None]:
        """Read all that is readable now. An open transaction hides all that follows it."""
        stable, _ = yield from self.end_of(Topic.JOURNAL)
        while self.state.journal_offset < stable:
            yield

    def read_input(self) -> Steps[None]:
        """Until every record that any owner has put on the turns topic is accounted for."""
        yield from self.commits.settled(self.partition)
        _, end = yield from self.end_of(Topic.TURNS)
        while self.state.position < end:
            yield

    def end_of(self, topic: Topic) -> Steps[tuple[int, int]]:
        return self._agenda.ask(Question(Ask.END, self.partition, topic))

    def confirm_place(self) -> Steps[bool]:
        return self._agenda.ask(Question(Ask.PLACE, self.partition, offset_of(self.state.position)))

    def _hear_children(self, turn: OpenTurn) -> Trace:
        """Once all have ended, record the results that the handler has not asked for."""
        trace = self.contents.trace(turn)
        if not turn.children and turn.status in (RUNNING, ENDING):
            for response in self.contents.responses(turn):
                if response.id in trace.children:
                    result = children.recorded(trace, response)
                    result.after = []
                    self.write(result)
                    trace.add(result)
        return trace

    def _reach(self, offset: int, ms: int) -> Steps[bool]:
        return self._agenda.wait(self.partition, ms, lambda: self.state.journal_offset >= offset)

    def _note_loan(self, lender: str, entry: Lend) -> None:
        if lender == self.writer:
            self.lending.discard(entry.session)
        self.lenders_time = max(self.lenders_time, entry.input_read_at)
        self.input_read_at = max(self.input_read_at, min(entry.input_read_at, self._agenda.now))
        self.suspect_below = max(self.suspect_below, entry.suspect_below)
