"""Questions about topics and offsets, creating and widening topics, and deleting records."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Mapping, Sequence
from concurrent.futures import Future
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, TypeVar

from confluent_kafka import (
    OFFSET_INVALID,
    IsolationLevel,
    KafkaError,
    KafkaException,
    TopicCollection,
    TopicPartition,
)
from confluent_kafka.admin import (
    AclOperation,
    AdminClient,
    ConfigResource,
    OffsetSpec,
    ResourceType,
)
from confluent_kafka.cimpl import NewPartitions, NewTopic

from drainline.errors import ClusterError
from drainline.kafka import settings
from drainline.kafka.connection import Connection
from drainline.kafka.link import FORBIDDEN, MISSING, TRANSIENT, Link, cause, describe
from drainline.kafka.threads import ClientThread, settle
from drainline.ports import Extent, Unavailable

K = TypeVar("K")
T = TypeVar("T")
Request = Callable[[AdminClient], Mapping[K, Future[Any]]]

_ATTEMPT = 4.0
_LONGEST = 3600
"""The longest timeout that librdkafka takes for a request."""
_FIRST_CONTACT = 2.0
"""Seconds to keep trying a cluster that refuses connections and has never answered."""
_PROPAGATION = 3.0
"""Seconds for which a broker may not have heard of a new topic."""
_CREATION = 60.0
"""Seconds for a topic that is known to exist to come into service. A busy broker takes many."""
_GLANCE = 0.02
_NOT_YET = (MISSING - {KafkaError._UNKNOWN_PARTITION}) | {KafkaError.LEADER_NOT_AVAILABLE}
_LEADERS_FRESH = 2.0
"""Well short of the time for which librdkafka caches them."""
DEFAULT_REPLICATION = -1
"""Leaves it to the cluster."""
UNSUPPORTED = {KafkaError._UNSUPPORTED_FEATURE, KafkaError.UNSUPPORTED_VERSION}


class Refusal(NamedTuple):
    words: str
    of_replicas: bool


class Layout(NamedTuple):
    partitions: int
    replication: int
    id: str | None = None
    lagging: tuple[int, ...] = ()
    """The partitions with a replica that is out of sync."""


class Admin:
    """Any number of requests can be in flight. Each is retried for as long as that may help."""

    def __init__(self, connection: Connection, start: Callable[["Admin"], object]) -> None:
        """`start` runs a further client, and closes it with this one at the latest."""
        self._connection, self._start = connection, start
        self._link = Link(connection.bootstrap)
        self._reached = False
        self._new_until: dict[str, float] = {}
        self._leaders: dict[str, tuple[float, set[int]]] = {}
        """For each topic, until when which partitions are known to have a leader."""
        self.thread = ClientThread("admin", self._run)

    async def require_contact(self) -> None:
        """Raise unless some broker answers.

        A description is asked of one chosen broker, which may have just died. The cluster's id
        comes with the first metadata from any.
        """
        try:
            await self._nodes()
        except Unavailable as silence:
            try:
                await self.thread.call(lambda: self._client.cluster_id(timeout=0))
            except KafkaException:
                raise silence from None

    async def brokers(self) -> int:
        """How many are up."""
        return len(await self._nodes())

    async def _nodes(self) -> Sequence[Any]:
        answers = await self._ask(
            "describe the cluster", lambda c: {0: c.describe_cluster(request_timeout=_ATTEMPT)}
        )
        return list(answers[0].nodes)

    async def layouts(self, topics: Sequence[str]) -> dict[str, Layout]:
        """A topic that does not exist is left out, and is not created."""
        action, request = f"describe {', '.join(topics)}", partial(_describe, topics)
        answers = await self._ask(action, request, omit=MISSING)
        # Each answer is one broker's, and another may already know of the topic.
        if answers.keys() != set(topics) and await self.brokers() > 1:
            known_by = time.monotonic() + _PROPAGATION
            while answers.keys() != set(topics) and time.monotonic() < known_by:
                await asyncio.sleep(settings.RETRY_BACKOFF)
                answers |= await self._ask(action, request, omit=MISSING)
        return {
            name: Layout(
                len(topic.partitions),
                min(len(p.replicas) for p in topic.partitions),
                str(topic.topic_id),
                tuple(p.id for p in topic.partitions if len(p.isr) < len(p.replicas)),
            )
            for name, topic in answers.items()
        }

    async def denied(self, topic: str, operations: Sequence[str]) -> list[str]:
        """Those of these, such as Read and Write, that the cluster says it would refuse."""
        answers = await self._ask(
            f"describe {topic}",
            lambda c: c.describe_topics(
                TopicCollection([topic]),
                include_authorized_operations=True,
                request_timeout=_ATTEMPT,
            ),
            omit=MISSING,
        )
        return _missing(answers[topic].authorized_operations if answers else None, operations)

    async def may_join(self, group: str) -> bool:
        """False if the cluster says that it would refuse. The group need not exist."""
        answers = await self._describe_group(group, FORBIDDEN, with_rights=True)
        return bool(answers) and not _missing(answers[group].authorized_operations, ["Read"])

    async def members(self, group: str) -> list[tuple[str, str]]:
        """The client id and the host of each. The group need not exist."""
        answers = await self._describe_group(group, {KafkaError.GROUP_ID_NOT_FOUND})
        found = answers[group].members if answers else []
        return [(member.client_id, member.host.lstrip("/")) for member in found]

    async def _describe_group(
        self, group: str, omit: Collection[int], with_rights: bool = False
    ) -> dict[str, Any]:
        """librdkafka aborts the process if it finds the coordinator for a request that timed out.

        So attempts are timed here, on a client of their own, which takes those given up with it.
        """

        def request(client: AdminClient) -> Mapping[str, Future[Any]]:
            return client.describe_consumer_groups(
                [group], include_authorized_operations=with_rights, request_timeout=_LONGEST
            )

        async def attempt(began: float) -> dict[str, Any]:
            with suppress(TimeoutError):
                async with asyncio.timeout(_ATTEMPT):
                    return await own._attempt(request, began, omit)
            raise KafkaException(KafkaError(KafkaError._TIMED_OUT))

        own = Admin(self._connection, self._start)
        own._reached = self._reached
        self._start(own)
        try:
            return await own._retry(f"describe the group {group}", attempt)
        finally:
            await own.thread.close()

    async def configs(self, topics: Sequence[str]) -> dict[str, dict[str, str]]:
        """A topic is left out if it is gone, or this principal may not see its configuration."""
        resources = [ConfigResource(ResourceType.TOPIC, topic) for topic in topics]
        try:
            answers = await self._ask(
                f"read the configuration of {', '.join(topics)}",
                lambda c: c.describe_configs(resources, request_timeout=_ATTEMPT),
                omit=FORBIDDEN | UNSUPPORTED,
            )
        except Unavailable:
            raise
        except ClusterError:
            # Only now, because the first denial may be from a broker that has yet to hear of it.
            left = [topic for topic in topics if not await self.lacks(topic)]
            if len(left) == len(topics):
                raise
            return await self.configs(left) if left else {}
        return {resource.name: _shown(entries) for resource, entries in answers.items()}

    async def broker_config(self) -> dict[str, str]:
        """Of some broker. Empty without DescribeConfigs on the cluster, and on most hosts."""
        resource = ConfigResource(ResourceType.BROKER, str((await self._nodes())[0].id))
        try:
            answers = await self._attempt(
                lambda c: c.describe_configs([resource], request_timeout=_ATTEMPT), time.monotonic()
            )
        except KafkaException:
            return {}
        return _shown(answers[resource])

    async def lacks(self, topic: str) -> bool:
        """True only if a broker says that there is no such topic."""
        return not await self._ask(f"describe {topic}", partial(_describe, [topic]), omit=MISSING)

    async def would_refuse(
        self, topic: str, layout: Layout, config: Mapping[str, str]
    ) -> Refusal | None:
        """Ask whether a topic could be created. Hosts refuse with all sorts of codes."""
        new = NewTopic(topic, layout.partitions, layout.replication, config=dict(config))

        def request(client: AdminClient) -> Mapping[str, Future[Any]]:
            return client.create_topics([new], validate_only=True, request_timeout=_ATTEMPT)

        async def attempt(began: float) -> Refusal | None:
            try:
                await self._attempt(request, began, omit={KafkaError.TOPIC_ALREADY_EXISTS})
            except KafkaException as exception:
                code = cause(exception).code()
                if code in TRANSIENT | FORBIDDEN:
                    raise
                words = describe(cause(exception))
                return Refusal(words, code == KafkaError.INVALID_REPLICATION_FACTOR)
            return None

        return await self._retry(f"create {topic}", attempt)

    async def create(self, topic: str, layout: Layout, config: Mapping[str, str]) -> bool:
        """Return once the topic can be described. False if it was there already."""
        new = NewTopic(topic, layout.partitions, layout.replication, config=dict(config))
        answers = await self._ask(
            f"create {topic}",
            lambda c: c.create_topics([new], request_timeout=_ATTEMPT, operation_timeout=_ATTEMPT),
            omit={KafkaError.TOPIC_ALREADY_EXISTS},
        )
        self._new_until[topic] = time.monotonic() + _CREATION
        # This also replaces the "no such topic" that librdkafka may have cached.
        describe = partial(self._attempt, partial(_describe, [topic]))
        await self._retry(f"describe the new topic {topic}", describe, topic)
        return topic in answers

    async def add_partitions(self, topic: str, count: int, dry_run: bool) -> KafkaError | None:
        """Return once it is described with at least so many, or with the cluster's refusal."""

        def request(client: AdminClient) -> Mapping[str, Future[Any]]:
            timeouts = {"request_timeout": 2 * _ATTEMPT, "operation_timeout": _ATTEMPT}
            wider = [NewPartitions(topic, count)]
            return client.create_partitions(wider, validate_only=dry_run, **timeouts)

        async def attempt(began: float) -> KafkaError | None:
            try:
                await self._attempt(request, began)
            except KafkaException as exception:
                if cause(exception).code() in TRANSIENT:
                    raise
                return cause(exception)
            return None

        refusal = await self._retry(f"add partitions to {topic}", attempt)
        if refusal.code() in FORBIDDEN if refusal else dry_run:
            return refusal
        # It also refuses a count that someone else, or an earlier attempt, has just given it.
        known_by = time.monotonic() + (_PROPAGATION if refusal else _CREATION)
        while (await self.layouts([topic])).get(topic, Layout(0, 0)).partitions < count:
            if time.monotonic() > known_by:
                return refusal
            await asyncio.sleep(_GLANCE)
        self._new_until[topic] = time.monotonic() + _CREATION
        return None

    async def delete_records(self, topic: str, partition: int, before: int) -> bool:
        """False if the cluster lets nobody do that."""
        place = TopicPartition(topic, partition, before)

        def request(client: AdminClient) -> Mapping[Any, Future[Any]]:
            timeouts = {"request_timeout": 2 * _ATTEMPT, "operation_timeout": _ATTEMPT}
            return client.delete_records([place], **timeouts)

        async def attempt(began: float) -> bool:
            async with self._leaders_known(topic, [partition], began):
                barred = UNSUPPORTED | {KafkaError.POLICY_VIOLATION}
                return bool(await self._attempt(request, began, omit=barred))

        return await self._retry(f"delete old records of {topic}", attempt, topic)

    async def extents(self, topic: str, partitions: Sequence[int]) -> dict[int, Extent]:
        if not partitions:
            return {}
        queries = [
            (OffsetSpec.earliest(), IsolationLevel.READ_UNCOMMITTED),
            (OffsetSpec.latest(), IsolationLevel.READ_COMMITTED),
            (OffsetSpec.latest(), IsolationLevel.READ_UNCOMMITTED),
        ]
        offsets = await self._offsets(topic, partitions, queries)
        extents = {}
        for partition in partitions:
            # The three are answered at slightly different moments, and each only rises.
            start, stable, end = (offsets[query, partition] for query in range(3))
            extents[partition] = Extent(start, max(start, stable), max(start, stable, end))
        return extents

    async def offset_at(self, topic: str, partition: int, timestamp: int) -> int | None:
        # Negative timestamps are Kafka's codes for other questions.
        query = OffsetSpec.for_timestamp(max(timestamp, 0)), IsolationLevel.READ_UNCOMMITTED
        offset = (await self._offsets(topic, [partition], [query]))[0, partition]
        return offset if offset >= 0 else None

    async def _offsets(
        self, topic: str, partitions: Sequence[int], queries: Sequence[tuple[Any, IsolationLevel]]
    ) -> dict[tuple[int, int], int]:
        def request(client: AdminClient) -> dict[tuple[int, int], Future[Any]]:
            return {
                (number, place.partition): future
                for number, (spec, isolation) in enumerate(queries)
                for place, future in client.list_offsets(
                    {TopicPartition(topic, partition): spec for partition in partitions},
                    isolation_level=isolation,
                    request_timeout=_ATTEMPT,
                ).items()
            }

        async def attempt(began: float) -> dict[tuple[int, int], int]:
            async with self._leaders_known(topic, partitions, began):
                answers = await self._attempt(request, began)
                # librdkafka reports a request that was lost or timed out as a success.
                if any(answer.offset == OFFSET_INVALID for answer in answers.values()):
                    raise KafkaException(KafkaError(KafkaError._TRANSPORT))
            return {key: answer.offset for key, answer in answers.items()}

        return await self._retry(f"read the offsets of {topic}", attempt, topic)

    @asynccontextmanager
    async def _leaders_known(
        self, topic: str, partitions: Sequence[int], began: float
    ) -> AsyncIterator[None]:
        """Surround every request that goes to partitions' leaders with this.

        librdkafka finds leaders in a cache. If one is not there, it goes on looking on two threads
        at once, which can crash the process. Describing the topic fills the cache.
        """
        expiry, led = self._leaders.get(topic, (0.0, set()))
        if time.monotonic() >= expiry or not led.issuperset(partitions):
            expiry = time.monotonic() + _LEADERS_FRESH
            found = (await self._attempt(partial(_describe, [topic]), began))[topic].partitions
            led = {p.id for p in found if p.leader is not None and p.leader.host}
            self._leaders[topic] = expiry, led
            if not {p.id for p in found}.issuperset(partitions):
                raise KafkaException(KafkaError(KafkaError._UNKNOWN_PARTITION))
            if not led.issuperset(partitions):
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE))
        try:
            yield
        except KafkaException as exception:
            self._leaders.pop(topic, None)
            if cause(exception).code() in MISSING:  # The next description tells whether it is.
                raise KafkaException(KafkaError(KafkaError.LEADER_NOT_AVAILABLE)) from None
            raise

    async def _ask(
        self, action: str, request: Request[K], omit: Collection[int] = ()
    ) -> dict[K, Any]:
        return await self._retry(action, partial(self._attempt, request, omit=omit))

    async def _retry(
        self, action: str, attempt: Callable[[float], Awaitable[T]], topic: str = ""
    ) -> T:
        began, denied = time.monotonic(), None
        while True:
            try:
                return await attempt(began)
            except KafkaException as exception:
                error = cause(exception)
            limit = began + settings.PATIENCE
            if error.code() in MISSING:
                # From the first answer, because a broker that was stalled has yet to catch up.
                denied = denied or time.monotonic()
                limit = denied + _PROPAGATION
                overdue = error.code() == KafkaError._UNKNOWN_PARTITION and time.monotonic() > limit
                # One broker can go on describing a widened topic as it was, whoever widened it.
                if overdue and await self.brokers() > 1:
                    limit = denied + _CREATION
            if error.code() in _NOT_YET:
                limit = max(limit, self._new_until.get(topic, 0))
            if error.code() not in TRANSIENT | MISSING or time.monotonic() > limit:
                raise self._link.translate(error, action)
            await asyncio.sleep(settings.RETRY_BACKOFF)

    async def _attempt(
        self, request: Request[K], began: float, omit: Collection[int] = ()
    ) -> dict[K, Any]:
        """Return each part's answer, except for parts that failed with a code in `omit`."""
        answers = {}
        for key, part in (await self.thread.call(lambda: request(self._client))).items():
            await self._wait(part, began)
            try:
                answers[key] = part.result()
            except KafkaException as exception:
                if cause(exception).code() not in omit:
                    raise
        self._reached = True
        self._link.answered()
        return answers

    async def _wait(self, part: Future[Any], began: float) -> None:
        if part.done():
            return
        done: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        part.add_done_callback(lambda _: self.thread.post(settle, done, None))
        while True:
            await asyncio.wait([done], timeout=0.2)
            if self.thread.error is not None:
                raise self.thread.error
            if part.done():
                return
            hopeless = self._link.down and not self._reached
            if time.monotonic() - began > (_FIRST_CONTACT if hopeless else settings.PATIENCE):
                raise self._link.silence()

    def _run(self) -> None:
        properties = settings.admin(self._connection.properties)
        with self._link.open(AdminClient, properties) as self._client:
            while not self.thread.stopping:
                self.thread.serve(0.25)
                self._client.poll(0)


def _describe(topics: Sequence[str], client: AdminClient) -> Mapping[str, Future[Any]]:
    return client.describe_topics(TopicCollection(list(topics)), request_timeout=_ATTEMPT)


def _shown(entries: Mapping[str, Any]) -> dict[str, str]:
    return {name: entry.value for name, entry in entries.items() if entry.value is not None}


def _missing(rights: Sequence[AclOperation] | None, operations: Sequence[str]) -> list[str]:
    if not rights or AclOperation.ALL in rights:
        return []
    return [name for name in operations if AclOperation[name.upper()] not in rights]
