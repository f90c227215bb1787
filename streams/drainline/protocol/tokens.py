"""Fencing tokens: a partition's generation above a journal offset."""

_OFFSET_BITS = 48
LAST_GENERATION = (1 << 63 - _OFFSET_BITS) - 1


def token(generation: int, offset: int) -> int:
    return generation << _OFFSET_BITS | offset


def generation_above(token: int) -> int:
    """The first generation whose every token is higher than this one."""
    return (token >> _OFFSET_BITS) + 1
