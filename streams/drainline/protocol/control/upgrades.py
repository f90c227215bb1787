"""Raising a pool's format level, once no process that would stop at it is left."""

import re

from drainline.errors import InvalidInput
from drainline.protocol import levels
from drainline.protocol.control import forgetting
from drainline.protocol.control.cordons import Effect, Record
from drainline.protocol.control.state import OLDER_PROCESS, ControlState, Process, Refused

ANNOUNCEMENT = f"reads-format-{levels.NEWEST}"
"""A hello's reason, and the end of a ledger's client id. Release 1 would refuse a new field."""

_ANNOUNCED = re.compile(r"reads-format-([1-9][0-9]{0,8})\Z")


def announced(text: str | None) -> int:
    """The newest format that a process reads."""
    found = _ANNOUNCED.search(text or "")
    return int(found[1]) if found else levels.FIRST


def check_level(level: int) -> int:
    if not levels.FIRST <= level <= levels.NEWEST:
        raise InvalidInput(f"There is no format {level}. The newest is {levels.NEWEST}.")
    return level


def older_workers(state: ControlState, level: int) -> list[Process]:
    """One that is fenced counts until its goodbye, which follows the broker's fence."""
    return [process for process in state.present() if process.reads < level]


def upgrade(state: ControlState, record: Record) -> Effect:
    """The fold decides, because a hello can overtake the command without changing the version."""
    level = check_level(record.command.level or 0)
    if state.settings and level <= state.level:
        return Effect(f"The pool has format {state.level} already.", changed=False)
    if older := older_workers(state, level):
        names = ", ".join(dict.fromkeys(process.worker for process in older[:20]))
        raise Refused(OLDER_PROCESS, f"These workers do not read format {level}: {names}.")
    state.level, state.upgraded_at = level, record.at
    forgetting.forget_the_oldest(state)
    return Effect(f"The pool has format {level}.")
