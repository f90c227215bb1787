"""The owner reads the turns topic and accounts for every offset."""

from dataclasses import replace
from functools import partial
from logging import ERROR
from typing import Any

from drainline.protocol import levels, limits
from drainline.protocol.callers import Caller
from drainline.protocol.cells import Seen
from drainline.protocol.decide import (
    admission,
    backlog,
    children,
    growth,
    loans,
    references,
    requests,
    timers,
    versions,
)
from drainline.protocol.decide.admission import Arrival, Refusal
from drainline.protocol.engine.agenda import Routine, Steps
from drainline.protocol.engine.backlog import Backlog
from drainline.protocol.engine.children import Children
from drainline.protocol.engine.inputs import STRIDE, Input, Stride, Unreadable
from drainline.protocol.engine.joining import Joining
from drainline.protocol.engine.process import Process
from drainline.protocol.engine.ready import Feed, Topic
from drainline.protocol.engine.replica import Replica
from drainline.protocol.entries import (
    Admit,
    Arm,
    Beat,
    Cancel,
    Collect,
    Disarm,
    Dismiss,
    Intake,
    Lost,
    Revoke,
    Signal,
    Timer,
)
from drainline.protocol.events import (
    CALL,
    DELAYED,
    DELIVERED,
    DUPLICATE,
    FORWARDED,
    INTERRUPT,
    NOT_YET_DUE,
    REJECT,
    REJECTED,
    RETRY,
    TURN,
    Completion,
    Request,
    Schedule,
    Submission,
)
from drainline.protocol.jsonvalue import Raw
from drainline.protocol.mailbox import RESCIND, Address
from drainline.protocol.sizes import size_of

_PATIENCE_MS = 250
_TOO_LARGE = Refusal(limits.TOO_LARGE)


class InputReader(Routine):
    def __init__(self, process: Process, replica: Replica, deferred: Backlog) -> None:
        super().__init__(lambda: self.stride, self._take)
        self.stride: Stride | None = None
        """Read, and not yet accounted for."""
        self._process, self._replica, self._agenda = process, replica, process.agenda
        self._scheduler, self._slots = process.scheduler, process.setup.concurrency + STRIDE
        self._backlog, self._overfull = deferred, False
        self.children = Children(
            process.agenda, replica, self.cancel, partial(self._scheduler.requested, replica)
        )
        self.joining = Joining(process, replica, self._account_for, self._welcome)

    def _take(self) -> Steps[None]:
        replica, state, stride = self._replica, self._replica.state, self.stride
        assert stride is not None
        if state.keepers or replica.lending:
            yield from self._hear_keepers(list(filter(self._needs_news, stride.inputs)))
        while stride.inputs and not self._has_room():
            yield
        self._overfull = backlog.is_full(state, replica.contents)
        for record in stride.inputs:
            if not (state.growth and self.joining.sets_aside(record)):
                self._account_for(record)
        if stride.lost:
            self.children.take_stock()
            self._agenda.tell(
                ERROR,
                f"Input {state.position} to {stride.end - 1} of partition {state.partition} was "
                "deleted before it was read. Raise the topic's retention, then acknowledge the "
                "loss with `drainline accept-loss`.",
            )
        replica.take_in((Lost if stride.lost else Intake)(state.position, stride.end))
        self.stride = None
        self._agenda.ready.read_on.append(Feed(Topic.TURNS, state.partition))

    def _hear_keepers(self, records: list[Input]) -> Steps[None]:
        """Read all that was committed before these were sent, by way of a record of its own.

        Strangers do not wait long behind an open transaction: a request that lands after its
        turn's end is void, and its sender can see that. Only a wrong refusal could not be mended.
        """
        if records:
            offset = yield from self._replica.read_through(Beat(), patience_ms=_PATIENCE_MS)
            while self._replica.state.journal_offset <= offset and any(map(self._at_risk, records)):
                yield

    def _has_room(self) -> bool:
        replica = self._replica
        if replica.commits.full or (replica.state.awaited and self.joining.is_full()):
            return False
        if replica.state.policy.level > levels.FIRST:
            # The signal or the cancel that a stuck backlog waits for may be in the input.
            return not backlog.is_full(replica.state, replica.contents) or self._backlog.is_stuck()
        if loans.backlogged(replica.state, len(replica.lending)):
            return False
        return self._scheduler.has_room(replica.partition)

    def _needs_news(self, record: Input) -> bool:
        """Whether its sender may have seen a keeper end a turn, or begin a wait, unknown here."""
        replica, sent = self._replica, record.sent
        if replica.holds(record.session) or record.session not in replica.state.queues:
            return False
        if isinstance(sent, Submission):
            return sent.if_busy == REJECT or self._at_risk(record)
        return isinstance(sent, Request) and sent.kind != CALL

    def _at_risk(self, record: Input) -> bool:
        state, contents, sent = self._replica.state, self._replica.contents, record.sent
        return isinstance(sent, Submission | Request) and requests.could_be_wronged(
            state, contents, record.session, sent, self._agenda.now
        )

    def _account_for(self, record: Input) -> None:
        sent = record.sent
        if self._forwarded(record):
            return
        if isinstance(sent, Unreadable):
            self._reject(record, sent.kind, sent.reason, sent.turn_id)
        elif refusal := self._refuse_values(record.session, sent):
            self._turn_values_away(record, sent, refusal)
        elif isinstance(sent, Schedule):
            self._reschedule(record, sent)
        elif isinstance(sent, Submission):
            self._submit(record, sent)
        elif sent.kind == CALL:
            self._summon(record, sent.turn_id)
        elif timer := self._timer(record, sent.turn_id):
            self._set(record, sent.kind, timers.deliver(record.session, timer, sent, record.offset))
        elif sent.kind == RETRY:
            self._retry(record, Submission("", sent.turn_id))
        else:
            self._deliver(record, sent)

    def _forwarded(self, record: Input) -> bool:
        """Pass a stray on to its session's home. One that is too large is rejected where it is."""
        replica, place = self._replica, self._replica.onward(record.session)
        if place == replica.partition or not record.session:
            return False
        if growth.has_yet_to_leave(replica.state, replica.contents, record.session):
            replica.hasten(record.session)
            return False
        if record.size > min(limits.MAX_RECORD, replica.commits.room):
            return False
        replica.write(Dismiss(record.offset, FORWARDED))
        replica.commits.next.strays.append((replica.partition, place, record))
        return True

    def _welcome(self, session: str) -> None:
        """Take up a session that has come from the parent."""
        replica, contents = self._replica, self._replica.contents
        self._backlog.adopt(session)
        self.children.resume(session)
        for offset in replica.state.queues.get(session, ()):
            self.children.watch(offset)
        for timer in contents.timers.of(session)[:1] if contents.timers.usage(session)[0] else ():
            contents.timers.note(timer.due)
        self._scheduler.review(replica, [session])

    def _refuse_values(self, session: str, sent: Submission | Request | Schedule) -> Refusal | None:
        replica, settings = self._replica, self._process.assignment.control.settings
        if settings.blobs is None:
            return None
        return references.of_record(settings, replica.state, replica.contents, session, sent)

    def _turn_values_away(
        self, record: Input, sent: Submission | Request | Schedule, refusal: Refusal
    ) -> None:
        """Nothing of its values is used: a timer has its own, and a repeated id needs none."""
        if not isinstance(sent, Submission):
            self._reject(record, sent.kind, refusal.reason)
            return
        bare, contents = replace(sent, metadata="{}"), self._replica.contents
        if self._timer(record, sent.turn_id):
            self._submit(record, bare)
        else:
            seen = contents.seen(record.session, sent.turn_id or "", self._agenda.now)
            self._turn_away(record, bare, seen or refusal)

    def _submit(self, record: Input, sent: Submission) -> None:
        timer = self._timer(record, sent.turn_id)
        if timer is not None and timers.is_its_record(timer, sent):
            self._replica.write(Disarm(record.session, timer.name, False, record.offset))
            self._admit(record, timers.turn_of(timer), timer)
        elif timer is not None:
            self._turn_away(record, sent, Seen(NOT_YET_DUE, 0, 0))
        elif not sent.needs_format_2:
            self._admit(record, sent)
        elif refusal := self._cannot_run(record.session, sent):
            self._turn_away(record, sent, refusal)
        elif (due := timers.due_of(sent, self._agenda.now)) is not None:
            self._delay(record, sent, due)
        else:
            self._admit(record, sent)

    def _admit(self, record: Input, sent: Submission, timer: Timer | None = None) -> None:
        replica, session = self._replica, record.session
        arrival = Arrival(record.offset, session, sent, record.origin, self._slots, bool(timer))
        decided = admission.admit(replica.state, replica.contents, arrival, self._agenda.now)
        if isinstance(decided, Admit) and size_of(decided) > replica.commits.room:
            decided = _TOO_LARGE
        if isinstance(decided, Admit) and self._overfull and timer is None:
            decided = self._backlog.refusal(decided) or decided
        if not isinstance(decided, Admit):
            self._turn_away(record, sent, decided)
        elif timer is not None and timer.cancelled:
            self._backlog.defer(decided)
            self.cancel(Cancel(record.offset))
        else:
            if sent.if_busy == INTERRUPT:
                for cancel in admission.interrupted(replica.state, replica.contents, session):
                    self.cancel(cancel)
            decided.traceparent = record.traceparent
            self._backlog.take_in(decided)
            if sent.if_busy == INTERRUPT:
                self._scheduler.review(replica, [session])

    def _summon(self, record: Input, turn_id: str) -> None:
        """Admit the child that the record names, or tell its parent why not."""
        replica, session, now = self._replica, record.session, self._agenda.now
        summons = replica.contents.mailbox.summons(session, turn_id)
        if summons is None or replica.state.policy.level == levels.FIRST:
            self._reject(record, CALL, "No turn is calling this child. Use `turn.call`.")
            return
        if rescinded := replica.contents.mailbox.has(
            Address(session, turn_id, summons.run, RESCIND)
        ):
            replica.write(Collect(session, turn_id, summons.run))
        replica.write(Collect(session, turn_id, summons.run, record.offset))
        caller = Caller.parse(summons.caller)
        sent = Submission(summons.input, turn_id, traffic=summons.traffic, handler=summons.handler)
        arrival = Arrival(record.offset, session, sent, None, self._slots)
        arrival.ancestors = admission.ancestors_of(caller, replica.partitions)
        decided = (
            self._cannot_run(session, sent)
            or self._refuse_values(session, sent)
            or admission.child(replica.state, replica.contents, arrival, summons, now)
        )
        if isinstance(decided, Refusal):
            refusal = replace(self._reject(record, CALL, decided.reason), turn_id=turn_id)
            replica.post(caller.session, children.response(caller, refusal, summons.root))
            return
        decided.traceparent = summons.traceparent
        if rescinded:
            self._backlog.defer(decided)
            self.cancel(Cancel(record.offset))
        else:
            self._backlog.take_in(decided)

    def cancel(self, entry: Cancel) -> None:
        self._request(entry, self._replica.fresh_cancels, entry.offset)
        self._backlog.cancel(entry.offset)

    def _turn_away(self, record: Input, sent: Submission, why: Seen | Refusal) -> None:
        if isinstance(why, Refusal):
            self._reject(record, TURN, why.reason, sent.turn_id, sent.metadata)
        else:
            original = {"duplicate_of": why.offset, "original_at": why.at}
            entry = Dismiss(record.offset, DUPLICATE)
            self._dismiss(record, entry, sent.turn_id, sent.metadata, **original)

    def _cannot_run(self, session: str, sent: Submission | None) -> Refusal | None:
        """Another version's workers may have other handlers, and find out when its time comes."""
        state, setup = self._replica.state, self._process.setup
        if state.policy.level == levels.FIRST:
            return Refusal(levels.refusal("A named handler or a timer", levels.FIRST))
        if sent is None or sent.handler in setup.handlers:
            return None
        here = versions.runs_on(state, self._replica.contents, session, setup.me.version)
        return Refusal(admission.unknown_handler(sent.handler, setup.handlers)) if here else None

    def _timer(self, record: Input, turn_id: str | None) -> Timer | None:
        if not (self._replica.state.timers and turn_id):
            return None
        return self._replica.contents.timers.get(record.session, turn_id)

    def _delay(self, record: Input, sent: Submission, due: int) -> None:
        replica, session = self._replica, record.session
        name = sent.turn_id or f"@{replica.partition}:{record.offset}"
        decided = replica.contents.seen(session, name, self._agenda.now) or timers.arm(
            *(replica.contents, session, timers.timer_of(name, due, sent)),
            *(record.offset, replica.commits.room),
        )
        if isinstance(decided, Arm):
            replica.write(decided)
            replica.write(Dismiss(record.offset, DELAYED))
        else:
            self._turn_away(record, sent, decided)

    def _reschedule(self, record: Input, sent: Schedule) -> None:
        replica = self._replica
        decided = self._cannot_run(record.session, sent.turn) or timers.reschedule(
            *(replica.contents, record.session, sent),
            *(record.offset, self._agenda.now, replica.commits.room),
        )
        self._set(record, sent.kind, decided)

    def _set(self, record: Input, kind: str, decided: Arm | Revoke | Disarm | Refusal) -> None:
        if isinstance(decided, Refusal):
            self._reject(record, kind, decided.reason)
        else:
            self._replica.write(decided)
            self._replica.write(Dismiss(record.offset, DELIVERED))

    def _retry(self, record: Input, again: Submission) -> None:
        replica = self._replica
        arrival = Arrival(record.offset, record.session, again, record.origin, self._slots)
        decided = admission.retry(replica.state, replica.contents, arrival, self._agenda.now)
        if isinstance(decided, Admit) and self._overfull:
            decided = self._backlog.refusal(decided) or decided
        if isinstance(decided, Refusal):
            self._reject(record, RETRY, decided.reason)
        else:
            self._backlog.take_in(decided)

    def _deliver(self, record: Input, request: Request) -> None:
        replica = self._replica
        decided = requests.deliver(
            *(replica.state, replica.contents, record.offset, record.session, request),
            *(record.timestamp, self._agenda.now, record.signal_id),
        )
        if not isinstance(decided, Refusal) and size_of(decided) > replica.commits.room:
            decided = _TOO_LARGE
        if isinstance(decided, Refusal):
            self._reject(record, request.kind, decided.reason)
            return
        if isinstance(decided, Cancel):
            self._request(decided, replica.fresh_cancels, decided.offset)
        else:
            self._request(decided, replica.fresh_signals, decided.source)
        replica.write(Dismiss(record.offset, DELIVERED))
        if isinstance(decided, Cancel):
            self._backlog.cancel(decided.offset)

    def _request(self, entry: Signal | Cancel, fresh: set[int], offset: int) -> None:
        """Write a request, of which a running handler hears once it is committed."""

        def committed(_: int) -> None:
            fresh.discard(offset)
            self._scheduler.requested(self._replica, entry.offset)

        fresh.add(offset)
        self._replica.write(entry, committed)

    def _reject(
        self, record: Input, kind: str, why: str, turn_id: str | None = None, metadata: str = "{}"
    ) -> Completion:
        # A refused request must not read as the outcome of the turn that it names.
        turn_id, reason = (turn_id, None) if kind == TURN else (None, why)
        entry = Dismiss(record.offset, REJECTED, reason)
        return self._dismiss(record, entry, turn_id, metadata, kind=kind, error=why)

    def _dismiss(
        self, record: Input, entry: Dismiss, turn_id: str | None, metadata: str, **details: Any
    ) -> Completion:
        replica, now = self._replica, self._agenda.now
        details |= {"origin": record.origin, "metadata": Raw(metadata)}
        if record.session and replica.onward(record.session) == replica.partition:
            entry.session, entry.at = record.session, now
            entry.remember_until = now + self._process.setup.dedup_window_ms
        replica.write(entry)
        event = replica.outcomes.of_dismissal(entry, record.session, turn_id, now, **details)
        replica.commits.next.events.append(event)
        return event.completion
