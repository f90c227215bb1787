"""The journal's entries. schemas/journal.avsc defines and documents their fields."""

from dataclasses import dataclass, field

from drainline.protocol.policy import Policy


@dataclass
class Claim:
    epoch: int
    worker: str
    process: str
    version: str
    fenced: str | None
    policy: Policy


@dataclass
class Release:
    keeps: list[str]


@dataclass
class Return:
    session: str


@dataclass
class Beat:
    pass


@dataclass
class Fenced:
    writer: str


@dataclass
class Inherit:
    predecessors: list[str]
    sessions: list[str]


@dataclass
class Acknowledge:
    policy: Policy
    position: int


@dataclass
class Intake:
    start: int
    end: int


@dataclass
class Lost:
    start: int
    end: int


@dataclass
class Admit:
    offset: int
    session: str
    turn_id: str
    at: int
    input: str
    metadata: str = "{}"
    held: bool = False
    traffic: str | None = None
    expires_at: int | None = None
    origin: str | None = None
    retry_of: int | None = None
    root: int | None = None


@dataclass
class Unhold:
    offset: int


@dataclass
class Dismiss:
    offset: int
    outcome: str
    reason: str | None = None


@dataclass
class Signal:
    offset: int
    source: int
    name: str
    value: str
    wait_id: str | None
    at: int


@dataclass
class Cancel:
    offset: int


@dataclass
class Start:
    offset: int
    attempt: int
    at: int


@dataclass
class Step:
    offset: int
    id: str
    result: str = "null"
    error: str | None = None
    annotations: str = "{}"


@dataclass
class Intent:
    offset: int
    id: str
    name: str
    key: str
    arguments: str
    at: int


@dataclass
class Doubt:
    offset: int
    id: str
    error: str


@dataclass
class Result:
    offset: int
    id: str
    happened: bool
    result: str = "null"
    error: str | None = None
    annotations: str = "{}"
    settled_by: str | None = None


@dataclass
class Wait:
    offset: int
    id: str
    name: str | None
    request: str
    until: int | None


@dataclass
class Answer:
    offset: int
    id: str
    source: int | None = None
    value: str | None = None


Mark = Step | Intent | Doubt | Result | Wait | Answer
"""What a turn records on its way, for replay."""


@dataclass
class Park:
    offset: int
    at: int
    waits: list[str]
    until: int | None
    signals_seen: int
    annotations: str = "{}"


@dataclass
class Unresolved:
    offset: int
    effects: list[str]
    annotations: str = "{}"
    drain: str | None = None


@dataclass
class Interrupt:
    offset: int
    drain: str | None


@dataclass
class Change:
    """What a turn did to its session's state and history. Values are JSON text."""

    put: dict[str, bytes] = field(default_factory=dict)
    removed: list[str] = field(default_factory=list)
    shift: int = 0
    growth: int = 0
    indexes: list[int] = field(default_factory=list)
    items: list[bytes] = field(default_factory=list)

    def size(self) -> int:
        """An upper bound on the encoded size."""
        keys = sum(len(key.encode()) + 8 for key in (*self.put, *self.removed))
        values = sum(map(len, self.put.values())) + sum(map(len, self.items))
        return keys + values + 12 * len(self.items)


@dataclass
class Finish:
    offset: int
    outcome: str
    at: int
    remember_until: int
    event: bytes = b""
    change: Change = field(default_factory=Change)
    drain: str | None = None


Entry = (
    Claim
    | Release
    | Return
    | Beat
    | Fenced
    | Inherit
    | Acknowledge
    | Intake
    | Lost
    | Admit
    | Unhold
    | Dismiss
    | Signal
    | Cancel
    | Start
    | Mark
    | Park
    | Unresolved
    | Interrupt
    | Finish
)


@dataclass
class Batch:
    """One journal record: entries from one writer for one partition."""

    writer: str
    sequence: int
    at: int
    entries: list[Entry]
