"""The log port. Each client is made when it is first needed, on a thread of its own."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Self, TypeVar

from drainline.errors import ClusterError
from drainline.kafka import settings
from drainline.kafka.admin import Admin
from drainline.kafka.appender import Appender
from drainline.kafka.batching import Batching
from drainline.kafka.connection import Connection
from drainline.kafka.coordinators import GROUPS, TRANSACTIONS, explained
from drainline.kafka.link import FORBIDDEN, describe
from drainline.kafka.membership import KafkaMembership
from drainline.kafka.reader import KafkaReader
from drainline.kafka.registry import HttpRegistry
from drainline.kafka.threads import ClientThread, closed
from drainline.kafka.writer import Fencer, KafkaWriter
from drainline.ports import (
    Bucket,
    Extent,
    Listener,
    MasterKeys,
    Membership,
    Outgoing,
    Reader,
    Record,
    Registry,
    TopicInfo,
    Unavailable,
    Writer,
    no_trims,
)
from drainline.protocol import levels
from drainline.wire.names import Names
from drainline.wire.topics import acl_remedy, specs

T = TypeVar("T")
C = TypeVar("C", Admin, Appender, Fencer, KafkaMembership, KafkaReader, KafkaWriter)


class _UncommittedReader(KafkaReader):
    """Only for learning whom to fence. Nothing that it reads is ever applied."""

    def __init__(self, connection: Connection, names: Names, admin: Callable[[], Admin]) -> None:
        super().__init__(connection, names, admin)
        self._properties["isolation.level"] = "read_uncommitted"


class KafkaLog:
    """Closing it closes every reader, writer and membership that it made."""

    key_life = 5.0

    def __init__(self, connection: Connection, names: Names) -> None:
        self._connection, self._names = connection, names
        address = connection.registry
        self.registry: Registry | None = HttpRegistry(address) if address else None
        self._admin: Admin | None = None
        self._appender: Appender | None = None
        self._threads: set[ClientThread] = set()
        self._batching = Batching()
        self._closed = False

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def now(self) -> int:
        return time.time_ns() // 1_000_000

    async def crunch(self, work: Callable[[], T]) -> T:
        return await asyncio.to_thread(work)

    def bucket(self, url: str) -> Bucket:
        from drainline.vault.bucket import ObstoreBucket

        return ObstoreBucket(url)

    def master_keys(self) -> MasterKeys:
        from drainline.vault import masters

        return masters.from_environment()

    def admin(self) -> Admin:
        if self._admin is None or self._admin.thread.stopping:
            self._admin = self._start(Admin(self._connection, self._start))
        return self._admin

    async def topic(self, name: str) -> TopicInfo | None:
        layout = (await self.admin().layouts([name])).get(name)
        if layout is None:
            return None
        config = (await self.admin().configs([name])).get(name, {})
        if not config and await self.admin().lacks(name):
            return None  # Deleted between the two questions.
        limit = config.get("max.message.bytes")
        return TopicInfo(
            layout.partitions,
            int(limit) if limit else None,
            not await self.admin().denied(name, ["Write"]),
            "compact" in config.get("cleanup.policy", ""),
            layout.id,
        )

    async def width(self, topic: str) -> int:
        layout = (await self.admin().layouts([topic])).get(topic)
        return layout.partitions if layout else 0

    async def widen(self, topic: str, partitions: int, *, dry_run: bool = False) -> None:
        if await self.width(topic) < partitions and (
            error := await self.admin().add_partitions(topic, partitions, dry_run)
        ):
            remedy = (
                f"That takes Alter on it. {acl_remedy(self._names.pool)} Or have"
                if error.code() in FORBIDDEN
                else "Give fewer, or have"
            )
            raise ClusterError(
                f"The cluster refuses to give {topic} {partitions} partitions ({describe(error)}). "
                f"{remedy} an admin add them with `kafka-topics.sh --alter`, to every topic that "
                f"has one for each of the pool's, and to {self._names.turns} last."
            )
        if not dry_run:
            await self.extents(topic, range(partitions))

    async def require_rights(self, role: str, level: int = levels.FIRST) -> None:
        """A service may first use a right in a drain or a recovery, so ask when it starts."""
        if lack := await self.lacking_rights(role, level):
            raise ClusterError(lack)

    async def lacking_rights(self, role: str, level: int = levels.FIRST) -> str | None:
        pool, lacking = self._names.pool, []
        for spec in specs(level):
            topic = spec.name(pool)
            if needed := [op for op in spec.access.get(role, ()) if op in ("Read", "Write")]:
                lacking += [f"{op} on {topic}" for op in await self.admin().denied(topic, needed)]
        return f"This {role} lacks {', '.join(lacking)}. {acl_remedy(pool)}" if lacking else None

    async def require_groups(self) -> None:
        """A member would wait in silence for a coordinator that does not exist."""

        async def ask() -> None:
            try:
                await self.admin().members(self._names.reader_group)
            except Unavailable:
                raise
            except ClusterError:
                pass  # That right may be withheld. Joining says what else is refused.

        await explained(self.admin(), GROUPS, ask())

    async def extents(self, topic: str, partitions: Sequence[int]) -> dict[int, Extent]:
        return await self.admin().extents(topic, partitions)

    async def offset_at(self, topic: str, partition: int, timestamp: int) -> int | None:
        return await self.admin().offset_at(topic, partition, timestamp)

    async def blocker(self, topic: str, partition: int) -> Record | None:
        extent = (await self.extents(topic, [partition]))[partition]
        if extent.stable == extent.end:
            return None
        reader: KafkaReader = self._start(
            _UncommittedReader(self._connection, self._names, self.admin)
        )
        try:
            async with asyncio.timeout(settings.PATIENCE):
                fetch = await reader.follow(topic, partition, extent.stable).next()
        except TimeoutError:
            raise Unavailable(f"Partition {partition} of {topic} could not be read.") from None
        finally:
            await reader.close()
        return next((record for record in fetch.records if record.offset == extent.stable), None)

    async def append(self, record: Outgoing) -> int:
        if self._appender is None or self._appender.thread.stopping:
            self._appender = self._start(Appender(self._connection, record.topic))
        return await self._appender.append(record)

    async def trim(self, topic: str, partition: int, before: int) -> None:
        if not await self.admin().delete_records(topic, partition, before):
            raise ClusterError(no_trims(topic))

    def reader(self) -> Reader:
        return self._start(KafkaReader(self._connection, self._names, self.admin))

    async def writer(self, writer_id: str, topics: Sequence[str], max_record: int) -> Writer:
        writer = self._start(
            KafkaWriter(self._connection, writer_id, max_record, self._batching, self.topic)
        )
        try:
            await explained(self.admin(), TRANSACTIONS, writer.initialise(topics))
        except BaseException:
            writer.thread.stop()
            raise
        return writer

    async def fence(self, writer_id: str) -> None:
        fencer = self._start(Fencer(self._connection, writer_id))
        try:
            await explained(self.admin(), TRANSACTIONS, fencer.fence())
        finally:
            fencer.thread.stop()

    def join(self, group: str, topic: str, timeout: float, listener: Listener) -> Membership:
        return self._start(KafkaMembership(self._connection, group, topic, timeout, listener))

    async def close(self) -> None:
        self._closed = True
        for thread in self._threads:
            thread.stop()
        await asyncio.gather(*(thread.close() for thread in self._threads))

    def _start(self, client: C) -> C:
        if self._closed:
            raise closed()
        thread = client.thread
        self._threads.add(thread)
        thread.ended.add_done_callback(lambda _: self._threads.discard(thread))
        thread.start()
        return client
