"""A place in the workers' consumer group, held by a consumer that fetches nothing."""

import asyncio
import itertools
import threading
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from functools import partial

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from drainline.errors import ClusterError
from drainline.kafka import settings
from drainline.kafka.connection import Connection
from drainline.kafka.link import FORBIDDEN, TRANSIENT, Link, cause, describe, logger
from drainline.kafka.threads import ClientThread, settle
from drainline.ports import Listener

REVOKE_PATIENCE = 5.0
"""Seconds for which a listener can hold up a rebalance."""
_TICK = 0.05

_HOPELESS = FORBIDDEN | {
    KafkaError._FATAL,
    KafkaError.GROUP_MAX_SIZE_REACHED,
    KafkaError.INCONSISTENT_GROUP_PROTOCOL,
    KafkaError.INVALID_GROUP_ID,
    KafkaError.INVALID_SESSION_TIMEOUT,
}
_UNSETTLED = TRANSIENT | {
    KafkaError.ILLEGAL_GENERATION,
    KafkaError.REBALANCE_IN_PROGRESS,
    KafkaError.STALE_MEMBER_EPOCH,
}


class KafkaMembership:
    def __init__(
        self, connection: Connection, group: str, topic: str, timeout: float, listener: Listener
    ) -> None:
        self._connection, self._group, self._topic = connection, group, topic
        self._listener = listener
        self._link = Link(connection.bootstrap)
        self._held: dict[int, object] = {}
        """What the listener has, each with a mark of its assignment. Only the loop touches it."""
        self._revoking: set[asyncio.Task[None]] = set()
        self._leaving = self._in_callback = False
        self._tokens = map(str, itertools.count())
        self._commits: dict[str, asyncio.Future[KafkaError | None]] = {}
        """Those in flight, by the token that each carries as its offsets' metadata."""
        self.thread = ClientThread("member", partial(self._run, timeout))
        self.thread.ended.add_done_callback(lambda _: self._interrupt_commits())

    async def confirm(self, positions: Mapping[int, int]) -> bool:
        """False also if the coordinator stays silent, or if there is no offset to commit."""
        marks = {partition: self._held.get(partition, object()) for partition in positions}

        def held_throughout() -> bool:
            return marks.items() <= self._held.items()

        with suppress(TimeoutError, ClusterError):
            async with asyncio.timeout(settings.PATIENCE):
                while positions and held_throughout():
                    error = await self._commit(positions)
                    if error is None:
                        return held_throughout()
                    logger.debug("The group did not confirm: %s", describe(error))
                    if error.code() not in _UNSETTLED:
                        break
                    await asyncio.sleep(settings.RETRY_BACKOFF)
        return False

    async def leave(self) -> None:
        self._leaving = True
        self._revoke(list(self._held))
        # Revokes that are themselves leaving would wait for each other.
        if (task := asyncio.current_task()) in self._revoking:
            self._revoking.discard(task)
        if self._revoking:
            await asyncio.wait(self._revoking, timeout=REVOKE_PATIENCE)
        await self.thread.close()

    async def _commit(self, positions: Mapping[int, int]) -> KafkaError | None:
        token = next(self._tokens)
        offsets = [TopicPartition(self._topic, p, offset, token) for p, offset in positions.items()]
        self._commits[token] = asyncio.get_running_loop().create_future()
        try:
            await self.thread.call(partial(self._send_commit, offsets))
            return await self._commits[token]
        finally:
            del self._commits[token]

    def _answer(self, token: str, error: KafkaError | None) -> None:
        if token in self._commits:
            settle(self._commits[token], error)

    def _interrupt_commits(self) -> None:
        """Their answers need a poll, which is not coming soon. They will ask again."""
        for token in self._commits:
            self._answer(token, KafkaError(KafkaError.REBALANCE_IN_PROGRESS))

    def _assign(self, partitions: list[int]) -> None:
        new = sorted(partitions - self._held.keys())
        if new and not self._leaving and not self.thread.stopping:
            self._held.update(dict.fromkeys(new, object()))
            self._listener.assigned(new)

    def _revoke(self, partitions: Iterable[int], done: threading.Event | None = None) -> None:
        """Ask the listener for these, and set `done` once it owes nothing."""
        if (taken := sorted(self._held.keys() & partitions)) and not self._closed():
            for partition in taken:
                del self._held[partition]
            task = asyncio.create_task(self._listener.revoked(taken))
            self._revoking.add(task)
            task.add_done_callback(self._revoked)
        if done is not None:
            self._interrupt_commits()
            owed = asyncio.gather(*self._revoking, return_exceptions=True)
            owed.add_done_callback(lambda _: self.thread.submit(done.set))

    def _closed(self) -> bool:
        return self.thread.stopping and not self._leaving

    def _revoked(self, task: asyncio.Task[None]) -> None:
        self._revoking.discard(task)
        if not task.cancelled() and (error := task.exception()):
            logger.error("Giving up partitions failed.", exc_info=error)

    def _run(self, timeout: float) -> None:
        try:
            first, *others = settings.session_timeouts(self._connection.properties, timeout)
            error = self._attend(first)
            for longer in others:
                if error is None or error.code() != KafkaError.INVALID_SESSION_TIMEOUT:
                    break
                logger.warning(
                    "The broker refuses a session timeout of %gs, so a dead worker is noticed "
                    "after %gs. Lower its group.min.session.timeout.ms to change that.",
                    first,
                    longer,
                )
                error = self._attend(longer)
            if error is not None:
                raise self._link.translate(error, f"stay in the group {self._group}")
        except ClusterError as failure:
            if not self.thread.stopping:
                self.thread.post(self._listener.failed, failure)
            raise

    def _attend(self, timeout: float) -> KafkaError | None:
        """Be a member until told to stop, or until an error that waiting cannot heal."""
        properties = settings.member(self._connection.properties, self._group, timeout)
        self._consumer = self._link.open(Consumer, {**properties, "on_commit": self._on_commit})
        try:
            self._consumer.subscribe([self._topic], self._on_assign, self._on_revoke)
            while not self.thread.stopping:
                self.thread.serve(_TICK)
                message = self._consumer.poll(0)
                if message is not None and (error := message.error()):
                    if error.code() in _HOPELESS or error.fatal():
                        return error
                    self._link.note(error)
                if self._link.refusal is not None:
                    raise self._link.refusal
        except KafkaException as error:
            return cause(error)
        finally:
            with suppress(KafkaException):
                self._consumer.close()
        return None

    def _on_assign(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """The group counts them as held, though the consumer takes none.

        It would validate the offsets even of paused ones, which can deadlock it in an outage.
        """
        consumer.incremental_assign([])
        self.thread.post(self._assign, [p.partition for p in partitions])

    def _on_revoke(self, consumer: Consumer, partitions: list[TopicPartition]) -> None:
        """Called for lost partitions too. Jobs are served meanwhile: the listener may confirm."""
        done = threading.Event()
        self.thread.post(self._revoke, [p.partition for p in partitions], done)
        deadline = time.monotonic() + REVOKE_PATIENCE
        self._in_callback = True
        while not (done.is_set() or self.thread.stopping) and time.monotonic() < deadline:
            self.thread.serve(_TICK)
        self._in_callback = False
        consumer.incremental_unassign([])

    def _send_commit(self, offsets: list[TopicPartition]) -> None:
        """A blocking commit can last a whole outage, and would hide the loss of the partitions.

        Inside a callback there is no choice, because nothing polls for the answer.
        """
        try:
            if self._in_callback:
                self._on_commit(None, self._consumer.commit(offsets=offsets, asynchronous=False))
            else:
                self._consumer.commit(offsets=offsets, asynchronous=True)
        except KafkaException as error:
            self._on_commit(cause(error), offsets)

    def _on_commit(self, error: KafkaError | None, offsets: list[TopicPartition]) -> None:
        error = error or next((place.error for place in offsets if place.error), None)
        if offsets:
            self.thread.post(self._answer, offsets[0].metadata, error)
