"""What a session is doing or waiting for, and what to do about it."""

import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

from drainline.ops import remedies, versions
from drainline.ops.commanding import Desk
from drainline.ops.resolving import unknown_effects
from drainline.ops.sessions import count_unread
from drainline.protocol.control.state import ControlState
from drainline.protocol.decide.versions import version_for
from drainline.protocol.durations import describe as describe_ms
from drainline.protocol.entries import Timer, Wait
from drainline.protocol.events import RETRIABLE
from drainline.protocol.evidence import some
from drainline.protocol.frontier import TurnSummary, describe
from drainline.protocol.limits import check_id
from drainline.protocol.queries import SESSION, Query
from drainline.protocol.replay import backoffs
from drainline.protocol.state import (
    DEFERRED,
    HELD,
    PARKED,
    RUNNING,
    UNRESOLVED,
    OpenTurn,
    PartitionState,
)
from drainline.protocol.trace import wait_id
from drainline.reading.clock import now_ms
from drainline.reading.owners import Excerpt
from drainline.reading.turns import TurnRow, find_turns

_LISTED = 10
_REQUEST_SHOWN = 200


@dataclass
class Explanation:
    session: str
    partition: int
    state: str
    """The status of the oldest open turn; without one, unread, idle or unknown."""
    sentences: list[str]
    turns: list[TurnSummary]
    """Open turns, oldest first."""
    unread: int
    """Records of the session that no worker has read yet."""
    last: TurnRow | None
    """The latest outcome, if the session is idle and retention has kept it."""


async def explain(desk: Desk, session: str) -> Explanation:
    """From the session's owner or the journal, so that it also answers while no ledger runs."""
    log, names = desk.log, desk.names
    journal = await desk.owners.read(Query(SESSION, check_id(session, "session id"), count=0))
    state, partition = journal.state, journal.state.partition
    unread = await count_unread(log, names, partition, session, state.position)
    control = await desk.control.refresh()
    story = _Story(names.pool, session, journal, control)
    last = None
    if story.queue or unread:
        status = story.queue[0].status if story.queue else "unread"
        sentences = [*story.turns(), *story.unread(unread), *story.holder()]
    else:
        rows = await find_turns(desk.owners, session=session, limit=1)
        last = next((row for row in rows if row.finished_at is not None), None)
        status = "idle" if last or story.has_run or story.timers else "unknown"
        sentences = [*story.idle(last), *story.keeper()]
    sentences += [*story.timed(), *story.version(), *story.cordons()]
    turns = [describe(state, turn) for turn in story.queue]
    return Explanation(session, partition, status, sentences, turns, unread, last)


@dataclass
class _Story:
    pool: str
    session: str
    journal: Excerpt
    control: ControlState

    @property
    def state(self) -> PartitionState:
        return self.journal.state

    @property
    def has_run(self) -> bool:
        return self.journal.contents.head(self.session) is not None

    @cached_property
    def queue(self) -> list[OpenTurn]:
        return list(self.journal.contents.open_turns(self.state, self.session))

    @cached_property
    def timers(self) -> list[Timer]:
        return [
            each for each in self.journal.contents.timers.of(self.session) if not each.cancelled
        ]

    def timed(self) -> Iterator[str]:
        for timer in self.timers[:1]:
            which = f"{'schedule' if timer.recurs else 'delayed turn'} {timer.name!r}"
            left = timer.due - now_ms()
            when = f"in {describe_ms(left)}" if left > 0 else f"since {_ago(timer.due)}"
            yield f"It has {some(len(self.timers), 'timer')}. The next, {which}, is due {when}."

    def turns(self) -> Iterator[str]:
        admitted = [turn for turn in self.queue if turn.status not in (HELD, DEFERRED)]
        if admitted:
            yield self._head(admitted[0])
            yield from self._blockers(admitted[0])
        if behind := admitted[1:]:
            yield f"{_counted(behind)} queued behind it: a session runs one turn at a time."
        if held := [turn for turn in self.queue if turn.status == HELD]:
            since = f"{_counted(held)} held, since {_ago(held[0].admitted_at)}"
            if self._blocked(held[0]):
                yield f"{since}. Held turns run in order once the cordon is lifted."
            else:
                yield f"{since}. The cordon is lifted, but no owner has acknowledged that yet."
        if deferred := [turn for turn in self.queue if turn.status == DEFERRED]:
            since = f"{_counted(deferred)} in the backlog, since {_ago(deferred[0].admitted_at)}"
            if deferred[0] is not self.queue[0]:
                yield f"{since}, behind those."
            elif self._blocked(deferred[0]):
                yield f"{since}. It goes on once the cordon is lifted."
            else:
                yield f"{since}. It {self._needs(deferred[0])}."
        if cancelled := [turn for turn in self.queue if turn.cancelled]:
            if cancelled[0].status == UNRESOLVED:
                ends = "It cannot end until its effects are settled"
            elif cancelled[0].status == RUNNING:
                ends = "Its handler is told, and may clean up or finish"
            else:
                ends = "That takes effect once a worker gets to it"
            yield f"{_counted(cancelled)} cancelled. {ends}."

    def unread(self, count: int) -> Iterator[str]:
        if count:
            yield f"The session has {some(count, 'record')} that no worker has read yet."
            if self.state.owner is not None:
                yield (
                    f"Worker {self.state.parties[self.state.owner].worker} owns partition "
                    f"{self.state.partition}. If this lasts, it has read as far ahead as it may, "
                    f"or has stalled: run `drainline doctor {self.pool}`."
                )

    def holder(self) -> Iterator[str]:
        yield from self.keeper()
        party = self.state.parties.get(self.state.holder(self.session) or "")
        process = self.control.processes.get(party.process) if party else None
        if process is not None and (process.gone or process.fenced):
            yield f"{process.worker} was fenced or has left, so the next owner adopts the session."
        elif self.state.owner is not None:
            return
        if self.control.serving():
            yield f"Partition {self.state.partition} is between owners. Look again in a moment."
        else:
            yield (
                f"Partition {self.state.partition} has no owner, and no worker is serving. "
                "Start one with `drainline worker MODULE:POOL`, or uncordon one."
            )

    def keeper(self) -> Iterator[str]:
        keeper = self.state.keepers.get(self.session)
        if keeper is not None and keeper != self.state.owner:
            worker = self.state.parties[keeper].worker
            if self.state.parties[keeper].borrows:
                yield f"The session is lent to worker {worker}."
                return
            yield (
                f"Worker {worker} has given up partition {self.state.partition}, but keeps this "
                "session until its running turn and its hook have ended. To cut that short, run "
                f"`drainline fence {self.pool} --worker {worker}`."
            )

    def idle(self, last: TurnRow | None) -> Iterator[str]:
        if last is not None:
            ended = f"ended as {last.status} {_ago(last.finished_at or 0)} on {last.worker}"
            error = f": {last.error}" if last.error else "."
            yield f"The session is idle. Its last turn, {last.turn_id!r}, {ended}{error}"
            if last.status in RETRIABLE:
                command = remedies.turn_command(
                    "retry", self.pool, self.session, last.turn_id or ""
                )
                yield f"Within the dedup window, `{command}` runs it again."
        elif self.timers and not self.has_run:
            yield "No turn has run in this session yet."
        elif self.has_run:
            yield "The session is idle. Retention has deleted its outcomes."
        else:
            yield (
                f"Session {self.session!r} has never been seen. Check the id, or send a turn with "
                f"`drainline send {self.pool} {shlex.quote(self.session)} JSON`."
            )

    def version(self) -> Iterator[str]:
        version = version_for(self.state, self.journal.contents, self.session)
        if version is None:
            return
        if self.queue and self.queue[0].version == version:
            yield f"Turn {self.queue[0].turn_id!r} is bound to version {version}."
        elif self.journal.contents.pin(self.session):
            yield f"The session is pinned to version {version}."
        else:
            yield f"Its turns go to version {version}."
        for each in versions.versions_in_use(self.control, (), [version]):
            if each.version == version and not each.workers:
                remedy = versions.remedy(self.pool, version, each.role)
                yield f"That version has no worker, and no other may run it. {remedy}"

    def cordons(self) -> Iterator[str]:
        for each in self.control.active():
            if each.scope.covers_session(self.state.partition, self.session):
                noun = "Drain" if each.deadline else "Cordon"
                by = f", set by {each.by}" if each.by else ""
                reason = f" ({each.reason})" if each.reason else ""
                stages = ", ".join(each.cordon().stages)
                yield (
                    f"{noun} {each.id} on {each.scope}{by}{reason} "
                    f"{'rejects' if each.reject else 'holds'} {stages}. "
                    f"Lift it with `drainline uncordon {self.pool} --drain {each.id}`."
                )

    def _head(self, turn: OpenTurn) -> str:
        worker, name = describe(self.state, turn).worker, f"Turn {turn.turn_id!r}"
        if turn.status == RUNNING:
            attempt = f" (attempt {turn.attempt})" if turn.attempt > 1 else ""
            return f"{name} is running on {worker}, since {_ago(turn.started_at or 0)}{attempt}."
        waits = self._needs(turn)
        if turn.status == UNRESOLVED:
            return f"{name} needs reconciliation, and holds the session until then."
        if turn.status == PARKED:
            since = _ago(turn.parked_at or turn.admitted_at)
            return f"{name} is parked, since {since}, and holds no worker's slot."
        if turn.attempt:
            return f"{name} was interrupted, and {waits} to run again."
        return f"{name} was admitted {_ago(turn.admitted_at)}, and {waits}."

    def _needs(self, turn: OpenTurn) -> str:
        """What a turn that could run waits for."""
        holder, facts = (
            self.state.parties.get(self.state.holder(self.session) or ""),
            self.journal.facts,
        )
        version = version_for(self.state, self.journal.contents, self.session)
        if version is not None and not (holder and holder.version == version):
            return f"waits for a worker of version {version}"
        if holder is None:
            return "waits for a worker"
        tenant = f"tenant {facts.get('tenant')!r}"
        if facts.get("waits_for") == "tenant" and self.session not in self.state.keepers:
            return f"waits for {tenant}, which is at its tenant_concurrency on {holder.worker}"
        if facts.get("waits_for") == "room" and turn.status == DEFERRED:
            return f"waits for room: the partition, or {tenant} in it, has its most open turns"
        return f"waits for a free slot on {holder.worker}"

    def _blockers(self, turn: OpenTurn) -> Iterator[str]:
        if turn.status == UNRESOLVED:
            for each in unknown_effects(self.pool, self.journal, self.control, turn)[:_LISTED]:
                yield (
                    f"Effect {each.effect}, with key {each.key}, began {_ago(each.since)}, and "
                    f"its outcome is unknown: {each.why}"
                )
                if each.verdict is None:
                    yield f"Find out whether it happened, then run `{each.command}`."
                else:
                    yield f"It is settled once a worker applies the verdict: {each.verdict}."
        elif turn.status == PARKED:
            trace = self.journal.contents.trace(turn)
            if turn.limit is not None:
                yield f"It waits for the limit {turn.limit!r}, which all workers share."
            for call, backoff in backoffs.open_in(trace, turn.offset).items():
                if backoff.until == turn.wake_at:
                    yield f"{call} waits to be tried again, {_until(backoff.until)}: {backoff.why}"
            # The trace also has the waits that the handler has since dropped.
            for wait in trace.waits.values():
                wakes = wait.name is None and wait.until == turn.wake_at
                if wakes or wait_id(turn.offset, wait.id) in turn.blocked_on:
                    yield from self._wait(turn, wait)

    def _wait(self, turn: OpenTurn, wait: Wait) -> Iterator[str]:
        until = "with no time limit" if wait.until is None else _until(wait.until)
        if wait.name is None:
            yield f"It sleeps {until}."
            return
        contents = self.journal.contents
        if contents.trace(turn).answer_for(wait, contents.signals(turn)):
            yield f"Its signal {wait.name!r} has arrived, so it goes on once a worker runs it."
            return
        request = wait.request[:_REQUEST_SHOWN] + "..." * (len(wait.request) > _REQUEST_SHOWN)
        asks = "" if wait.request == "null" else f" It asks: {request}"
        yield f"It waits for the signal {wait.name!r}, {until}.{asks}"
        ids = self.pool, self.session, turn.turn_id
        signal = remedies.signal_command(*ids, wait.name, wait_id(turn.offset, wait.id))
        yield f"Answer with `{signal}`, or run `{remedies.turn_command('cancel', *ids)}`."

    def _blocked(self, turn: OpenTurn) -> bool:
        return any(
            cordon.scope.covers_session(self.state.partition, self.session)
            and cordon.blocks(turn.traffic, new_session=not self.has_run)
            for cordon in self.control.policy().cordons
        )


def _counted(turns: list[OpenTurn]) -> str:
    more = f" and {len(turns) - 1:,} more are" if turns[1:] else " is"
    return f"Turn {turns[0].turn_id!r}{more}"


def _until(at: int) -> str:
    left = at - now_ms()
    return f"for another {describe_ms(left)}" if left > 0 else f"until {_ago(at)}"


def _ago(at: int) -> str:
    return f"{describe_ms(now_ms() - at)} ago"
