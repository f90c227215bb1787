"""A client whose turns call children, and that tries to pass for a worker."""

import asyncio
import itertools

from drainline.protocol.entries import Summon
from tests.simulation import plans
from tests.simulation.network import NAMES, read_batch
from tests.simulation.workload import SESSIONS, TREE_SESSIONS


class Trees:
    def __init__(self, world, clients, operators):
        self._world, self._clients, self._dice = world, clients, world.settings.dice("trees")
        self._operators = operators
        self._numbers, self._sent = itertools.count(2_000_000), []

    async def run(self, control):
        world, dice = self._world, self._dice
        acts = [self._plant, self._plant, self._plant, self._cancel, self._forge, self._chat]
        while world.loop.time() < world.settings.duration:
            await asyncio.sleep(dice.expovariate(0.8))
            if control.state.level > 1:
                dice.choice(acts)()
                if world.settings.weather in ("storm", "calm") and dice.random() < 0.12:
                    self._plant()
                    await asyncio.sleep(dice.choice([0, 0.02, 0.3]))
                    await self._operators.drain_intake()

    def _plant(self):
        session = self._dice.choice(TREE_SESSIONS + SESSIONS[:2])
        self._sent.append((session, self._send(session, self._script([session]))))

    def _script(self, ancestors):
        dice = self._dice
        script = {"tree": True, "takes": dice.choice([0, 0, 0.2, 1.5])}
        script["fails"] = dice.random() < 0.12

        def child():
            """Named sessions make queues, and trees that wait for each other."""
            named = [each for each in TREE_SESSIONS + SESSIONS[:2] if each not in ancestors]
            to = dice.choice([None, None, None, *dice.sample(named, 2)])
            timeout, fatal = dice.choice([0.4, 3, 20, 20]), dice.random() < 0.6
            below = self._script([*ancestors, to])
            return {"kind": "child", "to": to, "timeout": timeout, "fatal": fatal, "script": below}

        share = [0.7, 0.25, 0][len(ancestors) - 1]
        if len(ancestors) == 1 and dice.random() < 0.3:
            script["program"] = plans.invent_program(dice, child, share)
        elif dice.random() < 0.5 + share:
            script["plan"] = plans.invent(dice, SESSIONS, child, share, most=3 if share else 1)
        script["picky"] = len(ancestors) > 1 and dice.random() < 0.06
        return {name: value for name, value in script.items() if value}

    def _cancel(self):
        if self._sent:
            self._clients.request("cancel", *self._dice.choice(self._sent[-3:]))

    def _forge(self):
        writes = (w for w in self._world.history.writes[-300:] if w.topic == NAMES.journal)
        entries = (entry for write in writes for entry in read_batch(write.record).entries)
        for summons in [entry for entry in entries if isinstance(entry, Summon)][-2:]:
            self._world.history.happened("copied call")
            self._clients.request("call", summons.session, summons.turn_id)

    def _chat(self):
        self._send(self._dice.choice(TREE_SESSIONS), {"steered": True})

    def _send(self, session, script):
        number = next(self._numbers)
        turn = {"input": {"number": number, **script}, "turn_id": f"t{number}"}
        self._clients.send_home(session, turn)
        return turn["turn_id"]
