"""Sessions that count 1, 2, 3, as a careful client would send them."""

import asyncio
import time
from functools import partial
from random import Random

from drainline.concurrency import persist
from drainline.ports import Unavailable

_ROUND = 1.5
"""The mean of the least time between a session's bursts, in seconds."""
_KINDS = [
    ((), 6, 200),
    (("pause",), 1, 20),
    (("step", "pause"), 1, 4),
    (("step", "effect"), 1, 4),
    (("step", "effect", "child"), 1, 4),
]
"""What a session's turns do, how many it sends a second, and the most that it sends at once."""


class Load:
    def __init__(self, client, seed, sessions):
        self.sent = {f"s{n}": [] for n in range(sessions)}
        """Each session's turns in order, as (id, input)."""
        self.heard = {}
        """The output that the client got, by session and turn."""
        self._client, self._seed = client, seed

    async def run(self, stop):
        """Return once `stop` is set and every turn has its outcome."""
        await asyncio.gather(*(self._converse(n, s, stop) for n, s in enumerate(self.sent)))

    async def exchange(self, session, inputs):
        """Send these turns at once, and wait for them all."""
        sent = self.sent.setdefault(session, [])
        turns = [(f"t{n}", orders) for n, orders in enumerate(inputs, len(sent) + 1)]
        resent = []

        async def ask(id, orders):
            submit = partial(self._client.submit, session, orders, turn_id=id)
            try:
                handle = await submit()
            except Unavailable:
                resent.append(id)
                handle = await persist(submit, f"send {id} of {session}")
            done = await persist(handle.result, f"hear of {handle}")
            assert done.outcome == "completed", f"A turn did not complete: {done}"
            self.heard[session, id] = done.output

        await asyncio.gather(*(ask(*turn) for turn in turns))
        if resent:  # Later sends may have overtaken those. `verify` knows the order in the log.
            turns.sort(key=lambda turn: self.heard[session, turn[0]]["count"])
        sent += turns

    async def _converse(self, number, session, stop):
        random, began = Random(f"{self._seed} {session}"), time.monotonic()
        work, rate, burst = _KINDS[number % len(_KINDS)]
        while not stop.is_set():
            now = time.monotonic()
            # It makes up for stalls, so that a slow machine sees as many turns as a quick one.
            owed = int(rate * (now - began)) - len(self.sent[session])
            turns = range(min(max(owed, 1), burst))
            await self.exchange(session, [{part: _seconds(random) for part in work} for _ in turns])
            await asyncio.sleep(now + random.uniform(0.5, 1.5) * _ROUND - time.monotonic())


def _seconds(random):
    return round(random.uniform(1, 4) if random.random() < 0.03 else random.random() / 20, 3)
