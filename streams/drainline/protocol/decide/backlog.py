"""Which turns wait in the backlog for more than a slot, and how far input is read ahead."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from drainline.protocol import limits
from drainline.protocol.contents import Contents
from drainline.protocol.decide.admission import Refusal, room
from drainline.protocol.state import PartitionState

_OVERSHOOT = 1.5
"""How far past the limit there is room for tenants that have little of the backlog."""


def is_full(state: PartitionState, contents: Contents) -> bool:
    """Then input pauses, unless only input can make the backlog shrink."""
    return bool(state.backlog) and _fullness(state, contents) >= 1


def refusal(state: PartitionState, contents: Contents, own: int) -> Refusal | None:
    """For a turn that would join a full backlog that cannot shrink. Its tenant has `own` there."""
    if 10 * own < len(state.backlog) and _fullness(state, contents) < _OVERSHOOT:
        return None
    return Refusal(
        f"Partition {state.partition} has as large a backlog as it can take, and none of it can "
        "run. Answer or cancel the turns that it waits behind, or lift its cordon, and send this "
        "turn again."
    )


def _fullness(state: PartitionState, contents: Contents) -> float:
    by_count = len(state.backlog) / limits.MAX_BACKLOG
    return max(by_count, contents.backlog.size / limits.MAX_BACKLOG_BYTES)


def has_reserve(state: PartitionState, depth: int) -> bool:
    """The deepest open turn of a tree can always get its child in, so a full partition empties."""
    return bool(depth) and state.depths[depth] < limits.ROOM_FOR_CHILDREN


def is_roomy(state: PartitionState) -> bool:
    """Whether a turn may be admitted or held that cannot run yet. Those get half of the room."""
    return 2 * room(state) > limits.MAX_WAITING_IN_PARTITION


@dataclass
class Shares:
    """A tenant may take less of something than is left, so that some is always left for others."""

    left: int
    taken: Counter[str]

    @staticmethod
    def of(left: int, tenants: Iterable[str]) -> "Shares":
        return Shares(left, Counter(tenants))

    def allows(self, tenant: str) -> bool:
        return self.taken[tenant] < self.left

    def take(self, tenant: str) -> None:
        self.taken[tenant] += 1
        self.left -= 1
