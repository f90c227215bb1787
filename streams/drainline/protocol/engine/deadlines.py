"""What befalls an open turn from outside: its ttl, a cancel, a deadline, an operator's verdict."""

from collections.abc import Callable, Iterable

from drainline.protocol import steering
from drainline.protocol.decide import erasure, suspects, turns, versions, waits
from drainline.protocol.engine.agenda import Agenda, Routine, Steps
from drainline.protocol.engine.assignment import Assignment
from drainline.protocol.engine.attempts import Attempt
from drainline.protocol.engine.inputs import Setup
from drainline.protocol.engine.ready import Topic
from drainline.protocol.engine.replica import Replica
from drainline.protocol.state import ENDING, PARKED, RUNNING, UNRESOLVED, OpenTurn

_SWEEP_GAP_MS = 50


class Deadlines:
    """For one partition under one writer."""

    def __init__(
        self,
        setup: Setup,
        agenda: Agenda,
        assignment: Assignment,
        replica: Replica,
        review: Callable[[Iterable[str]], None],
    ) -> None:
        self.replica = replica
        self.timing_out: dict[str, None] = {}
        """The sessions with a running turn that waits for the input to be read further."""
        self._setup, self._agenda, self._assignment = setup, agenda, assignment
        self._review = review
        self._sweep_at: int | None = None
        self._sleepers_due = False
        self._waking = Routine(lambda: self._sleepers_due or self.timing_out, self._wake_sleepers)

    def advance(self) -> None:
        if self._sweep_at is not None and self._sweep_at <= self._agenda.now:
            self._sweep()
        elif self._sweep_at is not None:
            self._agenda.alarms.set(self.replica.partition, self._sweep_at)
        self._waking.advance()

    def enforce(self, turn: OpenTurn, attempt: Attempt | None) -> bool:
        """Apply all that is due to a turn that this writer holds. True if something stopped it."""
        if attempt is not None and (attempt.abandoned or turn.status != RUNNING):
            attempt = None
        if turn.status == ENDING:
            return self._end(turn)
        if turn.status == UNRESOLVED:
            return self._resolve(turn) or (turn.status != UNRESOLVED and self.enforce(turn, None))
        if self.replica.state.policy.cordons_of(turn.version):
            self.move(turn)
        verdict = self._verdict(turn, attempt is not None)
        if verdict is not None and self._is_taken(turn):
            return False
        if verdict is None:
            self.watch(turn)
            if attempt is not None:
                attempt.wake()
        elif attempt is not None:
            attempt.stop(verdict)
        else:
            self.conclude(turn, verdict)
        return verdict is not None

    def conclude(
        self, turn: OpenTurn, verdict: turns.Verdict, annotations: str | None = None
    ) -> None:
        taken = self.replica.taken_by(turn)
        self.replica.conclude(turn, verdict, annotations=annotations)
        if turn.offset not in self.replica.state.turns:
            self.look_at(taken)
        elif turn.status == ENDING:
            self._end(turn)

    def look_at(self, taken: Iterable[OpenTurn]) -> None:
        """After the turn that took these has stopped. A cancel or a deadline may have waited."""
        for each in taken:
            if each.offset in self.replica.state.turns:
                self.enforce(each, None)

    def next_turn(self, session: str) -> OpenTurn | None:
        """The turn that could start now. A pin that a drain has aborted is lifted first."""
        replica, state, contents = self.replica, self.replica.state, self.replica.contents
        if state.pinned and (unpin := versions.unpin(state, contents, session)):
            replica.write(unpin)
        turn = state.head(session)
        if turn and turn.limit and turn.offset in replica.roused:
            return turn
        runs = turn and waits.can_run(contents, turn, replica.input_read_at, replica.fresh_signals)
        return turn if runs else None

    def watch(self, turn: OpenTurn) -> None:
        """Make sure of a look at the turn when its ttl or its wait runs out."""
        if (due := waits.due(turn)) is not None:
            due = max(due, self._agenda.now + _SWEEP_GAP_MS)
            self._sweep_at = min(due, self._sweep_at or due)
            self._agenda.alarms.set(self.replica.partition, self._sweep_at)

    def move(self, turn: OpenTurn) -> None:
        if entry := versions.move(self.replica.state, self.replica.contents, turn):
            self.replica.write(entry)

    def _verdict(self, turn: OpenTurn, running: bool) -> turns.Verdict | None:
        """The first of these wins."""
        replica, state, contents = self.replica, self.replica.state, self.replica.contents
        setup, read = self._setup, self._assignment.policy
        policy = read if read.version >= state.policy.version else state.policy
        # Only the turn's own version may judge it by its limit.
        judged = turn.crashes and versions.runs_on(state, contents, turn.session, setup.me.version)
        holder = state.parties[replica.writer]
        return (
            erasure.on_erasure(state, turn, running, turn.offset not in replica.fresh_cancels)
            or turns.on_cancel(turn, running, turn.cancelled and contents.count_marks(turn) > 0)
            or (suspects.on_crashes(turn, setup.max_attempts) if judged else None)
            or turns.on_expiry(turn, self._agenda.now)
            or turns.on_deadline(policy, state.partition, holder, turn, running)
            or (versions.handoff(state, contents, turn) if running else None)
        )

    def _end(self, turn: OpenTurn) -> bool:
        """A parent gets the outcome that it was going to have, once its last child has ended."""
        if not turn.children:
            due = self.replica.contents.ending(turn)
            ending = turns.Ending(
                due.outcome, due.error, drain=due.drain, chunks_end=due.chunks_end
            )
            self.conclude(turn, ending, due.annotations)
        return not turn.children

    def _is_taken(self, turn: OpenTurn) -> bool:
        """A handler has seen it, so it ends with that turn, or is judged once that has ended."""
        state = self.replica.state
        head = state.head(turn.session)
        if head is None or head is turn or all(t is not turn for t in steering.behind(state, head)):
            return False
        return any(each is turn for each in self.replica.taken_by(head))

    def _resolve(self, turn: OpenTurn) -> bool:
        replica, verdicts = self.replica, self._assignment.control.verdicts
        results, ending = turns.on_verdicts(turn, replica.contents.trace(turn), verdicts)
        for result in results:
            replica.write(result)
        if ending is not None:
            self.conclude(turn, ending)
        return ending is not None

    def _sweep(self) -> None:
        self._sweep_at, now, replica = None, self._agenda.now, self.replica
        expired: dict[str, None] = {}
        for turn in replica.state.turns.values():
            due = waits.due(turn)
            if due is None or not replica.holds(turn.session):
                continue
            if due > now:
                self.watch(turn)
            elif turn.status != PARKED:
                expired[turn.session] = None
            elif due > replica.input_read_at:
                self._sleepers_due = True
        self._review(expired)

    def _wake_sleepers(self) -> Steps[None]:
        replica, now = self.replica, self._agenda.now
        running, self.timing_out, self._sleepers_due = self.timing_out, {}, False
        yield from self._read_input()
        replica.input_read_at = now
        due = [turn.session for turn in replica.state.turns.values() if waits.timed_out(turn, now)]
        self._review([*running, *due])

    def _read_input(self) -> Steps[None]:
        """Until all that is on the turns topic now is accounted for, and its signals committed."""
        replica = self.replica
        end, _ = yield from replica.end_of(Topic.TURNS)
        while replica.state.position < end or min(replica.fresh_signals, default=end) < end:
            yield
