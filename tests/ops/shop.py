"""A handler with effects and waits, for the in-memory site."""

import asyncio

from drainline import Happened, Pool
from tests.support.memory_site import eventually


class Shop:
    """The input names what a turn does. While `down`, payments end in doubt and `fail` fails."""

    def __init__(self, site, **options):
        self.site, self.operator, self.client = site, site.operator, site.client
        self.calls, self.ran, self.down = [], [], True
        site.pool = Pool("p", **options)
        site.pool.handler(self._handle)

    async def until(self, turn_id, status, session="s"):
        """The open turn, once it has this status."""

        async def found():
            turns = (await self.client.session(session)).open_turns
            return next((t for t in turns if (t.turn_id, t.status) == (turn_id, status)), None)

        return await eventually(found)

    async def stuck(self, input="pay", turn_id="t", session="s"):
        sent = await self.client.submit(session, input, turn_id=turn_id)
        await self.until(turn_id, "needs_reconciliation", session)
        return sent

    async def ended(self, count):
        """The finished turns, once there are this many."""

        async def found():
            rows = [row for row in await self.operator.turns() if row.finished_at]
            return len(rows) >= count and sorted(rows, key=lambda r: (r.partition, r.offset))

        return await eventually(found)

    async def _pay(self, effect):
        self.calls.append(effect.key)
        if self.down:
            raise OSError("connection reset")
        return "paid"

    async def _hang(self, effect):
        self.calls.append(effect.key)
        await self.site.gates["call"].wait()

    async def _find(self, effect):
        return Happened("found")

    async def _note(self, turn_id):
        self.ran.append(turn_id)

    async def _handle(self, turn):
        match turn.input:
            case "pay":
                return await turn.effect("pay", self._pay)
            case "reconcile":
                return await turn.effect("pay", self._pay, reconcile=self._find)
            case "hang":
                return await turn.effect("pay", self._hang)
            case "approve":
                return await turn.wait_for("approval", request={"order": 7}, timeout="1d")
            case "sleep":
                return await turn.sleep("2h")
            case "steps":
                await turn.step("first", self._note, "first")
                await self.site.gates["between"].wait()
                return await turn.step("second", self._note, "second")
            case "fail":
                await turn.step("note", self._note, turn.id)
                if self.down:
                    raise ValueError("no luck")
                return turn.id
            case list(names):
                calls = (turn.scope(f"b{n}").effect(x, self._pay) for n, x in enumerate(names))
                return await asyncio.gather(*calls)
