"""A writer's role in one partition. `partition.py` moves it along this table, and no other way."""

from enum import Enum


class Role(Enum):
    CATCHING_UP = "catching up"
    INHERITING = "inheriting"
    FOLLOWING = "following"
    FENCING = "fencing"
    CLAIMING = "claiming"
    SERVING = "serving"
    YIELDING = "yielding"
    RELEASING = "releasing"
    KEEPING = "keeping"
    BORROWING = "borrowing"
    GONE = "gone"


TRANSITIONS: dict[tuple[Role, Role], str] = {
    (Role.CATCHING_UP, Role.FOLLOWING): "the journal is read",
    (Role.INHERITING, Role.FOLLOWING): "its Inherit is read back",
    (Role.FOLLOWING, Role.FENCING): "the group gives it the partition",
    (Role.FOLLOWING, Role.KEEPING): "it holds sessions",
    (Role.FOLLOWING, Role.BORROWING): "its Offer stands",
    (Role.FOLLOWING, Role.GONE): "nothing is left",
    (Role.FENCING, Role.CLAIMING): "the owner is fenced or has released",
    (Role.FENCING, Role.FOLLOWING): "the group or the owner has changed",
    (Role.CLAIMING, Role.SERVING): "its Claim was the first",
    (Role.CLAIMING, Role.FOLLOWING): "its Claim is void",
    (Role.SERVING, Role.RELEASING): "the group or a cordon takes the partition",
    (Role.SERVING, Role.YIELDING): "the same, and it would take long to load",
    (Role.YIELDING, Role.RELEASING): "a successor relieves it, or time is up",
    (Role.RELEASING, Role.FOLLOWING): "its Release is committed",
    (Role.KEEPING, Role.FENCING): "the group gives it the partition",
    (Role.KEEPING, Role.BORROWING): "its Offer stands",
    (Role.KEEPING, Role.FOLLOWING): "the last session is returned",
    (Role.BORROWING, Role.FENCING): "the group gives it the partition",
    (Role.BORROWING, Role.KEEPING): "it withdraws, and holds sessions",
    (Role.BORROWING, Role.FOLLOWING): "it withdraws",
}

MAY_OWN = (Role.INHERITING, Role.FENCING, Role.CLAIMING, Role.SERVING, Role.RELEASING)
"""A rebalance waits for these to end, and for a `Yield` to commit, so that nobody is fenced."""
