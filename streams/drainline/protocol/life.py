"""The life of a turn. The fold voids any entry that this table has no place for."""

from enum import StrEnum

from drainline.protocol import entries as e


class Status(StrEnum):
    DEFERRED = "backlog"
    HELD = "held"
    QUEUED = "queued"
    RUNNING = "running"
    PARKED = "waiting"
    UNRESOLVED = "needs_reconciliation"
    ENDING = "ending"
    ENDED = "ended"


_S = Status
_GOES_ON: dict[str, Status] = {_S.RUNNING: _S.RUNNING}

TRANSITIONS: dict[type, dict[str, Status]] = {
    e.Admit: {_S.DEFERRED: _S.QUEUED},
    e.Unhold: {_S.HELD: _S.QUEUED},
    e.Start: {_S.QUEUED: _S.RUNNING, _S.PARKED: _S.RUNNING, **_GOES_ON},
    **dict.fromkeys((e.Step, e.Intent, e.Doubt, e.Wait, e.Answer, e.Cut), _GOES_ON),
    # Queued by the last that was unknown.
    e.Result: {_S.UNRESOLVED: _S.QUEUED, _S.ENDING: _S.ENDING, **_GOES_ON},
    e.Park: {_S.RUNNING: _S.PARKED},
    e.Unresolved: dict.fromkeys((_S.QUEUED, _S.RUNNING, _S.UNRESOLVED), _S.UNRESOLVED),
    e.Interrupt: {_S.RUNNING: _S.QUEUED},  # So does any change of the session's holder.
    e.Move: {status: status for status in (_S.QUEUED, _S.PARKED, _S.UNRESOLVED)},
    e.Unwind: dict.fromkeys((_S.QUEUED, _S.RUNNING, _S.PARKED), _S.ENDING),
    e.Finish: dict.fromkeys(
        (_S.DEFERRED, _S.HELD, _S.QUEUED, _S.RUNNING, _S.PARKED, _S.ENDING), _S.ENDED
    ),
}
"""For each entry, from which status to which."""


def after(status: str, kind: type) -> str:
    """As plain text, which is what is stored."""
    return TRANSITIONS[kind][status].value
