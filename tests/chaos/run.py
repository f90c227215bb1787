"""One run: load and faults side by side, then calm, then the checks."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from random import Random

from drainline.concurrency import background, persist
from drainline.errors import InvalidInput
from drainline.ops.operator import Operator, desk_of
from drainline.ports import Unavailable
from tests.chaos import checks, faults, site
from tests.chaos.drains import KINDS, Drains
from tests.chaos.evidence import Evidence, collect
from tests.chaos.features import sharing, steering, timers
from tests.chaos.load import Load

WORKERS, LEDGERS = ("w1", "w2", "w3"), ("l1", "l2")
ROUTES = len(WORKERS) + len(LEDGERS)
LANES = {"workers": 14, "ledgers": 30, "network": 16, "commits": 12, "brokers": 25, "drains": 10}
LANES |= {"rollouts": 15, "growth": 40}
"""Each lane has one fault at a time, and then a pause of up to this many seconds."""

_GENTLE = {"brokers", "commits"}
"""Lanes that must not even interrupt a turn whose start is committed."""
_SESSIONS, _PARTITIONS = 48, 3
_MOST_PARTITIONS = 12
"""With twice as many, the three brokers of an idle pool take over half of two cores."""
_LEASE = "6s"
_RECOVERY = 150
"""Seconds in which everything must finish once the faults have stopped."""


@dataclass
class Result:
    faults: Counter
    drains: Counter
    """Those that said "drained", by scope."""
    evidence: Evidence
    problems: list


async def run(cluster, folder, seed, seconds, lanes=LANES, say=print):
    """Raises if a process exits by itself, or if work does not finish. Odd seeds encrypt."""
    async with (
        site.open_pool(cluster, folder, f"chaos-{seed}", _PARTITIONS, seed % 2 == 1) as pool,
        Operator.on_log(pool.log, pool.pool) as operator,
        background() as spawn,
    ):
        chaos = _Chaos(cluster, pool, operator, seed, say, "rollouts" in lanes)
        spawn(chaos.watch())
        spawn(sharing.keep_reports(pool))
        await chaos.storm(spawn, seconds, lanes)
        evidence = await collect(pool, chaos.load, chaos.workers, chaos.drains.verdicts)
    problems = checks.problems(evidence)
    if evidence.interrupted and set(lanes) <= _GENTLE:
        problems.append(f"These faults interrupted turns: {evidence.interrupted[:3]}")
    return Result(chaos.struck, chaos.drained, evidence, problems)


class _Chaos:
    def __init__(self, cluster, pool, operator, seed, say, versioned):
        self._operator = operator
        self._cluster, self._pool, self._seed, self._say = cluster, pool, seed, say
        routes = iter(cluster.routes)
        self.workers = [
            site.worker(pool, name, next(routes), "--lease", _LEASE, version=version)
            for name, version in zip(
                WORKERS, ("v1", "v1", "v2" if versioned else "v1"), strict=True
            )
        ]
        self._ledgers = [site.ledger(pool, n, next(routes)) for n in LEDGERS]
        self.load = Load(pool.client, seed, _SESSIONS)
        sessions = [*self.load.sent, *timers.SESSIONS, *steering.SESSIONS]
        self.drains = Drains(operator, sessions, self.workers)
        self.struck, self.drained = Counter(), Counter()
        self._calm = asyncio.Event()
        self._growth_due = False
        """No drain or ramp begins until it has, since either would refuse it."""

    async def watch(self):
        while True:
            for each in (*self.workers, *self._ledgers):
                each.check_alive()
            await asyncio.sleep(0.2)

    async def storm(self, spawn, seconds, lanes):
        await asyncio.gather(*(post.start() for post in self.workers + self._ledgers))
        await self._pool.owners(*WORKERS)
        done = asyncio.Event()
        eraser = self._operator if self._pool.encrypted else None
        loads = [spawn(self.load.run(done)), spawn(self.load.run_others(done, eraser))]
        moves = {
            "workers": self._on(self.workers, "a worker", faults.PROCESS),
            "ledgers": self._on(self._ledgers, "a ledger", faults.PROCESS | faults.CONNECTION),
            "network": self._on(self.workers, "a worker", faults.CONNECTION),
            "commits": self._on(self.workers, "a worker", faults.COMMIT),
            "brokers": [partial(self._on_brokers, name) for name in faults.BROKER],
            "drains": [partial(self._drain, kind) for kind in KINDS],
            "growth": [self._grow],
            "rollouts": [
                partial(self._roll, how) for how in ("ramp", "ramp", "promote", "rollback")
            ],
        }
        tasks = [spawn(self._lane(name, moves[name])) for name in lanes]
        await asyncio.sleep(seconds)
        self._calm.set()
        done.set()
        await self._within_recovery(tasks, "the last faults to heal")
        self._tell("the faults have stopped")
        await self.drains.lift()
        await self._within_recovery(loads, "the last turns")
        await self._pool.frontiers_reach_the_end()
        # With no fault left to excuse it, a drain must succeed.
        assert await self._drain("pool", Random(self._seed)), "The idle pool did not drain."
        self._tell("checking")

    async def _lane(self, name, moves):
        """Make each move once, shuffle, and repeat. Timing changes none of the choices."""
        random = Random(f"{self._seed} {name}")
        while True:
            for move in random.sample(moves, len(moves)):
                pause, own = random.uniform(0, LANES[name]), Random(random.random())
                with suppress(TimeoutError):
                    return await asyncio.wait_for(self._calm.wait(), pause)
                await move(own)

    def _on(self, posts, role, table):
        async def move(name, random):
            post = random.choice(posts)
            async with post.busy:
                if not self._calm.is_set():
                    self._tell(f"{name} {post.name}")
                    if await table[name](post, random) is not False:
                        self.struck[f"{name} {role}"] += 1

        return [partial(move, name) for name in table]

    async def _on_brokers(self, name, random):
        self._tell(f"{name} a broker")
        await faults.BROKER[name](self._cluster, random)
        self.struck[f"{name} a broker"] += 1
        self._tell("the brokers are in sync")

    async def _roll(self, how, random):
        """Refused if that version's only worker is away, or it is being drained."""
        if self._growth_due:
            return
        with suppress(Unavailable, InvalidInput):
            current = (await self._operator.rollout(since=0)).current
            other = "v2" if current == "v1" else "v1"
            operands = {"ramp": (other, random.choice([25, 50, 75])), "promote": (other,)}
            self._tell((await getattr(self._operator, how)(*operands.get(how, ()))).detail)

    async def _grow(self, random):
        """The command is killed at some point, and run again."""
        pool, control = self._pool, desk_of(self._operator).control
        if (count := 2 * pool.partitions) > _MOST_PARTITIONS:
            return
        self._tell(f"grow to {count}")
        lives, self._growth_due = random.uniform(1, 6), True
        while control.state.settings.partitions < count:
            if self._calm.is_set() and not (await persist(control.refresh, "look")).growth:
                break
            with suppress(Unavailable, InvalidInput):
                if control.state.rollout.ramp and not control.state.growth:
                    await self._operator.rollback()
            command = pool.start("grow", "grow", pool.pool, "--partitions", str(count))
            until, lives = time.monotonic() + lives, _RECOVERY
            while command.process.poll() is None and time.monotonic() < until:
                self._growth_due &= control.state.growth is None
                await asyncio.sleep(0.05)
            command.kill()
            assert "Traceback" not in command.output, command.output
            await asyncio.sleep(2)
        self._growth_due = False
        self.struck["grow the pool"] += control.state.settings.partitions > pool.partitions
        pool.partitions = control.state.settings.partitions

    async def _drain(self, kind, random):
        if self._growth_due:
            return False
        self._tell(f"drain a {kind}")
        drained = await self.drains.drain(kind, random)
        self.drained[kind] += drained
        return drained

    async def _within_recovery(self, tasks, what):
        _, late = await asyncio.wait(tasks, timeout=_RECOVERY)
        assert not late, (
            f"Timed out waiting for {what}. Unheard: {sorted(self.load.open)[:20]}. "
            f"{await self._pool.status()}"
        )

    def _tell(self, what):
        self._say(line := f"{time.strftime('%H:%M:%S')} {len(self.load.heard):>7,} turns  {what}")
        with (self._pool.folder / "faults.log").open("a") as log:
            print(line, file=log)
