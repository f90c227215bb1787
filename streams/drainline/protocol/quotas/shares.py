"""What workers report of a limit, and the share that each works out from the same reports."""

from collections.abc import Sequence
from dataclasses import dataclass

LAPSE_MS = 2000
"""After this long without a report, a worker's share goes to the others."""


@dataclass
class Usage:
    """schemas/report.avsc documents the fields."""

    demand: float = 0.0
    held: int = 0
    waiting: int = 0
    granted: int = 0
    paused_ms: int = 0
    concurrency: int | None = None
    since: int | None = None


@dataclass
class Report:
    process: str
    number: int
    usages: dict[str, Usage]


@dataclass
class Peer:
    process: str
    usage: Usage
    since: int
    """The offset of the report with which it began to wait, or was last served."""
    paused_until: int
    """By the reader's wall clock."""
    allotted: int
    """The places that it may be holding by now. Only its own next report gives any back."""
    share: int = 0


class Board:
    """The newest report of each live worker, the reader's own too.

    All read the same reports in the same order, so they agree on who has which places.
    """

    def __init__(self) -> None:
        self._peers: dict[str, dict[str, Peer]] = {}
        self._heard_at: dict[str, int] = {}

    def read(self, offset: int, report: Report, now: int, steady: int) -> None:
        before, peers = self._peers.get(report.process, {}), {}
        for name, usage in report.usages.items():
            since = offset if usage.since is None else usage.since
            paused_until = usage.paused_ms and now + usage.paused_ms
            peers[name] = Peer(report.process, usage, since, paused_until, usage.held)
        self._peers[report.process], self._heard_at[report.process] = peers, steady
        for name in {**before, **peers}:
            self._allot(name)

    def dated(self, report: Report) -> Report:
        """Its own, before it is sent. Readers that began at different places must agree on who
        has waited longest, or each could leave the last place to the other for ever.
        """
        for name, usage in report.usages.items():
            old = self._peers.get(report.process, {}).get(name)
            if old and old.usage.waiting and old.usage.granted == usage.granted:
                usage.since = old.since
        return report

    def lapse(self, steady: int) -> None:
        for process, at in list(self._heard_at.items()):
            if steady - at > LAPSE_MS:
                del self._heard_at[process]
                for name in self._peers.pop(process):
                    self._allot(name)

    def users(self, name: str) -> list[Peer]:
        """Whoever has waited longest is first."""
        found = (peers[name] for peers in self._peers.values() if name in peers)
        return sorted(found, key=lambda peer: peer.since)

    def _allot(self, name: str) -> None:
        users = [peer for peer in self.users(name) if peer.usage.concurrency]
        total = min((peer.usage.concurrency or 0 for peer in users), default=0)
        shares = split_whole(total, [peer.usage.held + peer.usage.waiting for peer in users])
        free = max(total - sum(peer.allotted for peer in users), 0)
        for peer, share in zip(users, shares, strict=True):
            more = min(max(share - peer.allotted, 0), free)
            peer.share, peer.allotted, free = share, peer.allotted + more, free - more


def split(total: float, demands: Sequence[float]) -> list[float]:
    """Nobody gets more than another who wants more. What nobody wants is spread evenly."""
    shares, left = [0.0] * len(demands), total
    for done, index in enumerate(sorted(range(len(demands)), key=demands.__getitem__)):
        shares[index] = min(demands[index], left / (len(demands) - done))
        left -= shares[index]
    return [share + left / len(demands) for share in shares]


def split_whole(total: int, wants: Sequence[int]) -> list[int]:
    """The same in whole numbers. What does not divide goes to the first who want it."""
    shares = [int(share + 1e-9) for share in split(total, wants)]
    left = total - sum(shares)
    for index, want in enumerate(wants):
        if left and shares[index] < want:
            shares[index] += 1
            left -= 1
    return shares
