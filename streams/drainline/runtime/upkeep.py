"""The owner's chores: deleting what has expired, unpinning, and writing checkpoints."""

import asyncio
from collections.abc import Iterator
from itertools import chain

from drainline.protocol import cells
from drainline.protocol.decide import upkeep, versions
from drainline.protocol.entries import Beat, Checkpoint, Drop, Forget, Pin
from drainline.protocol.images import images_of
from drainline.runtime.context import Context
from drainline.runtime.hooks import DELETED
from drainline.runtime.replica import Replica
from drainline.runtime.seats import Seats
from drainline.runtime.tasks import logger
from drainline.wire import frames, journal

_SLICE = 256 << 10
_STRIDE = 1000
"""Cells between two pauses for the turns that are running."""
_DROPS_PER_COMMIT = 100
_IDS_PER_ENTRY = 200
_REST_PER_SWEEP = 20
_UNPIN_AGAIN_MS = 1000


class Upkeep:
    def __init__(self, context: Context, replica: Replica, seats: Seats) -> None:
        self._context, self._replica, self._seats = context, replica, seats
        self.lock = asyncio.Lock()
        """One chore at a time, so that a checkpoint has every deletion that precedes its end."""
        self._swept_at, self._rest = replica.growth.since, 0

    async def run(self) -> None:
        replica, clock = self._replica, self._context.clock
        while True:
            await self._wait(self._due())
            async with self.lock:
                if (at := replica.growth.checkpoint_at()) is not None and at <= clock.now():
                    await self.checkpoint()
                elif self._sweep_due() <= clock.now():
                    await self._sweep()

    async def checkpoint(self) -> None:
        replica = self._replica
        await self._sweep()
        await replica.commit(Beat())  # The disk now has all that was decided before.
        state, ahead, stored = replica.stored()
        values = chain([journal.encode_state(state)], map(journal.encode_image, images_of(stored)))
        for start, last, data in frames.slices(values, min(_SLICE, replica.committer.room // 2)):
            entry = Checkpoint(state.journal_offset, [] if start else ahead, start, last, data)
            if last:
                await replica.read_through(entry)
            else:
                await replica.committer.announce(replica.partition, entry)
        logger.debug("Checkpoint of partition %d: %d bytes.", replica.partition, start + len(data))

    def drop(self, entry: Drop) -> None:
        if version := self._replica.contents.pin(entry.session):
            self._replica.write(Pin(entry.session, None, version))
        self._replica.write(entry)
        if (seat := self._seats.get(entry.session)) and seat.hook is not None:
            seat.hook.exit(DELETED)

    async def _wait(self, due: int) -> None:
        """Until that time, or until the journal's growth changes it."""
        changed, rung = self._replica.changed, asyncio.Event()

        def ring() -> None:
            rung.set()
            changed.fire()

        timer = self._context.call_later(max(due - self._context.clock.now(), 0), ring)
        try:
            await changed.until(lambda: rung.is_set() or self._due() != due)
        finally:
            timer.cancel()

    def _due(self) -> int:
        at = self._replica.growth.checkpoint_at()
        return self._sweep_due() if at is None else min(at, self._sweep_due())

    def _sweep_due(self) -> int:
        state, ttls = self._replica.state, [self._context.pool.session_ttl_ms]
        if versions.aborted(state):
            return self._swept_at + _UNPIN_AGAIN_MS
        if routing := state.policy.routing:
            declared = self._context.control.state.session_ttls
            ttls = [declared.get(version) for version in (*routing.replays, *state.pinned)]
        return self._swept_at + max(min(map(upkeep.sweep_interval, ttls)), self._rest)

    def _ttl(self, session: str) -> int | None:
        """That of the session's own version, or a canary with no share could delete it."""
        version = versions.version_for(self._replica.state, self._replica.contents, session)
        if version is None:
            return self._context.pool.session_ttl_ms
        return self._context.control.state.session_ttls.get(version)

    async def _sweep(self) -> None:
        replica, clock = self._replica, self._context.clock
        began, drops = clock.now(), 0
        for entry in self._expired(began):
            if isinstance(entry, Drop):
                self.drop(entry)
                drops += 1
                if not drops % _DROPS_PER_COMMIT:
                    await replica.commit(Beat())
            elif entry is None:
                await asyncio.sleep(0)
                await replica.committer.keep_up()
            elif replica.holds(entry.session):
                replica.write(entry)
        self._swept_at = clock.now()
        self._rest = min(_REST_PER_SWEEP * (self._swept_at - began), upkeep.DAY_MS)

    def _expired(self, now: int) -> Iterator[Drop | Forget | Pin | None]:
        """None means a pause. The disk only suggests: each entry is decided by the present fold."""
        replica = self._replica
        name, ids = b"", list[str]()
        for count, (key, value) in enumerate(replica.stored().cells, 1):
            session, tag, rest = cells.split(key)
            if ids and (session != name or len(ids) == _IDS_PER_ENTRY):
                yield Forget(name.decode(), ids, now)
                ids = []
            name = session
            if tag == cells.SEEN and cells.Seen.unpack(value).until <= now:
                ids.append(rest.decode())
            elif tag == cells.HEAD and (ttl := self._ttl(name.decode())):
                if cells.Head.unpack(value).used_at <= now - ttl:
                    yield upkeep.expire(replica.state, replica.contents, name.decode(), now - ttl)
            elif tag == cells.PIN and versions.aborted(replica.state):
                yield versions.unpin(replica.state, replica.contents, name.decode())
            if not count % _STRIDE:
                yield None
        if ids:
            yield Forget(name.decode(), ids, now)
