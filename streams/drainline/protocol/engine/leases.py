"""A keeper shows that it is alive, and the owner fences one that has fallen silent."""

from drainline.protocol.decide import leases
from drainline.protocol.engine.agenda import Routine, Steps
from drainline.protocol.engine.process import Process
from drainline.protocol.engine.ready import Ask, Question
from drainline.protocol.engine.replica import Replica
from drainline.protocol.entries import Beat, Fenced

_BEATS_PER_LEASE = 8


class Leases:
    def __init__(self, process: Process, replica: Replica) -> None:
        self._process, self._replica, self._lease_ms = process, replica, process.setup.lease_ms
        self.silence = leases.Silence(self._lease_ms)
        self._tick_ms = self._lease_ms // _BEATS_PER_LEASE
        self._deposed: set[str] = set()
        self._beating = Routine(lambda: self._in_company() or self._behind(), self._beat)
        self._judging = Routine(lambda: self._suspect() or self._blocked(1), self._judge)

    def advance(self) -> None:
        self._beating.advance()
        if self._judging.running or self.silence or self._watched():
            self._judging.advance()

    def _beat(self) -> Steps[None]:
        replica, agenda = self._replica, self._process.agenda
        read = replica.state.journal_offset
        yield from agenda.wait(replica.partition, self._tick_ms)
        stuck = self._behind() and replica.state.journal_offset == read
        if self._in_company() or stuck:
            # Measured by commits, not by reads: a dead writer's open transaction blocks those.
            yield from replica.committed(Beat())
        self.silence.committed(agenda.steady, self._watched() + [_blockage(read)] * stuck)

    def _judge(self) -> Steps[None]:
        replica = self._replica
        yield from replica.catch_up()  # It may only be this reader that is behind.
        if not replica.owns and not (yield from replica.confirm_place()):
            yield from self._process.agenda.wait(replica.partition, self._tick_ms)
        elif self._blocked(0.5):
            # Whoever seems silent may only be hidden behind another's open transaction.
            yield from self._unblock()
        elif writer := self._suspect():
            yield from self._depose(writer)

    def _unblock(self) -> Steps[None]:
        """Fence the writer whose open transaction stops every reader. It may be a stranger here."""
        process, replica = self._process, self._replica
        offset = replica.state.journal_offset
        blocker = yield from process.agenda.ask(Question(Ask.BLOCKER, replica.partition))
        at, writer = blocker or (None, "")
        ours = writer.startswith(process.setup.writer_prefix) and writer != replica.writer
        if ours and at == offset and self._behind():
            yield from self._depose(writer)
        self.silence.forgive_all()

    def _depose(self, writer: str) -> Steps[None]:
        yield from self._process.fences.fence(writer)
        if self._alive(writer):
            return
        self._deposed.add(writer)
        # Its turns are adopted when this is read back, after all that it did commit.
        yield from self._replica.read_through(Fenced(writer), patience_ms=self._tick_ms)
        self.silence.heard(writer)

    def _behind(self) -> bool:
        """Whether something that this writer has committed is yet to be read back."""
        state, written = self._replica.state, self._replica.commits.written
        unread = written.get(state.partition, -1) >= state.journal_offset
        return unread and self._process.assignment.wants(state.partition)

    def _blocked(self, leases: float) -> bool:
        """Whether reading has stood still for this long while commits went through."""
        length = self.silence.length(_blockage(self._replica.state.journal_offset))
        return length >= leases * self._lease_ms and self._behind()

    def _in_company(self) -> bool:
        """Whether this writer is watched, or watches another."""
        replica = self._replica
        leaving = not replica.owns or replica.state.yielding
        return (replica.writer in replica.state.parties and leaving) or any(self._watched())

    def _watched(self) -> list[str]:
        replica = self._replica
        if not self._process.assignment.wants(replica.partition):
            return []
        return [writer for writer in replica.state.parties if writer != replica.writer]

    def _suspect(self) -> str | None:
        process, replica = self._process, self._replica
        for writer in self._watched():
            fenced = process.fences.raised(writer) or leases.fenced_by_operator(
                process.assignment.control, replica.state.parties[writer].process
            )
            gone = fenced and replica.owns and writer not in self._deposed
            if (gone or self.silence.length(writer) >= self._lease_ms) and not self._alive(writer):
                return writer
        return None

    def _alive(self, writer: str) -> bool:
        party, signs = (
            self._replica.state.parties.get(writer),
            self._process.assignment.signs_of_life,
        )
        return party is not None and signs.alive(party.process, self._process.agenda.steady)


def _blockage(offset: int) -> str:
    """Stands in for the unknown writer of whatever stops reading at this offset."""
    return f"@{offset}"
