"""The owner reads the turns topic and accounts for every offset."""

import asyncio

from drainline.errors import InvalidInput
from drainline.ports import Outgoing, OutOfRange, Reader, Record
from drainline.protocol import limits
from drainline.protocol.contents import Seen
from drainline.protocol.decide import admission
from drainline.protocol.entries import Admit, Dismiss, Intake, Lost
from drainline.protocol.events import DUPLICATE, FORWARDED, REJECTED
from drainline.protocol.homes import home
from drainline.protocol.jsonvalue import Raw
from drainline.runtime import outcomes
from drainline.runtime.context import Context
from drainline.runtime.replica import Replica
from drainline.runtime.scheduler import Scheduler
from drainline.runtime.tasks import logger
from drainline.wire import journal, turns

_STRIDE = 128
"""Records between two looks at the free slots."""


class InputReader:
    def __init__(self, context: Context, replica: Replica, scheduler: Scheduler) -> None:
        self._context, self._replica, self._scheduler = context, replica, scheduler
        self._limit = min(limits.MAX_RECORD, replica.committer.room)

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
                    await replica.committer.keep_up()
                    await self._scheduler.vacancy()
                    stride = fetch.records[start : start + _STRIDE]
                    for record in stride:
                        self._account_for(record)
                    last = start + _STRIDE >= len(fetch.records)
                    replica.write(
                        Intake(state.position, fetch.end if last else stride[-1].offset + 1)
                    )
                    await asyncio.sleep(0)
                if fetch.end > state.position:
                    replica.write(Intake(state.position, fetch.end))
        finally:
            feed.close()

    def _account_for(self, record: Record) -> None:
        session, origin = "", turns.read_origin(record.headers)
        try:
            session = turns.read_session(record.key)
            if self._forwarded(record, session):
                return
            sent = turns.decode(record.value, self._limit)
        except InvalidInput as error:
            turn_id = error.turn_id if isinstance(error, turns.UnreadableTurn) else None
            self._dismiss(
                record.offset, session, turn_id, REJECTED, error=str(error), origin=origin
            )
            return
        self._admit(admission.Arrival(record.offset, session, sent, origin))

    def _admit(self, arrival: admission.Arrival) -> None:
        replica, sent = self._replica, arrival.submission
        verdict = admission.admit(
            replica.state, replica.contents, arrival, self._context.clock.now()
        )
        if isinstance(verdict, Admit):
            if journal.size_of(verdict) <= replica.committer.room:
                replica.write(verdict)
                self._scheduler.admitted(replica, verdict)
                return
            verdict = admission.Refusal(
                "The turn is too large for the journal's max.message.bytes. Send a smaller input."
            )
        details: dict[str, object] = {"origin": arrival.origin, "metadata": Raw(sent.metadata)}
        if isinstance(verdict, Seen):
            outcome = DUPLICATE
            details.update(duplicate_of=verdict.offset, original_at=verdict.at)
        else:
            outcome = REJECTED
            details.update(error=verdict.reason)
        self._dismiss(arrival.offset, arrival.session, sent.turn_id, outcome, **details)

    def _dismiss(
        self, offset: int, session: str, turn_id: str | None, outcome: str, **details: object
    ) -> None:
        outcomes.dismiss(self._context, self._replica, offset, session, turn_id, outcome, **details)

    def _forwarded(self, record: Record, session: str) -> bool:
        """Pass a stray on to its session's home. One that is too large is rejected where it is."""
        replica, partition = self._replica, home(session, self._context.settings.partitions)
        if partition == replica.partition or len(record.value or b"") > self._limit:
            return False
        headers = [(turns.ORIGIN_HEADER, f"{replica.partition}:{record.offset}".encode())]
        replica.write(Dismiss(record.offset, FORWARDED))
        topic = self._context.names.turns
        replica.publish(Outgoing(topic, partition, record.key, record.value, headers=headers))
        return True
