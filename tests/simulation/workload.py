"""What clients send, and the handler and hook that act it out and report what they see."""

import asyncio
import itertools
import json

from aiokafka.partitioner import murmur2

from drainline.authoring.pool import Pool
from drainline.ports import Outgoing
from tests.simulation.history import Hook, Run
from tests.simulation.network import NAMES

QUICK_SESSIONS = ("q0", "q1", "q2")
"""These only ever get instant turns, so any wait of theirs is for a stranger."""
SESSIONS = ("s0", "s1", "s2", "s3", "s4")
TIMEOUT_LEASES = 4
MAX_ATTEMPTS = 5

_JUNK = (b"", b"{", b"[1]", b'{"no":"input"}', b"\xc3\x01junk", None)


def home(session, partitions):
    return (murmur2(session.encode()) & 0x7FFFFFFF) % partitions


def make_pool(world, process):
    settings, history = world.settings, world.history
    dice = settings.dice(f"hooks/{process.id}")
    timeout = TIMEOUT_LEASES * settings.lease
    pool = Pool(
        NAMES.pool,
        concurrency=settings.concurrency,
        turn_timeout=timeout,
        max_attempts=MAX_ATTEMPTS,
    )

    @pool.handler
    async def handle(turn):
        script, token = turn.input, turn.local.token if settings.hooks else None
        what = f"input {script['number']} of {turn.session}"
        began = history.note(f"runs {what}, attempt {turn.attempt}, token {token}")
        run = Run(process.id, turn.session, script["number"], turn.attempt, token, began)
        history.runs.append(run)
        output = {"run": len(history.runs) - 1}
        if not script.get("reads_late"):
            output |= _count(turn)
        try:
            if script.get("takes"):
                await asyncio.sleep(script["takes"])
        except asyncio.CancelledError:
            run.ended = history.note(f"is cancelled in {what}")
            if not script.get("stubborn"):
                raise
            history.counts["ignored cancellation"] += 1
            await asyncio.sleep(script["stubborn"])
        if script.get("reads_late"):
            output |= _count(turn)
        run.ended = min(run.ended, history.note(f"has run {what}"))
        if script.get("fails"):
            raise RuntimeError("as scripted")
        return output

    async def keep_alive(session):
        hook = Hook(process.id, session.id, history.note(f"enters the hook of {session.id}"))
        history.hooks.append(hook)
        try:
            await asyncio.sleep(dice.choice([0, 0.02, 0.1]))
            yield session
            target = world.group.targets.get(home(session.id, settings.partitions))
            hook.assigned = target is process.log.member and not process.stop.is_set()
            await asyncio.sleep(dice.choice([0, 0.02, 0.3]))
        finally:
            hook.reason = session.exit_reason
            hook.ended = history.note(f"has left the hook of {session.id}: {hook.reason}")

    if settings.hooks:
        pool.session(keep_alive, idle=dice.choice([1, 5, 600]))
    return pool


def _count(turn):
    turn.state["count"] = turn.state.get("count", 0) + 1
    turn.history.append(turn.input["number"])
    return {"count": turn.state["count"], "history": list(turn.history)}


class Clients:
    def __init__(self, world):
        self._world, self._dice = world, world.settings.dice("clients")
        self._numbers = itertools.count()
        self._sent = []

    async def run(self):
        world, dice = self._world, self._dice
        async with asyncio.TaskGroup() as transactions:
            while world.loop.time() < world.settings.duration:
                await asyncio.sleep(dice.expovariate(1))
                if dice.random() < 0.1:
                    transactions.create_task(self._transact())
                else:
                    self.send(dice.choice([1, 1, 1, 2, 4]))

    def send(self, count):
        for _ in range(count):
            self._world.cluster.produce(self._record())

    def send_slow(self):
        """Keep every session but the quick ones busy for a few leases."""
        settings = self._world.settings
        for session in SESSIONS:
            script = {"number": next(self._numbers), "takes": 3 * settings.lease}
            value = json.dumps({"input": script, "turn_id": None}).encode()
            partition = home(session, settings.partitions)
            self._world.cluster.produce(Outgoing(NAMES.turns, partition, session.encode(), value))

    async def _transact(self):
        cluster, dice = self._world.cluster, self._dice
        producer = f"client-{next(self._numbers)}"
        for _ in range(dice.randint(1, 3)):
            cluster.produce(self._record(), producer)
            await asyncio.sleep(dice.uniform(0, 0.1))
        if dice.random() < 0.5:
            cluster.commit(producer)
            cluster.history.happened("client's commit")
        else:
            cluster.fence(producer)
            cluster.history.happened("client's abort")

    def _record(self):
        dice, partitions = self._dice, self._world.settings.partitions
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
        return {name: value for name, value in script.items() if value}
