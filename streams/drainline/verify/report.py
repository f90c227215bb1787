"""What a verification found, and how much of the log it saw."""

from dataclasses import dataclass, field

ONE_WRITER, ONE_OUTCOME, NO_FALSE_DRAINED = "one-writer", "one-outcome", "no-false-drained"

MOST_LISTED = 1000


@dataclass(frozen=True)
class Violation:
    guarantee: str
    check: str
    """A short, stable name for the rule that was broken."""
    topic: str
    partition: int
    offset: int
    found: str


@dataclass(frozen=True)
class Coverage:
    """The committed records from `start` up to `end` were checked."""

    topic: str
    partition: int
    start: int
    end: int
    records: int


@dataclass
class Report:
    pool: str
    drain: str | None = None
    """The one drain that was checked, if one was named."""
    ok: bool = True
    violations: list[Violation] = field(default_factory=list)
    unlisted: int = 0
    """Violations beyond those listed."""
    drains: list[str] = field(default_factory=list)
    """The drains whose claim was checked."""
    covered: list[Coverage] = field(default_factory=list)
    unchecked: list[str] = field(default_factory=list)

    def add(self, violation: Violation) -> None:
        self.ok = False
        if len(self.violations) < MOST_LISTED:
            self.violations.append(violation)
        else:
            self.unlisted += 1

    def skip(self, what: str) -> None:
        if what not in self.unchecked:
            self.unchecked.append(what)


@dataclass(frozen=True)
class Place:
    """A record at which to report."""

    report: Report
    topic: str
    partition: int
    offset: int

    def flag(self, guarantee: str, check: str, found: str) -> None:
        self.report.add(Violation(guarantee, check, self.topic, self.partition, self.offset, found))
