"""Virtual time for the rig, so that a busy machine cannot change which leases run out."""

import functools
import heapq

from tests.simulation.loop import VirtualLoop


class _TickingLoop(VirtualLoop):
    """Every callback takes a little time, so timers also fire beside a task that never rests."""

    def _step(self):
        self._now += 50e-6
        while self._timers and self._timers[0][0] <= self._now:
            self.ready.append(heapq.heappop(self._timers)[2])
        super()._step()


def repeatable(work):
    """Make an async function a plain one that takes the same course in every run."""

    @functools.wraps(work)
    def run(*args, **kwargs):
        loop = _TickingLoop()
        try:
            return loop.run(work(*args, **kwargs), budget=20_000_000)
        finally:
            loop.close()

    return run
