"""A fenced write to PostgreSQL, through psycopg 3."""

import inspect
from collections.abc import Awaitable, Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar

from drainline.authoring.effect import Effect, Happened
from drainline.errors import FenceTimeout, InvalidInput, MissingExtra
from drainline.fencing.claims import Claim, Credential, finding
from drainline.fencing.sql import (
    SqlFence,
    Statement,
    Steps,
    Tables,
    require_idle,
    require_transaction,
)
from drainline.protocol.durations import Duration, to_ms

try:
    from psycopg import AsyncConnection, AsyncCursor, Connection, Cursor, errors
    from psycopg.pq import TransactionStatus
    from psycopg.rows import tuple_row
except ImportError as error:
    raise MissingExtra("Fencing PostgreSQL", "postgres") from error

T = TypeVar("T")


class _Postgres(Tables):
    _placeholder = "%s"

    def __init__(self, table: str = "drainline_fence", *, timeout: Duration = "30s") -> None:
        super().__init__(table)
        # To PostgreSQL, zero means for ever.
        self._timeout = str(min(max(to_ms(timeout, "The timeout"), 1), 2**31 - 1))

    def _create(self) -> Steps[None]:
        # IF NOT EXISTS fails when workers start together.
        yield Statement("SELECT pg_advisory_xact_lock(hashtext('drainline.fencing'))")
        yield from super()._create()

    def _check(self, claim: Claim) -> Steps[None]:
        [(theirs,)] = yield Statement("SHOW lock_timeout")
        yield Statement("SELECT set_config('lock_timeout', %s, true)", (self._timeout,))
        yield from super()._check(claim)
        yield Statement("SELECT set_config('lock_timeout', %s, true)", (theirs,))

    def _raise(self, claim: Claim) -> Steps[None]:
        # At a stricter level, waiting for a zombie's commit would end in a serialization failure.
        yield Statement("SET TRANSACTION ISOLATION LEVEL READ COMMITTED")
        yield Statement(
            "SELECT set_config('synchronous_commit', 'on', true) "
            "WHERE current_setting('synchronous_commit') IN ('off', 'local')"
        )
        yield from self._check(claim)

    def _join(self, connection: Connection[Any] | AsyncConnection[Any]) -> None:
        if isinstance(connection, AsyncConnection) != isinstance(self, AsyncPostgresFence):
            raise InvalidInput(
                "Use PostgresFence with a Connection, and AsyncPostgresFence with an "
                "AsyncConnection."
            )
        require_transaction(not (connection.autocommit and _is_idle(connection)))

    @contextmanager
    def _explained(self, claim: Claim | None) -> Iterator[None]:
        try:
            yield
        except errors.UndefinedTable as error:
            raise self._no_tables() from error
        except errors.LockNotAvailable as error:
            if claim is None:
                raise
            raise FenceTimeout(claim.session, "an open PostgreSQL transaction") from error


def _is_idle(connection: Connection[Any] | AsyncConnection[Any]) -> bool:
    return connection.info.transaction_status == TransactionStatus.IDLE


class PostgresFence(_Postgres, SqlFence[Connection[Any]]):
    """Works inside the caller's transaction. `timeout` bounds the wait for an earlier one."""

    def _execute(
        self, connection: Connection[Any], statement: Statement, claim: Claim | None
    ) -> list[Any]:
        with self._explained(claim), Cursor(connection, row_factory=tuple_row) as cursor:
            cursor.execute(*statement)
            return cursor.fetchall() if cursor.description else []

    def _transaction(self, connection: Connection[Any]) -> AbstractContextManager[object]:
        return connection.transaction()

    @contextmanager
    def _borrow(self, source: AbstractContextManager[Connection[Any]]) -> Iterator[Connection[Any]]:
        _refuse_busy(source)
        with source as connection:
            _refuse_busy(connection)
            yield connection


def _refuse_busy(source: object) -> None:
    """Called before `with` too, which would end another's transaction and close its connection."""
    if isinstance(source, Connection | AsyncConnection):
        require_idle(_is_idle(source))


class AsyncPostgresFence(_Postgres):
    """`PostgresFence` for an `AsyncConnection`."""

    async def create(self, connection: AsyncConnection[Any]) -> None:
        await self._atomically(connection, self._create())

    async def check(self, connection: AsyncConnection[Any], credential: Credential) -> None:
        claim = Claim.of(credential)
        self._join(connection)
        await self._drive(connection, self._check(claim), claim)

    async def run(
        self,
        connection: AsyncConnection[Any],
        credential: Credential,
        action: Callable[[AsyncConnection[Any]], Awaitable[Any]],
    ) -> Any:
        claim = Claim.of(credential)
        self._join(connection)
        if receipt := await self._drive(connection, self._look(claim), claim):
            return receipt.replay(claim)
        async with connection.transaction():
            await self._drive(connection, self._begin(claim))
            return await self._drive(connection, self._end(claim, await action(connection)))

    def reconciler(self, connect: Callable[[Any], Any]) -> Callable[..., Awaitable[Happened]]:
        async def reconcile(effect: Effect, *_: object) -> Happened:
            claim = Claim.keyed(effect)
            source = connect(effect.deps)
            if inspect.isawaitable(source):
                source = await source
            _refuse_busy(source)
            async with source as connection:
                _refuse_busy(connection)
                await self._atomically(connection, self._raise(claim), claim)
                receipt = await self._atomically(connection, self._look(claim), claim)
            return finding(claim, receipt)

        return reconcile

    async def prune(self, connection: AsyncConnection[Any], older_than: Duration) -> int:
        return await self._atomically(connection, self._prune(older_than))

    async def forget(self, connection: AsyncConnection[Any], session: str, key: str) -> None:
        await self._atomically(connection, self._forget(session, key))

    async def _atomically(
        self, connection: AsyncConnection[Any], steps: Steps[T], claim: Claim | None = None
    ) -> T:
        async with connection.transaction():
            return await self._drive(connection, steps, claim)

    async def _drive(
        self, connection: AsyncConnection[Any], steps: Steps[T], claim: Claim | None = None
    ) -> T:
        async with AsyncCursor(connection, row_factory=tuple_row) as cursor:
            try:
                statement = next(steps)
                while True:
                    with self._explained(claim):
                        await cursor.execute(*statement)
                    statement = steps.send(await cursor.fetchall() if cursor.description else [])
            except StopIteration as end:
                value: T = end.value
                return value
