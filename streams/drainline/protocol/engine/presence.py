"""Telling live processes from dead ones, where the group and a partition's leases cannot.

While several versions run, a dead worker that holds nothing would pass for a live one. So every
worker then beats on one partition, whose owner fences those that it no longer hears.
"""

from drainline.protocol.decide.leases import Silence
from drainline.protocol.engine.agenda import Routine, Steps
from drainline.protocol.engine.commits import Commits
from drainline.protocol.engine.process import Process
from drainline.protocol.engine.ready import PROCESS, Ask, Question
from drainline.protocol.engine.replica import Replica
from drainline.protocol.entries import Beat

_PARTITION = 0
_LEASES = 3
"""Nobody waits for this fence, so it leaves time for a broker's failover."""


def show_presence(process: Process, commits: Commits) -> Routine:
    def beat() -> Steps[None]:
        yield from commits.announce(_PARTITION, Beat())
        yield from process.agenda.wait(PROCESS, process.setup.lease_ms // 2)

    return Routine(lambda: process.assignment.mixed and not process.assignment.exiting, beat)


class Vouching(Routine):
    """Says hello again while this process's beats cannot commit, so that its turns stay here."""

    def __init__(self, process: Process) -> None:
        super().__init__(lambda: self._watched_on, self._vouch)
        self._watched_on: set[int] = set()
        """The partitions where it yields, keeps or borrows, as far as others can see."""
        self._leaving: set[int] = set()
        self._process, self._commits = process, 0

    def begin(self, partition: int) -> None:
        self._watched_on.add(partition)
        self._leaving.discard(partition)

    def end(self, partition: int, commits: Commits | None) -> None:
        """Others go on watching until its last outcomes there have committed."""
        if commits is not None and commits.uncommitted(partition):
            self._leaving.add(partition)
        else:
            self._leaving.discard(partition)
            self._watched_on.discard(partition)

    def committed(self, commits: Commits) -> None:
        self._commits += 1
        for partition in list(self._leaving):
            self.end(partition, commits)

    def _vouch(self) -> Steps[None]:
        setup, agenda, *_ = self._process
        commits = self._commits
        yield from agenda.wait(PROCESS, setup.lease_ms // 3)
        if self._commits == commits and self._watched_on:
            yield from agenda.ask(Question(Ask.HELLO, PROCESS))


class Absences(Routine):
    def __init__(self, process: Process, replica: Replica) -> None:
        super().__init__(
            lambda: replica.partition == _PARTITION and process.assignment.mixed, self._count
        )
        self._process, self._replica = process, replica
        self.silence = Silence(_LEASES * process.setup.lease_ms)

    def _count(self) -> Steps[None]:
        setup, agenda, assignment, *_ = self._process
        yield from agenda.wait(_PARTITION, setup.lease_ms // 2)
        # Silence counts only while the journal is readable.
        yield from self._replica.read_through(Beat())
        present = assignment.control.present() if assignment.mixed else []
        others = [
            each.writer
            for each in present
            if each.process != setup.me.process
            and not assignment.signs_of_life.alive(each.process, agenda.steady)
        ]
        self.silence.committed(agenda.steady, others)
        while writer := self.silence.overdue():
            # Anew, and so with a goodbye: its process may have said hello since an earlier fence.
            yield from agenda.ask(Question(Ask.FENCE, _PARTITION, writer))
            self.silence.heard(writer)
