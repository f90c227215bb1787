"""From level 2, the fold forgets old deploys, so that it does not grow with their number.

None of this changes the policy. A process that did not say its own goodbye may only be frozen, so
it is never forgotten, and some drain that covered it always stays.
"""

from drainline.protocol import levels
from drainline.protocol.control.restrictions import Restriction
from drainline.protocol.control.state import ControlState
from drainline.protocol.policy import VERSION, WORKER, Scope

REMEMBERED = 200
"""Processes that have left in good order."""


def forget_the_oldest(state: ControlState) -> None:
    index, restrictions = state.process_index, state.restriction_index
    while state.level > levels.FIRST and len(index.departed) > REMEMBERED:
        old = state.processes[index.departed.popitem(last=False)[0]]
        if index.newest[old.worker] == old.process and restrictions.like(Scope(WORKER, old.worker)):
            continue  # Or its cordon could not be lifted by name.
        del state.processes[old.process]
        index.forget(old.worker, old.process)
        for drain in _drains_of(state, old.process):
            if drain.evidence is not None and _is_needless(state, drain):
                state.lift(drain.id)
        _forget_version(state, old.version)


def _drains_of(state: ControlState, process: str) -> list[Restriction]:
    return state.restriction_index.like(Scope(WORKER, processes=[process]))


def _is_needless(state: ControlState, drain: Restriction) -> bool:
    known = (process for process in drain.scope.processes if process in state.processes)
    return all(state.is_gone(p) and _drains_of(state, p)[-1] is not drain for p in known)


def _forget_version(state: ControlState, version: str) -> None:
    """Only one that was drained, since sessions may be pinned to any other."""
    drains, rollout = state.restriction_index.like(Scope(VERSION, version)), state.rollout
    if not drains or any(drain.evidence is None for drain in drains) or len(state.versions) <= 2:
        return
    if rollout and version in (rollout.current, rollout.ramp, rollout.previous):
        return
    if all(process.version != version for process in state.processes.values()):
        del state.versions[version]
        state.session_ttls.pop(version, None)
        for drain in drains:
            state.lift(drain.id)
