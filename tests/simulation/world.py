"""The cluster, the group's coordinator and the worker processes of one run."""

import asyncio
import random
import traceback
from dataclasses import dataclass

from drainline.errors import DrainlineError, NewerFormat
from drainline.ports import Unavailable
from drainline.protocol.identity import Identity
from drainline.reading.control import open_control
from drainline.runtime.worker import serve
from drainline.testing.memory import MemoryStore
from drainline.testing.memory.group import Group
from tests.simulation.layout import Layout
from tests.simulation.network import NAMES, Clock, Cluster, Link, Log
from tests.simulation.resources import Resources
from tests.simulation.store import Store
from tests.simulation.upgrades import OlderLog
from tests.simulation.watch import Watch


@dataclass(frozen=True)
class Settings:
    seed: int
    weather: str
    partitions: int
    workers: int
    concurrency: int
    hooks: bool
    plans: float
    """The share of turns that make durable calls."""
    max_attempts: int
    format: str
    lease: float
    delay: float
    """The mean of one trip over the network."""
    skew_ms: int
    graces_ms: tuple[int, ...]
    upkeep: bool
    """Whether journals are checkpointed and trimmed, and sessions deleted."""
    rollouts: bool
    """Whether several versions run."""
    pin: str
    replays: bool
    """Whether v2 replays v1, and v3 any version."""
    long_lists: bool
    """Whether a release or an inheritance needs a record for each session."""
    tenants: int | None
    """If sessions are grouped into tenants, how many turns of one a worker runs at once."""
    cramped: bool
    """Whether the ledger's value and borrowers have room for only a few turns."""
    reads: bool
    """Whether a client asks the owners about sessions and turns."""
    large: bool
    """Whether partitions count as slow to load, and are."""
    timers: bool = False
    """Whether turns are delayed, scheduled, and taken by the turn before them."""
    trees: bool = False
    """Whether turns call children."""
    store: bool = False
    """Whether the pool has a blob store. Only then do the next six count."""
    encrypted: bool = False
    inline: int = 0
    """Bytes. A larger value becomes a blob."""
    grace_ms: int = 0
    """How long a client may take from an upload to its record."""
    key_life: float = 0
    folder: bool = False
    """Whether the store lacks a conditional update."""
    erasures: bool = False
    """Whether sessions are erased and keys rotated."""
    growths: tuple[int, ...] = ()
    """The counts of partitions that the pool grows to."""
    crowded: bool = False
    """Many turns want a limit's one place, so that a worker that goes leaves several parked."""
    grows: bool = False
    level: int = 2
    """The pool's format level at first."""
    duration: float = 20.0
    """How long turns are sent and faults strike."""

    @property
    def layout(self):
        return Layout((self.partitions, *self.growths))

    def dice(self, purpose):
        """A stream for each purpose, so that a change to one part leaves the others' choices."""
        return random.Random(f"{self.seed}/{purpose}")


class World:
    def __init__(self, settings, history, make_pool):
        self.settings, self.history, self.loop = settings, history, history.loop
        self.make_pool = make_pool
        self.cluster = Cluster(history)
        self.cluster.create_topics(NAMES, settings.partitions)
        self.group = self.cluster.groups[NAMES.worker_group] = Group(
            self.cluster.topics[NAMES.turns]
        )
        self.resources, self.watch = Resources(self), Watch(history)
        self.store = self.cluster.store = Store(self) if settings.store else None
        self.processes, self._beliefs = [], settings.dice("beliefs")
        self._versions = {}
        self.traps = []
        """Faults that wait for some point of some commit."""
        self.fenced_names = set()
        self.stopping = False
        self.older_share = 0.6 * (settings.level == 1 and settings.weather == "storm")
        """Of the processes that start now, how many stand for release 1."""

    def link(self, name):
        return Link(self.cluster, self.settings.dice(f"link/{name}"), self.settings.delay)

    @property
    def width(self):
        """How many partitions every topic has by now."""
        topics = NAMES.turns, NAMES.journal, NAMES.completions, NAMES.frontiers, NAMES.maintenance
        return min(len(self.cluster.topics[topic]) for topic in topics)

    def stock_count(self):
        """What a producer believes: any count that the turns topic has had, mostly the newest."""
        width = len(self.cluster.topics[NAMES.turns])
        stale = [count for count in self.settings.layout if count < width]
        return self._beliefs.choice([*stale, width, width]) if stale else width

    async def for_each_partition(self, start):
        """Of those that the pool has, and of any that it gains."""
        begun = 0
        while True:
            for partition in range(begun, begun := self.width):
                start(partition)
            if begun == self.settings.layout[-1]:
                return
            await asyncio.sleep(0.2)

    def start(self, name=None, disk=None, version=None, older=False):
        name = name or f"w{len({process.name for process in self.processes})}"
        self._versions.setdefault(name, version or self._version_for(name))
        older |= self.settings.dice(f"older/{len(self.processes)}").random() < self.older_share
        disk = disk or MemoryStore()
        self.processes.append(Process(self, name, self._versions[name], disk, older))
        return self.processes[-1]

    def _version_for(self, name):
        settings = self.settings
        others = ["v1", "v2", "v3"] if settings.weather == "storm" else ["v1", "v2"]
        drawn = {"w0": "v1", "w1": "v2"}.get(name) or settings.dice(name).choice(others)
        return drawn if settings.rollouts else "v1"

    def crash(self, process, dice):
        """Its supervisor starts it again."""
        # One that is dead already has passed its disk on, and a real disk has a lock.
        kept = dice.random() < 0.6 and not process.host.dead
        self.history.happened(f"crash with the disk {'kept' if kept else 'wiped'}", process.id)
        process.die()
        disk = process.disk if kept else None
        self.loop.outside(dice.uniform(0, 3), self._restart, process.name, disk)

    def _restart(self, name, disk):
        if not self.stopping:
            self.start(name, disk)

    def alive(self):
        return [process for process in self.processes if not process.host.dead]

    async def coordinate(self):
        """Drop members that have been silent for their session's timeout."""
        heard = {}
        while True:
            await asyncio.sleep(self.settings.lease / 4)
            now = self.loop.time()
            for process in self.processes:
                if process.heartbeats() or now < self.cluster.stalled_until:
                    heard[process.id] = now
                elif now - heard.setdefault(process.id, now) >= self.settings.lease:
                    self._time_out(process)

    def _time_out(self, process):
        for name, member in process.log.members.items():
            if member in self.cluster.groups[name].members:
                self.history.happened("session timeout", f"{process.id} in {name}")
                self.cluster.groups[name].drop(member)


class Process:
    def __init__(self, world, name, version, disk, older):
        self.world, self.name, self.version, self.disk = world, name, version, disk
        self.id = f"{name}-{len(world.processes)}"
        world.history.version_of[self.id] = version
        self.host = world.loop.host(self.id)
        self.older = older
        world.history.older.update([self.id] * self.older)
        self.log = (OlderLog if self.older else Log)(
            world.link(self.id), self.id, self._spring_traps
        )
        self.stop = asyncio.Event()
        self.host.spawn(self._run())

    def heartbeats(self):
        cut = self.world.loop.time() < self.log.link.cut_until
        return not (self.host.frozen or self.host.dead or cut)

    def die(self):
        if not self.host.dead:
            self.host.dead = True
            self.world.history.deaths[self.id] = self.world.history.note(f"{self.id} is gone")

    async def _run(self):
        world, settings = self.world, self.world.settings
        dice = settings.dice(f"process/{self.id}")
        began = False
        try:
            async with open_control(self.log, NAMES) as control:
                began, skew_ms = True, dice.randint(-settings.skew_ms, settings.skew_ms)
                self.log.skew_ms = world.history.skews[self.id] = skew_ms
                await serve(
                    world.make_pool(world, self),
                    Identity(self.name, self.id, self.version),
                    self.log,
                    control,
                    self.disk,
                    Clock(world.loop, skew_ms),
                    lease_ms=int(settings.lease * 1000),
                    grace_ms=dice.choice(settings.graces_ms),
                    stop=self.stop,
                )
        except Exception as error:
            if self.older and isinstance(error, NewerFormat):
                world.history.happened("older worker stops", self.id)
                world.crash(self, dice)
            elif not self._excused(error, began):
                report = "".join(traceback.format_exception(error))
                world.history.breach("worker died", f"{self.id}: {report}")
        self.die()

    def _excused(self, error, began):
        if not began:
            return isinstance(error, Unavailable)
        return (
            type(error) is DrainlineError
            and str(error).startswith("An operator fenced")
            and self.name in self.world.fenced_names
        )

    def _spring_traps(self, point, kinds, writer):
        for trap in list(self.world.traps):
            if trap.matches(point, kinds):
                self.world.traps.remove(trap)
                trap.spring(self, point, writer)
