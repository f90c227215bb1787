"""Whether a session exists."""

from collections.abc import AsyncGenerator
from contextlib import aclosing

from drainline.errors import InvalidInput
from drainline.ports import Log, Reader, Record
from drainline.protocol.limits import check_id
from drainline.protocol.queries import OUTCOMES, Query
from drainline.reading.owners import Owners
from drainline.reading.scan import open_reader, scan, settle
from drainline.reading.sessions import list_sessions
from drainline.wire.names import Names

_EXAMPLES = 5


async def require_session(owners: Owners, session: str) -> None:
    """Raise unless the session has had a turn, or has one waiting to be read."""
    log, names = owners.log, owners.names
    found = await owners.read(Query(OUTCOMES, check_id(session, "session id")))
    state = found.state
    if found.contents.knows(session):
        return
    if await count_unread(log, names, state.partition, session, state.position):
        return
    known = [row.id for row in await list_sessions(owners, limit=_EXAMPLES)]
    others = f"Some that exist: {', '.join(map(repr, known))}." if known else "None is on record."
    raise InvalidInput(f"There is no session {session!r}. {others}")


async def count_unread(log: Log, names: Names, partition: int, session: str, position: int) -> int:
    """How many records the session has on the turns topic, from this offset on."""
    key, count = session.encode(), 0
    async with open_reader(log) as reader:
        async for record in records(log, reader, names.turns, partition, position):
            count += record.key == key
    return count


async def records(
    log: Log, reader: Reader, topic: str, partition: int, start: int = 0
) -> AsyncGenerator[Record, None]:
    """The committed records that a partition holds now."""
    extent = (await settle(log, topic, [partition]))[partition]
    fetches = scan(reader, topic, partition, max(start, extent.start), extent.stable)
    async with aclosing(fetches):
        async for fetch in fetches:
            for record in fetch.records:
                yield record
