"""The owner reads the turns topic and accounts for every offset."""

import asyncio
from collections.abc import Sequence

from drainline.errors import ClusterError, InvalidInput
from drainline.ports import Outgoing, OutOfRange, Reader, Record
from drainline.protocol import limits
from drainline.protocol.cells import Seen
from drainline.protocol.decide import admission, requests, versions
from drainline.protocol.entries import Admit, Cancel, Dismiss, Entry, Intake, Lost, Signal
from drainline.protocol.events import (
    DELIVERED,
    DUPLICATE,
    FORWARDED,
    INTERRUPT,
    REJECT,
    REJECTED,
    RETRY,
    TURN,
    Request,
    Submission,
)
from drainline.protocol.homes import home
from drainline.protocol.jsonvalue import Raw
from drainline.runtime import outcomes
from drainline.runtime.context import Context
from drainline.runtime.replica import Replica
from drainline.runtime.scheduler import Scheduler
from drainline.runtime.tasks import logger, persist
from drainline.telemetry import tracing
from drainline.wire import journal, registry, turns

_STRIDE = 32
"""Records between two looks at the free slots."""


class InputReader:
    def __init__(self, context: Context, replica: Replica, scheduler: Scheduler) -> None:
        self._context, self._replica, self._scheduler = context, replica, scheduler
        self._limit = min(limits.MAX_RECORD, replica.committer.room)
        self._slots = context.pool.concurrency + _STRIDE

    async def run(self, reader: Reader) -> None:
        state = self._replica.state
        while True:
            try:
                await self._read(reader)
            except OutOfRange as error:
                if error.extent.start <= state.position:
                    raise
                logger.error(
                    "Input %d to %d of partition %d was deleted before it was read. Raise the "
                    "topic's retention, then acknowledge the loss with `drainline accept-loss`.",
                    state.position,
                    error.extent.start - 1,
                    state.partition,
                )
                self._replica.write(Lost(state.position, error.extent.start))

    async def _read(self, reader: Reader) -> None:
        replica, state = self._replica, self._replica.state
        feed = reader.follow(self._context.names.turns, state.partition, state.position)
        try:
            while True:
                fetch = await feed.next()
                for start in range(0, len(fetch.records), _STRIDE):
                    stride = fetch.records[start : start + _STRIDE]
                    schemas = await self._schemas_of(stride)
                    if any(self._needs_news(record, schemas) for record in stride):
                        await replica.catch_up()
                    replica.paused_at = stride[0].timestamp
                    await replica.changed.until(
                        lambda: not versions.backlogged(state, len(replica.lending))
                    )
                    await replica.committer.keep_up()
                    await self._scheduler.vacancy()
                    replica.paused_at = None
                    for record in stride:
                        self._account_for(record, schemas)
                    last = start + _STRIDE >= len(fetch.records)
                    replica.write(
                        Intake(state.position, fetch.end if last else stride[-1].offset + 1)
                    )
                    await asyncio.sleep(0)
                if fetch.end > state.position:
                    replica.write(Intake(state.position, fetch.end))
        finally:
            feed.close()

    async def _schemas_of(self, records: Sequence[Record]) -> registry.Schemas:
        """Wait even through a refusal: these turns are not at fault, and others are running."""
        return await persist(
            lambda: registry.schemas_of(self._context.log.registry, records),
            f"read the input of partition {self._replica.partition}",
            ClusterError,
        )

    def _needs_news(self, record: Record, schemas: registry.Schemas) -> bool:
        """Whether its sender may have seen a keeper end a turn that still looks open here."""
        replica = self._replica
        if not (replica.state.keepers or replica.lending):
            return False
        try:
            session = turns.read_session(record.key)
            if replica.holds(session) or session not in replica.state.queues:
                return False
            sent = turns.decode(record.value, self._limit, schemas)
        except InvalidInput:
            return False
        return not isinstance(sent, Submission) or sent.if_busy == REJECT

    def _account_for(self, record: Record, schemas: registry.Schemas) -> None:
        session, origin = "", turns.read_origin(record.headers)
        try:
            session = turns.read_session(record.key)
            if self._forwarded(record, session):
                return
            sent = turns.decode(record.value, self._limit, schemas)
        except turns.UnreadableTurn as error:
            self._reject(record, session, error.turn_id, error.kind, str(error))
        except InvalidInput as error:
            self._reject(record, session, None, TURN, str(error))
        else:
            if isinstance(sent, Submission):
                self._admit(
                    record, admission.Arrival(record.offset, session, sent, origin, self._slots)
                )
            elif sent.kind == RETRY:
                again = Submission("", sent.turn_id)
                self._retry(
                    record, admission.Arrival(record.offset, session, again, origin, self._slots)
                )
            else:
                self._deliver(record, session, sent)

    def _admit(self, record: Record, arrival: admission.Arrival) -> None:
        context, replica = self._context, self._replica
        session, sent = arrival.session, arrival.submission
        verdict = admission.admit(replica.state, replica.contents, arrival, context.clock.now())
        if isinstance(verdict, Seen):
            outcomes.dismiss(
                context,
                replica,
                Dismiss(record.offset, DUPLICATE),
                session,
                sent.turn_id,
                origin=arrival.origin,
                metadata=Raw(sent.metadata),
                duplicate_of=verdict.offset,
                original_at=verdict.at,
            )
        elif refusal := self._refusal(verdict):
            self._reject(record, session, sent.turn_id, TURN, refusal, sent.metadata)
        elif isinstance(verdict, Admit):
            if sent.if_busy == INTERRUPT:
                for cancel in admission.interrupted(replica.state, session):
                    self._request(cancel, replica.fresh_cancels, cancel.offset)
            if tracing.active():
                verdict.traceparent = self._trace_admission(record, verdict)
            replica.write(verdict)
            if sent.if_busy == INTERRUPT:
                self._scheduler.review(replica, [session])
            self._scheduler.admitted(replica, verdict)

    def _trace_admission(self, record: Record, entry: Admit) -> str | None:
        """The parent of all attempts, which so share a trace even if the sender has none."""
        facts: tracing.Attributes = {
            "session": entry.session,
            "turn": entry.turn_id,
            "partition": self._replica.partition,
            "offset": entry.offset,
        }
        name = f"admit {self._context.names.pool}"
        with tracing.span(name, facts, "CONSUMER", tracing.parent_in(record.headers)):
            return tracing.current()

    def _retry(self, record: Record, arrival: admission.Arrival) -> None:
        replica = self._replica
        verdict = admission.retry(
            replica.state, replica.contents, arrival, self._context.clock.now()
        )
        if isinstance(verdict, Admit):
            replica.write(verdict)
            self._scheduler.admitted(replica, verdict)
        else:
            self._reject(record, arrival.session, None, RETRY, verdict.reason)

    def _deliver(self, record: Record, session: str, request: Request) -> None:
        replica, now = self._replica, self._context.clock.now()
        verdict = requests.deliver(
            replica.state,
            replica.contents,
            record.offset,
            session,
            request,
            record.timestamp,
            now,
            not replica.holds(session),
        )
        if refusal := self._refusal(verdict):
            self._reject(record, session, None, request.kind, refusal)
            return
        if isinstance(verdict, Cancel):
            self._request(verdict, replica.fresh_cancels, verdict.offset)
        elif isinstance(verdict, Signal):
            self._request(verdict, replica.fresh_signals, verdict.source)
        replica.write(Dismiss(record.offset, DELIVERED))

    def _request(self, entry: Signal | Cancel, fresh: set[int], offset: int) -> None:
        """Write a request, of which a running handler hears once it is committed."""

        def committed(_: int) -> None:
            fresh.discard(offset)
            self._scheduler.requested(self._replica, entry.offset)

        fresh.add(offset)
        self._replica.write(entry, committed)

    def _refusal(self, verdict: Entry | admission.Refusal) -> str | None:
        if isinstance(verdict, admission.Refusal):
            return verdict.reason
        if journal.size_of(verdict) > self._replica.committer.room:
            return "The record is too large for the journal's max.message.bytes. Send less."
        return None

    def _reject(
        self,
        record: Record,
        session: str,
        turn_id: str | None,
        kind: str,
        reason: str,
        metadata: str = "{}",
    ) -> None:
        # A refused request must not read as the outcome of the turn that it names.
        outcomes.dismiss(
            self._context,
            self._replica,
            Dismiss(record.offset, REJECTED, None if kind == TURN else reason),
            session,
            turn_id if kind == TURN else None,
            kind=kind,
            error=reason,
            origin=turns.read_origin(record.headers),
            metadata=Raw(metadata),
        )

    def _forwarded(self, record: Record, session: str) -> bool:
        """Pass a stray on to its session's home. One that is too large is rejected where it is."""
        replica, partition = self._replica, home(session, self._context.settings.partitions)
        if partition == replica.partition or len(record.value or b"") > self._limit:
            return False
        headers = [(turns.ORIGIN_HEADER, f"{replica.partition}:{record.offset}".encode())]
        if parent := tracing.parent_in(record.headers):
            headers.append((tracing.HEADER, parent.encode("ascii", errors="replace")))
        replica.write(Dismiss(record.offset, FORWARDED))
        topic = self._context.names.turns
        replica.publish(Outgoing(topic, partition, record.key, record.value, headers=headers))
        return True
