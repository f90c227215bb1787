"""What still matters among all the processes and drains that a pool has ever had.

At level 1 each deploy leaves some behind for good. With this, a command costs the same however
many there are.
"""

from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable

from drainline.protocol.control.restrictions import Restriction
from drainline.protocol.policy import VERSION, Scope

_PROCESS = "process"


class ProcessIndex:
    """Ids, always given in the order of their first hello or their last goodbye."""

    def __init__(self) -> None:
        self._places: dict[str, int] = {}
        self._next = 0
        self._present: set[str] = set()
        self._expected: dict[str, set[str]] = defaultdict(set)
        """By worker: those that are present or may return."""
        self._known: dict[str, set[str]] = defaultdict(set)
        """By worker: all that are not forgotten."""
        self.newest: dict[str, str] = {}
        """By worker: the last in that order."""
        self.departed: OrderedDict[str, None] = OrderedDict()
        """Those that said their own goodbye, and are yet to be forgotten."""

    def arrived(self, worker: str, process: str) -> None:
        if process not in self._places:
            self._put_last(worker, process)
        self._present.add(process)
        self.departed.pop(process, None)
        self._expected[worker].add(process)

    def left(self, worker: str, process: str, may_return: bool) -> None:
        self._put_last(worker, process)
        self._present.remove(process)
        if not may_return:
            self._expected[worker].remove(process)
            self.departed[process] = None

    def forget(self, worker: str, process: str) -> None:
        del self._places[process]
        self._known[worker].remove(process)
        if not self._known[worker]:
            del self.newest[worker], self._expected[worker], self._known[worker]
        elif self.newest[worker] == process:
            self.newest[worker] = self._ordered(self._known[worker])[-1]

    def all(self) -> list[str]:
        return self._ordered(self._places)

    def present(self) -> list[str]:
        return self._ordered(self._present)

    def of(self, worker: str) -> list[str]:
        """Those that are present or may return. If all have left, the last too."""
        expected = self._expected[worker]
        has_left = self._present.isdisjoint(expected)
        return self._ordered(expected | {self.newest[worker]} if has_left else expected)

    def _put_last(self, worker: str, process: str) -> None:
        self._places[process], self.newest[worker] = self._next, process
        self._known[worker].add(process)
        self._next += 1

    def _ordered(self, processes: Iterable[str]) -> list[str]:
        return sorted(processes, key=self._places.__getitem__)


class RestrictionIndex:
    """Restrictions, always given with the oldest first."""

    def __init__(self) -> None:
        self._by_subject: dict[tuple[str, str | None], dict[str, Restriction]] = defaultdict(dict)
        self._unspent: dict[str, Restriction] = {}
        """And those that have been spent since anybody asked."""

    def add(self, restriction: Restriction) -> None:
        self._unspent[restriction.id] = restriction
        for subject in _subjects(restriction.scope):
            self._by_subject[subject][restriction.id] = restriction

    def remove(self, restriction: Restriction) -> None:
        self._unspent.pop(restriction.id, None)
        for subject in _subjects(restriction.scope):
            del self._by_subject[subject][restriction.id]
            if not self._by_subject[subject]:
                del self._by_subject[subject]

    def like(self, scope: Scope) -> list[Restriction]:
        """Those of this kind and name or, for a drain of processes, those of its first."""
        return list(self._by_subject.get(_subjects(scope)[0], {}).values())

    def revive(self, process: str, version: str) -> None:
        """Only a hello can bring a spent one back."""
        for subject in ((_PROCESS, process), (VERSION, version)):
            self._unspent |= self._by_subject.get(subject, {})

    def unspent(self, is_spent: Callable[[Restriction], bool]) -> list[Restriction]:
        self._unspent = {id: each for id, each in self._unspent.items() if not is_spent(each)}
        return sorted(self._unspent.values(), key=lambda each: int(each.id[1:]))


def _subjects(scope: Scope) -> list[tuple[str, str | None]]:
    return [(_PROCESS, process) for process in scope.processes] or [(scope.kind, scope.name)]
