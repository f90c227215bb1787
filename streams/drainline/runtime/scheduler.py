"""Which turn runs when: one at a time in a session, and up to `concurrency` in all."""

from collections import OrderedDict
from collections.abc import Callable, Iterable

from drainline.ports import Timer
from drainline.protocol.decide import admission
from drainline.protocol.decide.turns import Ending, Handoff, on_deadline, on_expiry
from drainline.protocol.entries import Admit, Interrupt, Return
from drainline.protocol.events import REJECTED
from drainline.protocol.state import HELD, RUNNING, OpenTurn
from drainline.runtime import outcomes
from drainline.runtime.attempt import Attempt, describe_error
from drainline.runtime.context import Context
from drainline.runtime.hooks import FENCED, MOVED
from drainline.runtime.replica import Replica
from drainline.runtime.seats import Seat, Seats
from drainline.runtime.tasks import Pulse

_SWEEP_GAP_MS = 50


class Scheduler:
    """Outlives writers. Between two of them handlers go on, and their results wait."""

    def __init__(self, context: Context, wants: Callable[[int], bool]) -> None:
        self._context, self._wants = context, wants
        self.seats = Seats(context, self._look_again)
        self._replicas: dict[int, Replica] = {}
        self._ready: OrderedDict[str, Replica] = OrderedDict()
        self._running = 0
        self._sweeps: dict[int, tuple[int, Timer]] = {}
        self.freed = Pulse()
        """Fires when a slot or a seat may have come free."""

    def attach(self, replica: Replica, inherited_at: int) -> None:
        """Go on under a writer that has read through its inheritance."""
        unwritten = self.seats.carry_over(replica, inherited_at)
        self._replicas[replica.partition] = replica
        for seat, attempt in unwritten:
            self._settle(replica, seat, attempt)
        self.review(replica)

    def detach(self, replica: Replica) -> None:
        if self._replicas.get(replica.partition) is replica:
            del self._replicas[replica.partition]
            if sweep := self._sweeps.pop(replica.partition, None):
                sweep[1].cancel()

    async def vacancy(self) -> None:
        """Wait while every slot is busy."""
        await self.freed.until(lambda: self._running < self._context.pool.concurrency)

    def admitted(self, replica: Replica, entry: Admit) -> None:
        if replica.holds(entry.session):
            if entry.expires_at is not None:
                self._sweep_at(replica, entry.expires_at)
            self._advance(replica, entry.session)

    def review(self, replica: Replica, sessions: Iterable[str] | None = None) -> None:
        """Look again at these sessions, or all, after their holder or the policy has changed."""
        if self._replicas.get(replica.partition) is not replica:
            return
        state = replica.state
        for session in list({**state.queues, **state.keepers} if sessions is None else sessions):
            if replica.holds(session):
                for turn in list(state.queues.get(session, {}).values()):
                    self._enforce(replica, turn)
            if replica.owns:
                for entry in admission.unhold(state, replica.contents, session):
                    replica.write(entry)
            self._advance(replica, session)

    def hand_off_all(self) -> None:
        for seat in self.seats:
            if seat.attempt is not None:
                seat.attempt.stop(Handoff(None))

    def abandon_all(self) -> None:
        """Stop users' code, with nothing more to be written."""
        for replica in list(self._replicas.values()):
            self.detach(replica)
        for seat in self.seats:
            if seat.attempt is not None:
                seat.attempt.abandon()
            if seat.hook is not None:
                seat.hook.exit(FENCED)

    def _enforce(self, replica: Replica, turn: OpenTurn) -> bool:
        """Apply ttls and deadlines to a turn that this writer holds. True if one struck."""
        seat = self.seats.get(turn.session)
        attempt = seat.attempt if seat and turn.status == RUNNING else None
        if attempt is not None and attempt.abandoned:
            attempt = None
        policy = max(self._context.policy, replica.state.policy, key=lambda policy: policy.version)
        verdict = on_expiry(turn, self._context.clock.now()) or on_deadline(
            policy, replica.partition, replica.party, turn, attempt is not None
        )
        if verdict is None:
            if turn.expires_at is not None and not turn.attempt:
                self._sweep_at(replica, turn.expires_at)
            return False
        if attempt is not None:
            attempt.stop(verdict)
        else:
            assert isinstance(verdict, Ending)
            outcomes.finish(self._context, replica, turn, verdict)
        return True

    def _advance(self, replica: Replica, session: str) -> None:
        """Start the session's next turn or, as a keeper, give the session back."""
        seat = self.seats.get(session)
        if not replica.holds(session) or (seat and seat.attempt):
            return
        if replica.owns:
            if session in replica.state.queues and not (seat and seat.hook and seat.hook.leaving):
                self._ready[session] = replica
                self._fill()
        elif not (seat and seat.hook):
            replica.write(Return(session))
        elif replica.state.owner is not None or not self._wants(replica.partition):
            # Otherwise a new writer is about to claim what its process had, and nothing moves.
            seat.hook.exit(MOVED)

    def _fill(self) -> None:
        while self._ready and self._running < self._context.pool.concurrency:
            session, replica = self._ready.popitem(last=False)
            turn, seat = replica.state.head(session), self.seats.get(session)
            if (
                self._replicas.get(replica.partition) is replica
                and replica.owns
                and replica.holds(session)
                and turn is not None
                and turn.status != HELD
                and not (seat and (seat.attempt or (seat.hook and seat.hook.leaving)))
                and (self._enforce(replica, turn) or not self._begin(replica, turn))
            ):
                self._ready[session] = replica  # That turn has ended, so try the next.

    def _begin(self, replica: Replica, turn: OpenTurn) -> bool:
        context = self._context
        text = replica.contents.input(turn)[0]
        try:
            value = context.pool.parse_input(text)
        except Exception as error:  # A validator is users' code, and can raise anything.
            outcomes.finish(context, replica, turn, Ending(REJECTED, describe_error(error)))
            return False
        enter_hook = self.seats.enter_hook if context.pool.hook else None
        seat = self.seats.take(replica.partition, turn.session)
        seat.attempt = Attempt(context, replica, turn, value, enter_hook, self._ended)
        self._running += 1
        return True

    def _ended(self, attempt: Attempt) -> None:
        seat = self.seats.get(attempt.session)
        assert seat is not None and seat.attempt is attempt
        seat.attempt = None
        self._running -= 1
        if attempt.result is not None:
            seat.unsettled.append(attempt)
            if replica := self._replicas.get(seat.partition):
                self._settle(replica, seat, attempt)
        self.seats.rest(seat)
        self.seats.tidy(seat)
        self._look_again(seat)

    def _look_again(self, seat: Seat) -> None:
        if replica := self._replicas.get(seat.partition):
            self._advance(replica, seat.session)
        self._fill()
        self.freed.fire()

    def _settle(self, replica: Replica, seat: Seat, attempt: Attempt) -> None:
        def committed(_: int) -> None:
            seat.unsettled.remove(attempt)
            self.seats.tidy(seat)

        turn, result = replica.state.turns[attempt.offset], attempt.result
        if isinstance(result, Ending):
            outcomes.finish(self._context, replica, turn, result, committed)
        elif result is not None:
            # The session goes back once its hook has exited, and the turn is adopted from there.
            seat.unsettled.remove(attempt)
            replica.write(Interrupt(turn.offset, result.drain))
            self.seats.tidy(seat)

    def _sweep_at(self, replica: Replica, due: int) -> None:
        planned = self._sweeps.get(replica.partition)
        if planned is not None:
            if planned[0] <= due:
                return
            planned[1].cancel()

        def sweep() -> None:
            del self._sweeps[replica.partition]
            mortal = (t.session for t in replica.state.turns.values() if t.expires_at is not None)
            self.review(replica, dict.fromkeys(mortal))

        delay = max(due - self._context.clock.now(), _SWEEP_GAP_MS)
        self._sweeps[replica.partition] = due, self._context.call_later(delay, sweep)
