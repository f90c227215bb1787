"""What clients send: turns that say what their handler is to do, and requests about them."""

import asyncio
import itertools
import json

from drainline.ports import Outgoing
from tests.simulation import plans
from tests.simulation.layout import home
from tests.simulation.network import NAMES
from tests.simulation.workload import QUICK_SESSIONS, SESSIONS

_JUNK = (b"", b"{", b"[1]", b'{"no":"input"}', b"\xc3\x01junk", None)


class Clients:
    def __init__(self, world, senders=None):
        self.senders, self._last_posts = senders, {}
        self._world, self._dice = world, world.settings.dice("clients")
        self._numbers, self._resends = itertools.count(), world.settings.dice("resends")
        self._sent = []
        self.poison = set()
        """The session and id of each turn that kills its worker."""

    async def run(self):
        world, dice = self._world, self._dice
        async with asyncio.TaskGroup() as transactions:
            while world.loop.time() < world.settings.duration:
                await asyncio.sleep(dice.expovariate(1))
                if dice.random() < 0.1:
                    transactions.create_task(self._transact())
                else:
                    self.send(dice.choice([1, 1, 1, 2, 4]))
                if world.settings.plans and self._sent and dice.random() < 0.3:
                    await asyncio.sleep(dice.choice([0, 0.1, 1]))
                    self._interfere(*dice.choice(self._sent[-6:]))

    def send(self, count):
        for _ in range(count):
            self._post(self._record(), erratic=True)

    def send_slow(self):
        """Keep every session but the quick ones busy for a few leases."""
        for session in SESSIONS:
            script = {"number": next(self._numbers), "takes": 3 * self._world.settings.lease}
            self.send_home(session, {"input": script, "turn_id": None})

    def send_quick(self, session, count=None):
        number = next(self._numbers)
        self.send_home(session, {"input": {"number": number}, "turn_id": f"t{number}"}, count)
        return f"t{number}"

    def send_poison(self):
        dice, number = self._dice, next(self._numbers)
        session, turn_id = f"p{number}", f"t{number}"
        kills = dice.choice(["exits", "exits", "blocks"])
        script = {"number": number, "takes": dice.choice([0, 0, 0.002, 0.3]), "kills": kills}
        self.poison.add((session, turn_id))
        self.send_home(session, {"input": script, "turn_id": turn_id})

    def signal(self, session, turn_id, wait_id=None):
        value = f"yes-{(number := next(self._numbers))}"
        fields = {"kind": "signal", "turn_id": turn_id, "name": plans.SIGNAL, "value": value}
        # Level 1 cannot keep the id by which a producer's copy is known.
        twice = wait_id is None and self._world.settings.level > 1 and self._resends.random() < 0.3
        headers = [("drainline-signal-id", b"%d" % number)] if twice else ()
        for _ in range(1 + twice):
            self.send_home(session, fields | {"wait_id": wait_id}, headers=headers)

    def request(self, kind, session, turn_id, **fields):
        self.send_home(session, {"kind": kind, "turn_id": turn_id, **fields})

    def _interfere(self, session, turn_id):
        """Cancel a turn or signal it unasked, whatever state it is in."""
        if self._dice.random() < 0.5:
            self.request("cancel", session, turn_id or "unknown")
        else:
            self.signal(session, turn_id or "unknown")

    def send_home(self, session, fields, count=None, headers=()):
        partition, value = home(session, count or self._world.stock_count()), json.dumps(fields)
        record = Outgoing(NAMES.turns, partition, session.encode(), value.encode(), headers=headers)
        self._post(record, erratic=fields.get("kind") == "signal" or "delay" in fields)

    async def sent(self, session):
        """Wait until what was just sent to the session is on the topic."""
        if self.senders:
            await asyncio.shield(self._last_posts[session.encode()])

    def _post(self, record, erratic):
        if self.senders:
            self._last_posts[record.key] = self.senders.post(record, erratic)
        else:
            self._world.cluster.produce(record)

    async def _transact(self):
        cluster, dice = self._world.cluster, self._dice
        producer = f"client-{next(self._numbers)}"
        records = (self._record() for _ in range(dice.randint(1, 3)))
        if self.senders:  # First, so that the store does not keep the transaction open.
            records = [await self.senders.seal(record) for record in records]
        for record in records:
            cluster.produce(record, producer)
            await asyncio.sleep(dice.uniform(0, 0.1))
        if dice.random() < 0.5:
            cluster.commit(producer)
            cluster.history.happened("client's commit")
        else:
            cluster.fence(producer)
            cluster.history.happened("client's abort")

    def _record(self):
        dice, partitions = self._dice, self._world.stock_count()
        session = dice.choice(QUICK_SESSIONS + SESSIONS)
        number = next(self._numbers)
        turn_id = dice.choice([f"t{number}", f"t{number}", None])
        if self._sent and dice.random() < 0.08:
            session, turn_id = dice.choice(self._sent)
        self._sent.append((session, turn_id))
        script = {"number": number} | ({} if session in QUICK_SESSIONS else self._script())
        turn = {"input": script, "turn_id": turn_id}
        if dice.random() < 0.15:
            turn["ttl"] = dice.choice([0.001, 0.5, 3])
        if dice.random() < 0.25:
            turn["traffic"] = "batch"
        if self._world.settings.plans and dice.random() < 0.08:
            turn["if_busy"] = dice.choice(["reject", "interrupt"])
        key, value = session.encode(), json.dumps(turn).encode()
        if dice.random() < 0.05:
            key, value = dice.choice([(None, value), (b"\xff", value), (key, dice.choice(_JUNK))])
        stray = dice.random() < 0.1
        partition = dice.randrange(partitions) if stray else home(session, partitions)
        return Outgoing(NAMES.turns, partition, key, value)

    def _script(self):
        dice, lease = self._dice, self._world.settings.lease
        longest = dice.choices([0, 0.05, 1, 3 * lease], [3, 2, 3, 3])[0]
        takes = 1000 if dice.random() < 0.02 else round(dice.uniform(0, longest), 3)
        script = {
            "takes": takes,
            "fails": dice.random() < 0.1,
            "stubborn": dice.choice([0, 0, 0, 0.3, 5]),
            "reads_late": dice.random() < 0.5,
        }
        if self._world.settings.crowded and dice.random() < 0.5:
            script["plan"] = plans.QUEUE_FOR_A_PLACE
        elif dice.random() < self._world.settings.plans:
            if dice.random() < 0.3:
                script["program"] = plans.invent_program(dice)
            else:
                script["plan"] = plans.invent(dice, SESSIONS)
            script["picky"] = dice.random() < 0.1
            script["takes"] = dice.choice([0, 0, 0.2])
        return {name: value for name, value in script.items() if value}
