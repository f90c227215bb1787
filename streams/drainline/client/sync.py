"""The blocking client: the asynchronous one, on an event loop in a thread of its own."""

import asyncio
import weakref
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, Self, Unpack

from drainline.client.client import Client
from drainline.client.connected import KafkaConfig, Named
from drainline.client.handle import TurnHandle
from drainline.client.portal import Portal
from drainline.client.requests import Delivery
from drainline.client.transcript import Chunk
from drainline.protocol.durations import Duration
from drainline.protocol.events import QUEUE, Completion
from drainline.reading.sessions import PAGE, SessionRow, SessionView
from drainline.reading.turns import TurnFilters, TurnRow


class SyncTurnHandle:
    """`TurnHandle`, blocking."""

    def __init__(self, client: "SyncClient", handle: TurnHandle) -> None:
        self.session, self.id = handle.session, handle.id
        self._client, self._handle = client, handle

    def __repr__(self) -> str:
        return f"Sync{self._handle!r}"

    def result(self, timeout: Duration | None = None) -> Completion:
        """See `TurnHandle.result`."""
        return self._client._portal.call(lambda _: self._handle.result(timeout))

    def waiting(self, timeout: Duration | None = None) -> Completion:
        """See `TurnHandle.waiting`."""
        return self._client._portal.call(lambda _: self._handle.waiting(timeout))

    def known(self) -> bool | None:
        """See `TurnHandle.known`."""
        return self._client._portal.call(lambda _: self._handle.known())

    def signal(
        self,
        name: str,
        value: Any = None,
        *,
        wait_id: str | None = None,
        timeout: Duration | None = "2s",
        by: str | None = None,
    ) -> Delivery:
        """See `TurnHandle.signal`."""
        return self._client._portal.call(
            lambda _: self._handle.signal(name, value, wait_id=wait_id, timeout=timeout, by=by)
        )

    def cancel(self, *, timeout: Duration | None = "2s", by: str | None = None) -> Delivery:
        """See `TurnHandle.cancel`."""
        return self._client._portal.call(lambda _: self._handle.cancel(timeout=timeout, by=by))

    def stream(self, after: str | None = None) -> Iterator[Chunk]:
        """See `TurnHandle.stream`."""
        chunks = self._handle.stream(after)  # The loop closes it once it is dropped.
        return iter(lambda: self._client._portal.call(lambda _: anext(chunks, None)), None)


class SyncClient:
    """`Client` for code without an event loop. Threads may share one.

    It connects on entering `with`, or else at its first use.
    """

    def __init__(
        self,
        pool: str | Named,
        *,
        bootstrap: str | None = None,
        kafka_config: KafkaConfig | None = None,
        schema_registry: str | None = None,
    ) -> None:
        client = Client(
            pool, bootstrap=bootstrap, kafka_config=kafka_config, schema_registry=schema_registry
        )
        self.pool = client.pool
        self._portal = Portal(client)
        # Every send is acknowledged before it returns, so an exiting process has nothing to flush.
        weakref.finalize(self, self._portal.stop).atexit = False

    def __enter__(self) -> Self:
        self._portal.call(lambda _: asyncio.sleep(0))
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        """See `Client.close`."""
        if thread := self._portal.stop():
            thread.join()

    def submit(
        self,
        session: str,
        input: Any,
        *,
        turn_id: str | None = None,
        ttl: Duration | None = None,
        traffic: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_busy: str = QUEUE,
        handler: str | None = None,
        delay: Duration | None = None,
        at: datetime | str | None = None,
    ) -> SyncTurnHandle:
        """See `Client.submit`."""
        handle = self._portal.call(
            lambda client: client.submit(
                session,
                input,
                turn_id=turn_id,
                ttl=ttl,
                traffic=traffic,
                metadata=metadata,
                if_busy=if_busy,
                handler=handler,
                delay=delay,
                at=at,
            )
        )
        return SyncTurnHandle(self, handle)

    def ask(
        self,
        session: str,
        input: Any,
        *,
        turn_id: str | None = None,
        ttl: Duration | None = None,
        traffic: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        if_busy: str = QUEUE,
        timeout: Duration | None = None,
        handler: str | None = None,
    ) -> Completion:
        """See `Client.ask`."""
        return self._portal.call(
            lambda client: client.ask(
                session,
                input,
                turn_id=turn_id,
                ttl=ttl,
                traffic=traffic,
                metadata=metadata,
                if_busy=if_busy,
                timeout=timeout,
                handler=handler,
            )
        )

    def schedule(
        self,
        session: str,
        name: str,
        input: Any,
        *,
        cron: str,
        tz: str = "UTC",
        handler: str | None = None,
        traffic: str | None = None,
        timeout: Duration | None = "2s",
    ) -> Delivery:
        """See `Client.schedule`."""
        options: dict[str, Any] = {"handler": handler, "traffic": traffic, "timeout": timeout}
        return self._portal.call(
            lambda client: client.schedule(session, name, input, cron=cron, tz=tz, **options)
        )

    def unschedule(self, session: str, name: str, *, timeout: Duration | None = "2s") -> Delivery:
        """See `Client.unschedule`."""
        return self._portal.call(lambda client: client.unschedule(session, name, timeout=timeout))

    def turn(self, session: str, turn_id: str) -> SyncTurnHandle:
        """See `Client.turn`."""

        async def find(client: Client) -> TurnHandle:
            return client.turn(session, turn_id)

        return SyncTurnHandle(self, self._portal.call(find))

    def session(
        self, id: str, /, *, last: int | None = None, before: int | None = None
    ) -> SessionView:
        """See `Client.session`."""
        return self._portal.call(lambda client: client.session(id, last=last, before=before))

    def sessions(
        self, *, prefix: str = "", after: str | None = None, limit: int = PAGE
    ) -> list[SessionRow]:
        """See `Client.sessions`."""
        return self._portal.call(lambda c: c.sessions(prefix=prefix, after=after, limit=limit))

    def turns(self, **filters: Unpack[TurnFilters]) -> list[TurnRow]:
        """See `Client.turns`."""
        return self._portal.call(lambda client: client.turns(**filters))
