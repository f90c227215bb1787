"""How a sabotage is declared."""

from collections.abc import Callable
from typing import NamedTuple


class Sabotage(NamedTuple):
    apply: Callable
    rule: str
    """What the checker must report."""
    seed: int
    """One that catches it."""


SABOTAGES = {}


def caught_as(rule, seed):
    def register(apply):
        SABOTAGES[apply.__name__] = Sabotage(apply, rule, seed)

    return register


def wrap(patch, owner, name, wrapper):
    """Replace a function with `wrapper`, whose first argument is the real one."""
    real = getattr(owner, name)
    patch.setattr(owner, name, lambda *args, **options: wrapper(real, *args, **options))
