"""Rollouts as the control topic orders them, and the version that a policy gives a session."""

from hashlib import sha256

from drainline.verify.commands import need
from drainline.verify.records import Plain


class Rollout:
    """Each change returns whether it was one."""

    def __init__(self) -> None:
        self.declared: dict[str, list[str]] = {}
        """What each version replays, in the order of their first hellos."""
        self.current: str | None = None
        self.ramped: str | None = None
        self._share = 0
        self._before: str | None = None

    @property
    def fallback(self) -> str | None:
        return self.current if self.ramped else self._before

    def hello(self, version: str, replays: list[str]) -> None:
        self.declared[version] = sorted(set(replays))
        self.current = self.current or version

    def ramp(self, version: str, percent: float) -> bool:
        need(0.01 <= percent <= 100 and version != self.current)
        return self._set(self.current, version, round(percent * 10_000 / 100), None)

    def promote(self, version: str) -> bool:
        return self._set(
            version, None, 0, self._before if version == self.current else self.current
        )

    def roll_back(self) -> bool:
        need(self.fallback)
        return self._set(self.fallback, None, 0, None)

    def forget(self, version: str) -> bool:
        needed = version in (self.current, self.ramped, self._before) or len(self.declared) <= 2
        if not needed:
            del self.declared[version]
        return not needed

    def routing(self) -> Plain | None:
        if len(self.declared) < 2:
            return None
        replays = {
            v: named for v, named in self.declared.items() if v in (self.current, self.ramped)
        }
        return {
            "current": self.current,
            "ramp": self.ramped,
            "share": self._share,
            "replays": replays,
        }

    def _set(self, current: str | None, ramped: str | None, share: int, before: str | None) -> bool:
        was = self.current, self.ramped, self._share, self._before
        self.current, self.ramped, self._share, self._before = current, ramped, share, before
        return was != (current, ramped, share, before)


def routed(routing: Plain, session: str) -> str:
    ramped = int(sha256(session.encode()).hexdigest()[:16], 16) % 10_000 < routing["share"]
    return str(routing["ramp" if ramped else "current"])
