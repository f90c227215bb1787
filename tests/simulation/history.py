"""All that happened in one run, as seen from outside the runtime. The checker reads only this.

A tick is a place in the one order of events. Many ticks can share a virtual time.
"""

import math
from collections import Counter
from dataclasses import dataclass, field
from hashlib import sha256
from typing import Any, NamedTuple

from aiokafka.partitioner import murmur2

from tests.simulation.loop import HOST

NEVER = math.inf


def label_of(session, key):
    place, digest = murmur2(session.encode()) & 0x7FFFFFFF, sha256(session.encode()).hexdigest()
    return f"{place:08x}{digest[:32]}/{key}"


class Write(NamedTuple):
    """A committed record. Those of one transaction share a tick."""

    tick: int
    time: float
    writer: str | None
    topic: str
    partition: int
    offset: int
    record: Any


class Fence(NamedTuple):
    tick: int
    writer: str
    by: str | None
    """A process, or None for the broker's transaction timeout."""


class Verdict(NamedTuple):
    """Somebody concluded at `tick` that a drain is complete, from frontiers as of `since`."""

    drain: str
    since: int
    tick: int


class Version(NamedTuple):
    """Of an object in the blob store. A deletion has no data."""

    tick: int
    by: str | None
    data: bytes | None


class Request(NamedTuple):
    """To the blob store, as it leaves its process."""

    tick: int
    process: str
    verb: str
    name: str


class Erasure(NamedTuple):
    """A run of the command that has returned."""

    session: str
    began: int
    ended: int
    children: list[str]


class Rotation(NamedTuple):
    master: str
    ended: int


@dataclass
class Growth:
    count: int
    began: int
    provided: float = NEVER
    """The time."""
    grown: list = field(default_factory=list)
    """The tick and the control version of each new partition's report."""


@dataclass
class Stall:
    """The blob store has failed a session's turn, or kept it waiting."""

    process: str
    session: str
    began: int
    ended: float = NEVER


class Breach(NamedTuple):
    rule: str
    detail: str


@dataclass
class Run:
    """One call of the handler."""

    process: str
    session: str
    partition: int
    offset: int
    number: int | str
    """Which input it was given. A retry has the same number at another offset."""
    attempt: int
    token: int | None
    began: int
    plan: dict = field(repr=False)
    """Its durable calls, by label."""
    level: int
    ended: float = NEVER
    """When it returned, raised or was cancelled. A stubborn handler goes on, without standing."""
    returned: float = NEVER
    """Later, if it went on."""


@dataclass
class Call:
    """One call of a step's function, an effect's function or a reconciler."""

    tick: int
    run: Run
    role: str
    label: str
    token: int | None
    key: str | None
    seen: list = field(repr=False)
    """What a generated handler had seen when it asked."""
    refused: int | None = None
    """When it heard that its token was stale."""

    @property
    def name(self):
        """The same in every attempt and retry, without resting on the key."""
        return f"{self.label} of {self.run.number}"


class Deed(NamedTuple):
    """A change to the world outside Kafka."""

    tick: int
    call: Call
    receipt: str


@dataclass
class Submitted:
    """A turn that the real client has sent, and what it heard of it."""

    session: str
    turn_id: str
    event: Any = None
    text: str | None = None


@dataclass
class Hook:
    process: str
    session: str
    began: int
    ended: float = NEVER
    reason: str | None = None
    assigned: bool = False
    """Whether its partition was still meant to stay with this process when it was told to exit."""


@dataclass
class History:
    loop: Any
    writes: list[Write] = field(default_factory=list)
    fences: list[Fence] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    placed: dict[str, list[Call]] = field(default_factory=dict)
    """The steps that each process is running under the limit on concurrency."""
    deeds: list[Deed] = field(default_factory=list)
    kills: int = 0
    """How many workers turns have killed."""
    hooks: list[Hook] = field(default_factory=list)
    verdicts: list[Verdict] = field(default_factory=list)
    decisions: dict[int, Any] = field(default_factory=dict)
    """What the operator was told about each control record."""
    deletions: list[tuple[int, int, int]] = field(default_factory=list)
    """The tick, the partition of the turns topic, and the number that it now starts at."""
    widenings: list[tuple[int, int]] = field(default_factory=list)
    """The tick at which partitions were added to the turns topic by hand, and its new count."""
    grown: list[tuple[int, int]] = field(default_factory=list)
    """The tick at which the command said that the pool has grown, and the count."""
    submitted: list[Submitted] = field(default_factory=list)
    loads: list[tuple[int, str, int]] = field(default_factory=list)
    """The tick, the process, and the partition of which it has loaded a checkpoint."""
    slow_loads: list[tuple[str, int, float]] = field(default_factory=list)
    """The process, the partition, and the time at which it began."""
    trims: dict[tuple[str, int], list[tuple[int, int]]] = field(default_factory=dict)
    """By topic and partition: the tick, and the new start."""
    objects: dict[str, list[Version]] = field(default_factory=dict)
    requests: list[Request] = field(default_factory=list)
    stalls: list[Stall] = field(default_factory=list)
    erasures: list[Erasure] = field(default_factory=list)
    rotations: list[Rotation] = field(default_factory=list)
    masters: list[str] = field(default_factory=list)
    skews: dict[str, int] = field(default_factory=dict)
    process_of: dict[str, str] = field(default_factory=dict)
    version_of: dict[str, str] = field(default_factory=dict)
    older: set[str] = field(default_factory=set)
    """The processes that stand for release 1."""
    deaths: dict[str, int] = field(default_factory=dict)
    breaches: list[Breach] = field(default_factory=list)
    counts: Counter = field(default_factory=Counter)
    events: list[tuple[int, float, str, Any]] = field(default_factory=list)

    def note(self, what):
        """Add a line to the trace and return its tick. `what` is text, or makes it on demand."""
        host = HOST.get()
        self.events.append((len(self.events), self.loop.time(), host.name if host else "", what))
        return len(self.events) - 1

    def happened(self, kind, detail=""):
        self.counts[kind] += 1
        return self.note(f"** {kind} {detail}".rstrip())

    def breach(self, rule, detail):
        self.breaches.append(Breach(rule, detail))

    def on(self, topic):
        """A topic's committed records, in the order of each partition."""
        found = (write for write in self.writes if write.topic == topic)
        return sorted(found, key=lambda write: (write.partition, write.offset))

    def growths(self):
        found = []
        for write in (w for w in self.writes if w.topic.endswith(".control")):
            decision = self.decisions.get(write.offset)
            action = decision and decision.result == "applied" and decision.command.action
            if action == "grow":
                found.append(Growth(decision.command.partition_count, write.tick))
            elif action == "provided":
                found[-1].provided = write.time
            elif action == "grown":
                found[-1].grown.append((write.tick, decision.control_version))
        return found

    def ousted(self, process, before):
        """Whether it had died, or somebody else had fenced a writer of it."""
        return self.deaths.get(process, NEVER) < before or any(
            self.process_of[fence.writer] == process
            and fence.by not in (None, process)
            and fence.tick < before
            for fence in self.fences
        )

    def dead_at(self, label):
        """When the key got its tombstone."""
        versions = self.objects.get(f"keys/{label}.erased")
        return versions[0].tick if versions else NEVER

    def is_dead(self, session, key, before=NEVER):
        return bool(self.objects) and self.dead_at(label_of(session, key)) < before

    def trace(self):
        return [
            f"#{tick:<5}{time:9.4f} {who:<9} {what() if callable(what) else what}"
            for tick, time, who, what in self.events
        ]
