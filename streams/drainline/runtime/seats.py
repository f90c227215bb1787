"""What this process keeps alive for each session."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from drainline.authoring.turn import Session
from drainline.protocol import limits
from drainline.runtime.attempt import Attempt
from drainline.runtime.context import Context
from drainline.runtime.hooks import FENCED, IDLE, OpenHook
from drainline.runtime.replica import Replica


@dataclass
class Seat:
    partition: int
    session: str
    attempt: Attempt | None = None
    hook: OpenHook | None = None
    unsettled: list[Attempt] = field(default_factory=list)
    """Attempts that have ended, oldest first, whose results are not known to be committed."""

    @property
    def busy(self) -> bool:
        """Whether users' code for this session may be running."""
        return self.attempt is not None or self.hook is not None


class Seats:
    def __init__(self, context: Context, on_hook_exit: Callable[[Seat], None]) -> None:
        self._context, self._on_hook_exit = context, on_hook_exit
        self._seats: dict[str, Seat] = {}
        self._resting: dict[str, OpenHook] = {}

    def __iter__(self) -> Iterator[Seat]:
        return iter(list(self._seats.values()))

    def on(self, partition: int) -> list[Seat]:
        return [seat for seat in self._seats.values() if seat.partition == partition]

    def get(self, session: str) -> Seat | None:
        return self._seats.get(session)

    def take(self, partition: int, session: str) -> Seat:
        seat = self._seats.get(session)
        if seat is None:
            seat = self._seats[session] = Seat(partition, session)
        elif seat.hook is not None:
            seat.hook.busy()
            self._resting.pop(session, None)
        return seat

    def tidy(self, seat: Seat) -> None:
        if not seat.busy and not seat.unsettled and self._seats.get(seat.session) is seat:
            del self._seats[seat.session]

    async def enter_hook(self, attempt: Attempt) -> Any:
        # Only a durable start makes the token higher than any that a predecessor has used.
        token = await attempt.recorder.token()
        seat = self._seats[attempt.session]
        if seat.hook is None:
            session = Session(seat.session, token, self._context.deps)
            seat.hook = OpenHook(self._context, session, lambda: self._hook_exited(seat))
        seat.hook.session.token = token
        attempt.recorder.on_token = partial(setattr, seat.hook.session, "token")
        return await seat.hook.local()

    def rest(self, seat: Seat) -> None:
        if seat.hook is None or seat.hook.leaving:
            return
        seat.hook.rest()
        self._resting[seat.session] = seat.hook
        if len(self._resting) > limits.MAX_IDLE_HOOKS:
            self._resting.pop(next(iter(self._resting))).exit(IDLE)

    def carry_over(self, replica: Replica, inherited_at: int) -> list[tuple[Seat, Attempt]]:
        """Keep what passed straight from the old writer to this one, and stop the rest.

        Returns the ended attempts whose results the new writer has to write.
        """
        unwritten = []
        for seat in self.on(replica.partition):
            seat.unsettled = [a for a in seat.unsettled if a.is_running_in(replica)]
            for attempt in seat.unsettled:
                attempt.recorder.resume(replica, inherited_at)
                unwritten.append((seat, attempt))
            if seat.attempt is not None and seat.attempt.is_running_in(replica):
                seat.attempt.recorder.resume(replica, inherited_at)
            elif seat.attempt is not None:
                seat.attempt.abandon()
            if seat.hook is not None and not replica.holds(seat.session):
                seat.hook.exit(FENCED)
            self.tidy(seat)
        return unwritten

    def _hook_exited(self, seat: Seat) -> None:
        seat.hook = None
        self._resting.pop(seat.session, None)
        self.tidy(seat)
        self._on_hook_exit(seat)
