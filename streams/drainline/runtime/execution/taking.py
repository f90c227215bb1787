"""The step of `take_queued`. It has the inputs, so that a replay needs nothing else."""

from typing import Any

from drainline.authoring.steps import QueuedTurn
from drainline.protocol import jsonvalue
from drainline.runtime.context import Context
from drainline.runtime.execution.recorder import Recorder


async def choose(context: Context, recorder: Recorder) -> list[list[Any]]:
    """It never suspends, so the take is on record before any of them can end otherwise."""
    chosen, left = [], recorder.largest_result() - 2
    for turn, text, metadata in recorder.attempt.takeable(context.clock.now()):
        each = [turn.offset, turn.turn_id, text, metadata]
        if (left := left - len(jsonvalue.dumps(each).encode()) - 1) < 0:
            break
        try:
            context.pool.parse_input(text, recorder.handler)
        except Exception:  # It is rejected when its time comes.
            break
        chosen.append(each)
    return chosen


def opened(context: Context, recorder: Recorder, chosen: list[list[Any]]) -> list[QueuedTurn]:
    return [
        QueuedTurn(id, context.pool.parse_input(text, recorder.handler), jsonvalue.read(metadata))
        for _, id, text, metadata in chosen
    ]
