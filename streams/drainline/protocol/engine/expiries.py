"""Turns of one partition, in the order in which their time runs out."""

import heapq
from collections.abc import Collection

from drainline.protocol.engine.agenda import Agenda


class Expiries:
    """It may still name a turn that has ended."""

    def __init__(self, agenda: Agenda, partition: int) -> None:
        self._agenda, self._partition = agenda, partition
        self._heap: list[tuple[int, int]] = []

    def add(self, at: int, offset: int, open_offsets: Collection[int]) -> None:
        if len(self._heap) > 2 * len(open_offsets) + 64:
            self._heap = sorted(each for each in self._heap if each[1] in open_offsets)
        heapq.heappush(self._heap, (at, offset))
        self._agenda.alarms.set(self._partition, self._heap[0][0])

    def is_due(self) -> bool:
        """If not, the partition is woken when one is."""
        if self._heap and self._heap[0][0] > self._agenda.now:
            self._agenda.alarms.set(self._partition, self._heap[0][0])
            return False
        return bool(self._heap)

    def pop(self) -> int:
        """The input offset of the first."""
        return heapq.heappop(self._heap)[1]
