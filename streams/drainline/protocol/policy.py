"""The policy: the restrictions in force, as owners acknowledge them in the journal."""

from dataclasses import dataclass, field

WORKER, PARTITIONS, SESSION, POOL = "worker", "partitions", "session", "pool"

TRAFFIC, NEW_SESSIONS, NEW_TURNS, STEPS = "traffic:", "new-sessions", "new-turns", "steps"

HANDOFF, ABORT, WAIT = "handoff", "abort", "wait"


@dataclass
class Scope:
    """What a cordon or a drain covers."""

    kind: str
    name: str | None = None
    """The worker's name or the session's id."""
    partitions: list[int] = field(default_factory=list)
    """The partitions named, or the session's home. Empty means all."""
    processes: list[str] = field(default_factory=list)
    """The processes of a worker's drain. Empty means any process of that name."""

    def covers_partition(self, partition: int) -> bool:
        return not self.partitions or partition in self.partitions

    def covers_session(self, partition: int, session: str) -> bool:
        """Whether intake for this session is in scope. A worker's scope closes no intake."""
        if self.kind == SESSION:
            return self.name == session
        return self.kind != WORKER and self.covers_partition(partition)

    def covers_process(self, worker: str, process: str) -> bool:
        if self.kind != WORKER or self.name != worker:
            return False
        return not self.processes or process in self.processes

    def __str__(self) -> str:
        if self.kind == PARTITIONS:
            noun = "partition" if len(self.partitions) == 1 else "partitions"
            return f"{noun} {', '.join(map(str, self.partitions))}"
        return "the pool" if self.kind == POOL else f"{self.kind} {self.name!r}"


@dataclass
class Cordon:
    """One restriction. A drain is a cordon that widens and has a deadline."""

    id: str
    scope: Scope
    stages: list[str]
    """The stages reached so far. Each one stays closed."""
    reject: bool = False
    overdue: str | None = None
    """Once the deadline has passed, what becomes of open turns: handoff, abort or wait."""

    def blocks(self, traffic: str | None, new_session: bool) -> bool:
        return (
            NEW_TURNS in self.stages
            or (new_session and NEW_SESSIONS in self.stages)
            or (traffic is not None and TRAFFIC + traffic in self.stages)
        )


@dataclass
class AcceptedLoss:
    partition: int
    through: int
    """The end of the newest lost range that an operator has accepted."""


@dataclass
class Policy:
    version: int = 0
    cordons: list[Cordon] = field(default_factory=list)
    accepted: list[AcceptedLoss] = field(default_factory=list)

    def bars(self, worker: str, process: str) -> bool:
        """Whether this process may own no partition."""
        return any(cordon.scope.covers_process(worker, process) for cordon in self.cordons)
