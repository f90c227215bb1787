"""When a drain moves on. Whoever has the frontiers may send these commands: repeats are no-ops."""

from collections.abc import Mapping

from drainline.protocol import evidence
from drainline.protocol.control.commands import Command
from drainline.protocol.control.state import ControlState
from drainline.protocol.frontier import Frontier


def unfinished(state: ControlState) -> bool:
    """Whether any drain still needs pacing."""
    return any(r.deadline and r.evidence is None for r in state.restrictions.values())


def due(
    state: ControlState,
    frontiers: Mapping[int, Frontier],
    input_starts: Mapping[int, int],
    now: int,
) -> list[Command]:
    commands = []
    count = state.settings.partitions
    for drain in state.restrictions.values():
        if drain.deadline is None or drain.evidence is not None:
            continue
        if not evidence.blockers(drain, count, frontiers, input_starts):
            offsets = [frontiers[p].journal_offset for p in evidence.in_scope(drain, count)]
            commands.append(Command("drained", drain=drain.id, evidence=offsets))
        elif now >= drain.deadline.at and not drain.deadline.passed:
            commands.append(Command("deadline", drain=drain.id))
        elif (
            drain.reached < len(drain.plan)
            and now >= drain.stage_at + drain.plan[drain.reached - 1].hold_ms
            and evidence.acknowledged(drain, count, frontiers)
        ):
            commands.append(Command("widen", drain=drain.id, stage=drain.stage))
    return commands
