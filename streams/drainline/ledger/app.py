"""The Faust app: one agent folds the journal, and outlets write the table and the frontiers."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from aiokafka.errors import KafkaError, KafkaTimeoutError, UnknownTopicOrPartitionError
from faust.auth import Credentials
from faust.exceptions import ProducerSendError
from faust.types import TP, StreamT
from mode import CrashingSupervisor

from drainline.errors import ClusterError, DrainlineError, InvalidInput, NewerFormat
from drainline.ledger import driver
from drainline.ledger.outlet import Cadence, Outlet
from drainline.ports import Unavailable
from drainline.protocol.control.state import Settings
from drainline.protocol.fold import apply_batch
from drainline.protocol.frontier import summarise
from drainline.protocol.state import PartitionState
from drainline.reading.clock import now_ms
from drainline.wire import formats
from drainline.wire.events import encode_frontier
from drainline.wire.journal import decode_batch, decode_state, encode_state
from drainline.wire.names import Names

logger = logging.getLogger("drainline.ledger")

_STALLED = 45.0
"""Seconds in one rebalance, after which Faust is taken to be stuck."""
_METADATA_MS = 10_000
"""The broker that a new app asks may not have heard of a growth's partitions yet."""
_GOODBYE = 2.0
_SHUTDOWN = 8.0
_OUTAGES = (KafkaTimeoutError, UnknownTopicOrPartitionError)


class FaustFailed(Exception):
    """Faust crashed or stalled. Its `__cause__` says why, and a new app may do better."""


@dataclass(frozen=True)
class Access:
    """What Faust's client takes from the Kafka configuration."""

    bootstrap: str
    credentials: Credentials | None
    client_id: str
    session_timeout: float


@dataclass
class _Fold:
    state: PartitionState
    rebalances: int
    """How many there had been when it was last compared with the table and the checkpoints."""
    outlets: list[Outlet] = field(default_factory=list)
    tasks: list[asyncio.Task[None]] = field(default_factory=list)


def advance(state: PartitionState, span: driver.Span) -> bool:
    """Fold what is new in a span. False means that it does not continue the fold."""
    if span.start is None or span.start > state.journal_offset:
        return False
    for record in span.records:
        if record.offset >= state.journal_offset:
            apply_batch(state, record.offset, decode_batch(state.partition, record))
    state.journal_offset = max(state.journal_offset, span.end)
    return True


class Ledger:
    """One life of the app, for one count of partitions. Faust cannot start an app twice."""

    def __init__(
        self,
        names: Names,
        settings: Settings,
        width: int,
        access: Access,
        directory: Path,
        schema_id: Callable[[int], Awaitable[int | None]],
        skip_ahead: Callable[[PartitionState], Awaitable[PartitionState]],
    ) -> None:
        """`skip_ahead` swaps a fold for a checkpoint's, if it is far behind or was trimmed away.

        `schema_id` gives a registry's id for a version of the frontier, if they are to be framed.
        """
        self._names, self._settings, self._skip_ahead = names, settings, skip_ahead
        self._schema_id, self.width = schema_id, width
        self._folds: dict[int, _Fold] = {}
        self._error: BaseException | None = None
        self._stopping = False
        self._frontier_cadence = Cadence(0.05, share=0.05, longest=2.0)
        self._table_cadence = Cadence(0.5, share=0.02)
        self._app = app = _configure(names, access, directory)
        self._table = app.Table(
            "partitions",
            key_type=bytes,
            value_type=bytes,
            changelog_topic=app.topic(names.changelog, key_type=bytes, value_type=bytes),
            options={"block_cache_size": 1 << 20, "write_buffer_size": 4 << 20},
        )
        journal = app.topic(names.journal, key_type=bytes, value_type=bytes, acks=False)
        app.agent(journal, name="fold")(self._agent)
        app.on_partitions_assigned.connect(self._assigned)
        self.joined = False

    def positions(self) -> dict[int, int]:
        return {partition: fold.state.journal_offset for partition, fold in self._folds.items()}

    def folds(self) -> list[tuple[PartitionState, float]]:
        """Each with the seconds since its frontier was published."""
        at = time.monotonic()
        return [(fold.state, at - fold.outlets[0].written_at) for fold in self._folds.values()]

    async def run(self, on_joined: Callable[[], None]) -> None:
        """Run until cancelled, or until an error."""
        self._app.finalize()
        with driver.own_databases(self._table):
            starting = asyncio.create_task(self._app.start())
            try:
                await self._watch(starting, on_joined)
            finally:
                await self._stop_despite_cancellation(starting, sys.exception())

    async def _stop_despite_cancellation(
        self, starting: asyncio.Task[None], reason: BaseException | None
    ) -> None:
        """An app that is left running keeps its place in the group, and its table's locks."""
        stop, cancelled = asyncio.create_task(self._stop(starting)), None
        while not stop.done():
            try:
                await asyncio.wait([stop])
            except asyncio.CancelledError as error:
                cancelled = error
        stop.result()
        if cancelled is not None:
            if isinstance(reason, Exception):  # The caller will not hear of it.
                logger.warning("The Faust app had failed with %r", reason.__cause__ or reason)
            raise cancelled

    async def _stop(self, starting: asyncio.Task[None]) -> None:
        self._stopping = True
        outlets = [outlet for p in list(self._folds) for outlet in self._drop(p)]
        # The next owner folds the same journal, so giving up here loses nothing.
        with suppress(TimeoutError):
            async with asyncio.timeout(_GOODBYE):
                await asyncio.gather(*(o.flush() for o in outlets), return_exceptions=True)
        await asyncio.wait([starting], timeout=0 if self.joined else _GOODBYE)
        stopping = asyncio.create_task(self._app.stop())
        await asyncio.wait([stopping], timeout=_SHUTDOWN)
        for task in (starting, stopping):
            task.cancel()
        await asyncio.gather(starting, stopping, return_exceptions=True)

    async def _watch(self, starting: asyncio.Task[None], on_joined: Callable[[], None]) -> None:
        app, stalled = self._app, 0.0
        while self._error is None:
            try:
                if app.crash_reason is not None:
                    raise FaustFailed from app.crash_reason
                if starting.done():
                    starting.result()
                async with asyncio.timeout(_STALLED):
                    await app.raise_consumer_errors()
                if stalled > _STALLED:
                    raise TimeoutError(f"no place in group {self._names.ledger_group}")
            except FaustFailed:
                raise
            except Exception as error:
                raise FaustFailed from error
            settled = app.rebalancing_count > 0 and not app.rebalancing
            if settled and not self.joined:
                self.joined = True
                on_joined()
            pause = 0.25 if self.joined else 0.02
            stalled = 0.0 if settled else stalled + pause
            await asyncio.sleep(pause)
        raise self._error

    async def _assigned(self, sender: object, /, *args: Any, **_: object) -> None:
        assigned: set[TP] = args[0]
        mine = sorted(tp.partition for tp in assigned if tp.topic == self._names.journal)
        mine = [partition for partition in mine if partition < self.width]
        for partition in self._folds.keys() - mine:
            self._drop(partition)
        logger.info("Folding journal partitions: %s", ", ".join(map(str, mine)) or "none")

    async def _agent(self, stream: StreamT[Any]) -> None:
        async for event in stream.events():
            span = driver.span_of(event)
            # In a rebalance the table may not have recovered. Later spans show what was skipped.
            if self._app.rebalancing or self._app.should_stop or self._stopping or self._error:
                continue
            if span.partition >= self.width:  # The other topics may not have it yet.
                if span.start is None:  # A partition without a position spoils every fetch.
                    await self._app.read_from(self._names.journal, span.partition, 0)
                continue
            # Once a rebalance: spans without a start queue up faster than loads would clear them.
            known = self._folds.get(span.partition)
            if known is None or known.rebalances != self._app.rebalancing_count:
                try:
                    if not await self._load(span.partition):
                        continue
                except DrainlineError as error:
                    self._error = error
                    continue
            fold = self._folds[span.partition]
            before = fold.state.journal_offset
            try:
                continues = advance(fold.state, span)
            except Exception as error:
                self._drop(span.partition)  # Half a record may be applied: never write that.
                self._error = error
                continue
            if not continues:
                await self._app.read_from(self._names.journal, span.partition, before)
            elif fold.state.journal_offset > before:
                for outlet in fold.outlets:
                    outlet.touch()

    async def _load(self, partition: int) -> bool:
        """Go on from the furthest of memory, table and checkpoint. False on a rebalance or stop."""
        key = f"{self._settings.pool_id}/{partition}".encode()
        state = PartitionState(partition)
        if stored := driver.read_table(self._table, partition, key):
            try:
                state = decode_state(stored)
            except NewerFormat as error:
                raise error.of(f"Partition {partition} of {self._names.changelog}") from None
            except InvalidInput:
                logger.info("The stored partition %d is unreadable, so it is refolded.", partition)
        old = self._folds.get(partition)
        if old is not None and old.state.journal_offset >= state.journal_offset:
            state = old.state
        rebalances = self._app.rebalancing_count
        state = await self._skip_ahead(state)
        if self._stopping or self._app.rebalancing or self._app.rebalancing_count != rebalances:
            return False
        if old is not None and old.state is state:
            old.rebalances = rebalances
            return True
        self._drop(partition)

        async def publish(value: bytes) -> None:
            topic = self._names.frontiers
            if (
                formats.is_avro(value)
                and (id := await self._schema_id(formats.version_of(value))) is not None
            ):
                value = formats.framed(value, id)
            with _producing(topic):
                send = self._app.producer.send_and_wait
                await send(topic, str(partition).encode(), value, partition, None, None)

        async def store(value: bytes) -> None:
            with _producing(self._names.changelog):
                await driver.write_table(self._table, partition, key, value)

        def frontier() -> bytes:
            return encode_frontier(summarise(state, now_ms()), self._settings.format)

        outlets = [
            Outlet(self._frontier_cadence, frontier, publish),
            Outlet(self._table_cadence, lambda: encode_state(state), store),
        ]
        outlets[0].touch()
        self._folds[partition] = _Fold(
            state, rebalances, outlets, [self._spawn(o.run()) for o in outlets]
        )
        return True

    def _drop(self, partition: int) -> list[Outlet]:
        fold = self._folds.pop(partition, None)
        if fold is None:
            return []
        for task in fold.tasks:
            task.cancel()
        return fold.outlets

    def _spawn(self, work: Coroutine[None, None, None]) -> asyncio.Task[None]:
        def ended(task: asyncio.Task[None]) -> None:
            if not task.cancelled():
                self._error = self._error or task.exception()

        task = asyncio.create_task(work)
        task.add_done_callback(ended)
        return task


def may_heal(error: BaseException | None) -> bool:
    """Whether this is what a client sees of an outage."""
    if isinstance(error, KafkaError):
        return bool(error.retriable) or isinstance(error, _OUTAGES)
    return isinstance(error, TimeoutError | ConnectionError)


@contextmanager
def _producing(topic: str) -> Iterator[None]:
    try:
        yield
    except AssertionError as error:  # How aiokafka refuses a partition that it has not heard of.
        raise Unavailable(f"A write to {topic} failed, and will be retried: {error}") from None
    except (KafkaError, ProducerSendError) as error:
        cause = error.__cause__ if isinstance(error, ProducerSendError) else error
        if may_heal(cause):
            raise Unavailable(f"A write to {topic} failed, and will be retried: {cause}") from None
        raise ClusterError(
            f"Kafka refused the ledger's write to {topic}: {cause}. Compare the topic's settings "
            "and ACLs with `drainline init --print`."
        ) from None


def _configure(names: Names, access: Access, directory: Path) -> driver.App:
    servers = [server.strip().rpartition("://")[2] for server in access.bootstrap.split(",")]
    return driver.App(
        names.ledger_group,
        env={},  # Otherwise variables such as BROKER_URL override these settings.
        broker=[f"kafka://{server}" for server in servers if server],
        broker_credentials=access.credentials,
        broker_client_id=access.client_id,
        broker_session_timeout=access.session_timeout,
        broker_heartbeat_interval=min(0.3, access.session_timeout / 3),
        broker_rebalance_timeout=10.0,
        broker_request_timeout=max(15.0, access.session_timeout),  # Faust refuses a shorter one.
        broker_max_poll_interval=1e9,  # A spare ledger never polls, and must stay in the group.
        broker_max_poll_records=500,
        consumer_auto_offset_reset="none",
        consumer_max_fetch_size=8 << 20,
        consumer_metadata_max_age_ms=_METADATA_MS,
        producer_metadata_max_age_ms=_METADATA_MS,
        producer_acks=-1,
        producer_compression_type="gzip",  # The one codec that every client can read.
        producer_max_request_size=64 << 20,  # Before compression. The topic has its own limit.
        producer_request_timeout=10.0,
        key_serializer="raw",
        value_serializer="raw",
        store="rocksdb://",
        datadir=str(directory).replace("{", "{{").replace("}", "}}"),  # It is a format string.
        table_standby_replicas=0,
        recovery_consistency_check=False,  # Any value is safe, even from a recreated changelog.
        stream_recovery_delay=0.0,
        stream_wait_empty=False,
        agent_supervisor=CrashingSupervisor,
        topic_allow_declare=False,
        topic_disable_leader=True,
        web_enabled=False,
    )
