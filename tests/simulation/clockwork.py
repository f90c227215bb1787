"""A client that delays turns, sets schedules, and types while its turn is running."""

import asyncio
import itertools

from drainline.protocol.entries import Arm, Disarm
from tests.simulation.network import NAMES, read_batch
from tests.simulation.workload import TIMED_SESSIONS


class Clockwork:
    def __init__(self, world, clients):
        self._world, self._clients, self._dice = world, clients, world.settings.dice("clockwork")
        self._numbers, self._sent = itertools.count(1_000_000), []

    async def run(self):
        world, dice = self._world, self._dice
        acts = [self._delay, self._delay, self._meddle, self._meddle, self._schedule, self._chat]
        while world.loop.time() < world.settings.duration:
            await asyncio.sleep(dice.expovariate(1.5))
            await dice.choice(acts)(dice.choice(TIMED_SESSIONS))

    def left(self):
        """The timers that are set. It asks for each schedule to be removed."""
        found = set()
        for write in self._world.history.on(NAMES.journal):
            for entry in read_batch(write.record).entries:
                if isinstance(entry, Arm):
                    found.add((entry.session, entry.timer.name, entry.timer.recurs))
                elif isinstance(entry, Disarm):
                    found.discard((entry.session, entry.name, entry.recurs))
        for session, name, recurs in sorted(found):
            if recurs:
                self._clients.send_home(session, {"kind": "unschedule", "name": name})
        return sorted(found)

    async def _delay(self, session):
        delay = self._dice.choice([0.02, 0.3, 2, 6])
        turn = self._send(session, {"timed": True, "takes": self._dice.choice([0, 1])}, delay=delay)
        if delay < 1 and self._dice.random() < 0.6:  # Just as it fires.
            await asyncio.sleep(delay + self._dice.uniform(0, 8) * self._world.settings.delay)
            self._clients.request("cancel", session, turn["turn_id"])

    async def _meddle(self, _):
        if self._sent:
            session, turn = self._dice.choice(self._sent[-4:])
            if self._dice.random() < 0.5:
                self._clients.request("cancel", session, turn["turn_id"])
            else:
                self._clients.send_home(session, turn)

    async def _schedule(self, session):
        script = {"number": next(self._numbers), "timed": True, "takes": self._dice.choice([0, 5])}
        sent = {"kind": "schedule", "name": "digest", "cron": "*/2 * * * * *", "input": script}
        removal = {"kind": "unschedule", "name": "digest"}
        self._clients.send_home(session, self._dice.choice([sent, sent, removal]))

    async def _chat(self, session):
        dice = self._dice
        self._send(session, {"steered": True, "takes": 1, "fails": dice.random() < 0.3})
        for _ in range(dice.randint(1, 3)):
            await asyncio.sleep(dice.uniform(0, 0.3))
            self._send(session, {}, **dice.choice([{}, {"ttl": 0.8}]))

    def _send(self, session, script, **fields):
        number = next(self._numbers)
        turn = {"input": {"number": number, **script}, "turn_id": f"t{number}", **fields}
        self._sent.append((session, turn))
        self._clients.send_home(session, turn)
        return turn
