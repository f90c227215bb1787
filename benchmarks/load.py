"""The closed loop: each session sends its next turn when it has checked the last one's reply.

This imports only the standard library, because DBOS's client runs it in another environment.
"""

import asyncio
import os
import statistics
import time
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass, field

BODY = "x" * 256

Reply = tuple[int, str]
"""The session's count of turns, and the body that was sent."""


@dataclass(frozen=True)
class Workload:
    sessions: int
    mode: str = "plain"
    """plain, wait (for a second), steps or effects (three of them), or call (a plain child)."""
    warm: float = 2.0
    seconds: float = 4.0


@dataclass
class Result:
    per_second: float
    p50_ms: float
    longest_ms: float


Measure = Callable[[Workload], Awaitable[Result]]


@dataclass
class Tally:
    """Checks every reply, and times those that arrive between the warm-up and the end."""

    workload: Workload
    latencies: list[float] = field(default_factory=list)

    def __post_init__(self) -> None:
        tag = os.urandom(4).hex()
        self.counts = {f"{tag}-{number}": 0 for number in range(self.workload.sessions)}
        self.began = time.perf_counter()
        self._from = self.began + self.workload.warm
        self._until = self._from + self.workload.seconds

    def first_sends(self) -> Iterable[tuple[float, str]]:
        """Spread over a second, so that sessions which wait do not move as one."""
        return ((n / len(self.counts), session) for n, session in enumerate(self.counts))

    def replied(self, session: str, reply: Reply, sent: float) -> bool:
        """Whether the session should send another turn."""
        now = time.perf_counter()
        self.counts[session] += 1
        if reply != (self.counts[session], BODY):
            raise RuntimeError(f"Turn {self.counts[session]} of {session} was answered {reply!r}.")
        if self._from < now <= self._until:
            self.latencies.append(now - sent)
        return now < self._until

    def result(self) -> Result:
        if not self.latencies:
            raise RuntimeError(f"No turn of {self.workload} ended in time. Measure for longer.")
        rate = len(self.latencies) / self.workload.seconds
        return Result(rate, 1000 * statistics.median(self.latencies), 1000 * max(self.latencies))


async def drive(ask: Callable[[str, str], Awaitable[Reply]], workload: Workload) -> Result:
    """`ask` gets a session and a mode."""
    tally = Tally(workload)

    async def converse(delay: float, session: str) -> None:
        await asyncio.sleep(delay)
        more = True
        while more:
            sent = time.perf_counter()
            more = tally.replied(session, await ask(session, workload.mode), sent)

    async with (
        asyncio.timeout(workload.warm + workload.seconds + 120),
        asyncio.TaskGroup() as group,
    ):
        for delay, session in tally.first_sends():
            group.create_task(converse(delay, session))
    return tally.result()
