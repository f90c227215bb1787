"""The world outside Kafka. It protects itself no more than each kind of resource promises."""

import asyncio
from collections import Counter

from drainline import Happened, NotHappened
from tests.simulation.history import Deed

FENCED, IDEMPOTENT, BLIND = "fenced", "idempotent", "blind"
"""A fenced resource checks tokens and not keys, an idempotent one keys, and a blind one nothing."""

_TROUBLES = {None: 12, "refusal": 1, "lost answer": 2, "lost request": 1, "late request": 3}


class Resources:
    def __init__(self, world):
        self._world, self._history = world, world.history
        self._dice = world.settings.dice("resources")
        self._fences, self._receipts, self._barred = Counter(), {}, Counter()

    async def perform(self, kind, call, takes):
        """A request that has left arrives, whatever becomes of its sender."""
        dice, loop = self._dice, self._world.loop
        trouble = dice.choices([*_TROUBLES], [*_TROUBLES.values()])[0]
        if trouble == "refusal":
            raise NotHappened("refused")
        answer, delay = loop.create_future(), dice.uniform(0, takes)
        if trouble != "lost request":
            late = dice.uniform(0.05, 1) if trouble == "late request" else 0
            loop.outside(delay + late, self._arrive, kind, call, answer)
        await asyncio.sleep(takes)
        if trouble:
            self._history.counts[trouble] += 1
            raise ConnectionError(trouble)
        if (receipt := await asyncio.shield(answer)) is None:
            call.refused = self._history.note(f"hears that token {call.token} is stale")
            raise NotHappened("stale token")
        return receipt

    async def reconcile(self, call):
        await asyncio.sleep(self._dice.uniform(0, 0.02))
        if not self._raise_fence(call):
            raise ConnectionError("stale token")
        if call.key not in self._receipts:
            raise NotHappened("no such key")
        return Happened(self._receipts[call.key])

    def investigate(self, key, token):
        """An operator makes sure that no call below this token can land, then looks it up."""
        self._barred[key] = token
        return self._receipts.get(key)

    def _arrive(self, kind, call, answer):
        receipt = None
        if kind == FENCED and not self._raise_fence(call):
            self._history.happened("stale token", f"{call.token} for {call.name}")
        elif kind == IDEMPOTENT and call.key in self._receipts:
            self._history.happened("repeated key", call.name)
            receipt = self._receipts[call.key]
        elif call.token >= self._barred[call.key]:
            tick = self._history.happened(f"{kind} effect", f"{call.name}, token {call.token}")
            receipt = self._receipts[call.key] = f"receipt-{tick}"
            self._history.deeds.append(Deed(tick, call, receipt))
        answer.set_result(receipt)

    def _raise_fence(self, call):
        session = call.run.session
        self._fences[session] = max(self._fences[session], call.token)
        return call.token == self._fences[session]
