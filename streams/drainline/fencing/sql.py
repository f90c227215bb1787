"""The statements that SQLite and PostgreSQL share.

Each operation is a generator that yields what to run and is sent the outcome, so that blocking
and async connections follow the same steps.
"""

import json
import re
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator
from contextlib import AbstractContextManager
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from drainline.authoring.effect import Effect, Happened
from drainline.errors import InvalidInput
from drainline.fencing.claims import Claim, Credential, Receipt, finding, finished, plain, to_json
from drainline.protocol.durations import Duration, to_seconds

T = TypeVar("T")
C = TypeVar("C")

_TABLE = re.compile(r"(?:[a-z_][a-z0-9_]{0,62}\.)?[a-z_][a-z0-9_]{0,57}")


class Statement(NamedTuple):
    """Answered with its rows."""

    text: str
    values: tuple[object, ...] = ()


Steps = Generator[Statement, list[Any], T]


class Tables:
    """One table of marks, the highest token of each session, and one of receipts."""

    _placeholder: ClassVar[str]

    def __init__(self, table: str = "drainline_fence") -> None:
        if not isinstance(table, str) or not _TABLE.fullmatch(table.lower()):
            raise InvalidInput(
                f"{table!r:.130} cannot name a table. Use up to 58 letters, digits and "
                "underscores, after an optional schema and a dot."
            )
        self.table = table.lower()
        self._marks, self._keys = (
            ".".join(f'"{part}"' for part in name.split("."))
            for name in (self.table, f"{self.table}_keys")
        )

    @property
    def schema(self) -> list[str]:
        """The statements that `create` runs, for a migration tool."""
        return [
            f"CREATE TABLE IF NOT EXISTS {self._marks} "
            "(session TEXT PRIMARY KEY, token BIGINT NOT NULL)",
            f"CREATE TABLE IF NOT EXISTS {self._keys} (session TEXT NOT NULL, key TEXT NOT NULL, "
            "token BIGINT NOT NULL, at DOUBLE PRECISION NOT NULL, result TEXT, "
            "PRIMARY KEY (session, key))",
        ]

    def _sql(self, text: str, *values: object) -> Statement:
        return Statement(text.replace("?", self._placeholder), values)

    def _create(self) -> Steps[None]:
        for text in self.schema:
            yield Statement(text)

    def _check(self, claim: Claim) -> Steps[None]:
        # An equal token writes too. That holds the lock to the transaction's end, and makes a
        # transaction with an older snapshot fail where it would have missed a receipt.
        [(highest,)] = yield self._sql(
            f"INSERT INTO {self._marks} AS mark (session, token) VALUES (?, ?) "
            "ON CONFLICT (session) DO UPDATE SET token = CASE WHEN excluded.token > mark.token "
            "THEN excluded.token ELSE mark.token END RETURNING token",
            plain(claim.session),
            claim.token,
        )
        claim.against(highest)

    def _look(self, claim: Claim) -> Steps[Receipt | None]:
        yield from self._check(claim)
        if claim.key is None:
            return None
        rows = yield self._sql(
            f"SELECT token, at, result FROM {self._keys} WHERE session = ? AND key = ?",
            plain(claim.session),
            plain(claim.key),
        )
        return Receipt(*rows[0]) if rows else None

    def _begin(self, claim: Claim) -> Steps[None]:
        # First, so that an action which commits halfway is unknown rather than never begun.
        if claim.key is not None:
            yield self._sql(
                f"INSERT INTO {self._keys} (session, key, token, at) VALUES (?, ?, ?, ?)",
                plain(claim.session),
                plain(claim.key),
                claim.token,
                time.time(),
            )

    def _end(self, claim: Claim, result: Any) -> Steps[Any]:
        if claim.key is None:
            return result
        text = to_json(result)
        yield self._sql(
            f"UPDATE {self._keys} SET result = ? WHERE session = ? AND key = ?",
            text,
            plain(claim.session),
            plain(claim.key),
        )
        return json.loads(text)

    def _forget(self, session: str, key: str) -> Steps[None]:
        yield self._sql(
            f"DELETE FROM {self._keys} WHERE session = ? AND key = ?", plain(session), plain(key)
        )

    def _prune(self, older_than: Duration) -> Steps[int]:
        # The rule of `claims.expired`.
        rows = yield self._sql(
            f"DELETE FROM {self._keys} AS receipt WHERE at <= ? AND token < (SELECT max(token) "
            f"FROM {self._keys} AS other WHERE other.session = receipt.session) RETURNING 1",
            time.time() - to_seconds(older_than, "older_than"),
        )
        return len(rows)

    def _no_tables(self) -> InvalidInput:
        return InvalidInput(
            f"This database lacks the tables {self.table} and {self.table}_keys. Check that it is "
            "the right one, and call `fence.create(connection)` once."
        )


def require_transaction(has_one: bool) -> None:
    if not has_one:
        raise InvalidInput(
            "The connection is in autocommit, where the check would not be atomic with the "
            "write. Begin a transaction first."
        )


def require_idle(is_idle: bool) -> None:
    if not is_idle:
        raise InvalidInput(
            "The reconciler's connection is inside a transaction, so the fence could not be "
            "raised for good. Give the reconciler a connection of its own."
        )


class SqlFence(Tables, ABC, Generic[C]):
    """The operations on a blocking connection."""

    def create(self, connection: C) -> None:
        """Create the tables, if they are missing."""
        self._atomically(connection, self._create())

    def check(self, connection: C, credential: Credential) -> None:
        """Refuse a stale token, and keep higher ones waiting until the transaction ends."""
        claim = Claim.of(credential)
        self._join(connection)
        self._drive(connection, self._check(claim), claim)

    def run(self, connection: C, credential: Credential, action: Callable[[C], Any]) -> Any:
        """Check, then call `action(connection)` unless the key has a result. The caller commits."""
        claim = Claim.of(credential)
        self._join(connection)
        if receipt := self._drive(connection, self._look(claim), claim):
            return receipt.replay(claim)
        with self._transaction(connection):
            self._drive(connection, self._begin(claim))
            return self._drive(connection, self._end(claim, finished(action(connection))))

    def reconciler(self, connect: Callable[[Any], Any]) -> Callable[..., Happened]:
        """A reconciler for effects that use `run`. It calls `connect(effect.deps)`, then closes."""

        def reconcile(effect: Effect, *_: object) -> Happened:
            claim = Claim.keyed(effect)
            with self._borrow(connect(effect.deps)) as connection:
                self._atomically(connection, self._raise(claim), claim)
                receipt = self._atomically(connection, self._look(claim), claim)
            return finding(claim, receipt)

        return reconcile

    def prune(self, connection: C, older_than: Duration) -> int:
        """Delete old keys, except those of each session's last attempt. Return how many."""
        return self._atomically(connection, self._prune(older_than))

    def forget(self, connection: C, session: str, key: str) -> None:
        """Delete one key, so that its action can run again."""
        self._atomically(connection, self._forget(session, key))

    def _raise(self, claim: Claim) -> Steps[None]:
        return self._check(claim)

    def _atomically(self, connection: C, steps: Steps[T], claim: Claim | None = None) -> T:
        with self._transaction(connection):
            return self._drive(connection, steps, claim)

    def _drive(self, connection: C, steps: Steps[T], claim: Claim | None = None) -> T:
        try:
            statement = next(steps)
            while True:
                statement = steps.send(self._execute(connection, statement, claim))
        except StopIteration as end:
            value: T = end.value
            return value

    @abstractmethod
    def _execute(self, connection: C, statement: Statement, claim: Claim | None) -> list[Any]:
        """Run a statement, which may wait for the session of `claim`."""

    @abstractmethod
    def _join(self, connection: C) -> None:
        """Make sure that the next statements run inside the caller's transaction."""

    @abstractmethod
    def _transaction(self, connection: C) -> AbstractContextManager[object]:
        """A savepoint inside a transaction, and a transaction outside one."""

    @abstractmethod
    def _borrow(self, source: Any) -> AbstractContextManager[C]:
        """The idle connection in what a reconciler's `connect` returned."""
