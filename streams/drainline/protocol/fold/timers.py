"""A session's timers. Only the owner writes them, whoever holds the session."""

from drainline.protocol.contents import Contents
from drainline.protocol.entries import Arm, Disarm, Fire, Revoke
from drainline.protocol.state import PartitionState


def arm(state: PartitionState, writer: str, entry: Arm, contents: Contents | None) -> bool:
    if writer != state.owner:
        return False
    state.timers += not entry.replaces
    if contents is not None:
        contents.timers.put(entry.session, entry.timer)
    return True


def fire(state: PartitionState, writer: str, entry: Fire, contents: Contents | None) -> bool:
    if writer != state.owner:
        return False
    recurs = entry.then is not None
    if contents is not None and (timer := contents.timers.get(entry.session, entry.name, recurs)):
        timer.sent, timer.due = entry.turn_id or timer.sent, entry.then or timer.due
        contents.timers.put(entry.session, timer)
    return True


def revoke(state: PartitionState, writer: str, entry: Revoke, contents: Contents | None) -> bool:
    """It is due at once, so that its turn gets an outcome."""
    if writer != state.owner:
        return False
    if contents is not None and (timer := contents.timers.get(entry.session, entry.name)):
        timer.cancelled, timer.due = True, 0
        contents.timers.put(entry.session, timer)
    return True


def disarm(state: PartitionState, writer: str, entry: Disarm, contents: Contents | None) -> bool:
    if writer != state.owner:
        return False
    state.timers -= 1
    if contents is not None:
        contents.timers.remove(entry.session, entry.name, entry.recurs)
    return True
