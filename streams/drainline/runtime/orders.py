"""The owner reads the maintenance topic, and answers each order in the journal."""

import asyncio
from collections.abc import Sequence

from drainline.errors import InvalidInput
from drainline.ports import OutOfRange, Reader, Record
from drainline.protocol import limits
from drainline.protocol.decide import upkeep
from drainline.protocol.decide.admission import Refusal
from drainline.protocol.entries import Drop, Image, Recall, Served
from drainline.protocol.homes import home
from drainline.protocol.images import check_whole
from drainline.protocol.orders import CHECKPOINT, DELETE, IMPORT, Order
from drainline.runtime.context import Context
from drainline.runtime.replica import Replica
from drainline.runtime.upkeep import Upkeep
from drainline.wire import journal
from drainline.wire.frames import Joiner
from drainline.wire.orders import decode_order

_UNFINISHED = 8
"""Orders whose last record has not come. A killed command leaves one behind."""


class OrderReader:
    def __init__(self, context: Context, replica: Replica, chores: Upkeep) -> None:
        self._context, self._replica, self._chores = context, replica, chores
        self._unfinished: dict[str, tuple[Joiner, list[bytes]]] = {}

    async def run(self, reader: Reader) -> None:
        replica = self._replica
        offset = replica.state.next_order
        while True:
            feed = reader.follow(self._context.names.maintenance, replica.partition, offset)
            try:
                while True:
                    for record in (await feed.next()).records:
                        await replica.committer.keep_up()
                        async with self._chores.lock:
                            await self._read(record)
                        await asyncio.sleep(0)
            except OutOfRange as error:
                offset = error.extent.start  # Old orders expire, and the topic can be recreated.
            finally:
                feed.close()

    async def _read(self, record: Record) -> None:
        order, changed, refusal = Order("", "unreadable"), False, None
        try:
            order = decode_order(record.value)
            values = self._join(order)
            if not order.last:
                return
            changed = await self._carry_out(order, values)
        except InvalidInput as error:
            refusal = limits.clip(str(error))
        kind, session, by, reason = order.kind, order.session, order.by, order.reason
        told = [text and limits.clip(text) for text in (session, by, reason)]
        self._replica.write(
            Served(record.offset, limits.clip(kind), told[0], told[1], told[2], changed, refusal)
        )

    def _join(self, order: Order) -> list[bytes] | None:
        """The order's values so far, or None if some are missing."""
        joiner, values = self._unfinished.pop(order.id, (Joiner(), []))
        if order.start != joiner.position:
            return None
        values += joiner.add(order.data)
        if not order.last:
            self._unfinished[order.id] = joiner, values
            if len(self._unfinished) > _UNFINISHED:
                del self._unfinished[next(iter(self._unfinished))]
        return values

    async def _carry_out(self, order: Order, values: list[bytes] | None) -> bool:
        if order.kind == CHECKPOINT:
            await self._chores.checkpoint()
            return True
        if order.kind == DELETE:
            await self._recall(order.session or "")
        entries = self._decide(order, values)
        if isinstance(entries, Refusal):
            raise InvalidInput(entries.reason)
        for entry in entries:  # With no pause, so that they and the answer commit together.
            if isinstance(entry, Drop):
                self._chores.drop(entry)
            else:
                self._replica.write(entry)
        return bool(entries)

    async def _recall(self, session: str) -> None:
        replica, state = self._replica, self._replica.state
        if session in state.keepers or session in replica.lending:
            await replica.catch_up()  # Its client may have seen a turn end that looks open here.
        if session in state.keepers and session not in state.queues:
            replica.write(Recall(session))
            lease = self._context.lease_ms / 1000
            await replica.changed.until(lambda: session not in state.keepers, lease)

    def _decide(self, order: Order, values: list[bytes] | None) -> Sequence[Drop | Image] | Refusal:
        context, replica = self._context, self._replica
        if order.kind not in (IMPORT, DELETE):
            return Refusal(f"This worker knows no order {order.kind!r:.60}. Upgrade it.")
        session = limits.check_id(order.session, "session id")
        if (place := home(session, context.settings.partitions)) != replica.partition:
            return Refusal(f"The session lives on partition {place}. Send the order there.")
        if order.kind == DELETE:
            return upkeep.delete(replica.state, replica.contents, session)
        if not values:
            return Refusal("Part of the order is missing. Import the session again.")
        images = [journal.decode_image(value) for value in values]
        check_whole(session, images)
        if any(image.size() > replica.committer.room for image in images):
            return Refusal("One value is too large for the journal's max.message.bytes. Raise it.")
        return upkeep.take_in(replica.state, replica.contents, session, images, context.clock.now())
