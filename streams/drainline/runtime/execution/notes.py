"""A trace's entries, for a framework that resumes from its own checkpoints."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import count
from typing import Any

from drainline.protocol import jsonvalue
from drainline.protocol.entries import Step
from drainline.runtime.execution import calling
from drainline.runtime.execution.activity import Activity
from drainline.runtime.execution.recorder import Recorder
from drainline.runtime.execution.streamer import Streamer
from drainline.wire.chunks import Item


@dataclass
class Notes:
    recorder: Recorder
    activity: Activity
    streamer: Streamer
    occurrences: dict[str, int]
    loop: asyncio.AbstractEventLoop
    gate: Callable[[], Awaitable[None]]
    skip_replay: Callable[[], None]

    async def boundary(self) -> None:
        await self.gate()

    def resume(self, scope: str) -> list[Any]:
        self.skip_replay()
        marks = (mark for id, mark in self.recorder.trace.done.items() if id.startswith(scope))
        return [jsonvalue.read(mark.result) for mark in marks if isinstance(mark, Step)]

    async def write(self, path: str, value: Any) -> None:
        recorder = self.recorder
        text = recorder.check_size(jsonvalue.dumps(value), "One checkpoint's change")
        with self.activity.running():
            await self.streamer.flush()
        if self.activity.over:
            raise asyncio.CancelledError
        recorder.check_room()
        ids = (f"{path}#{number}" for number in count(1))
        id = next(id for id in ids if id not in recorder.trace.done)
        recorder.write(Step(recorder.turn.offset, id, text))

    def stream(self, path: str, chunk: Any, reset: bool = False) -> None:
        item = Item(f"{path}#1", reset, self.streamer.encode(chunk))
        calling.call_on(self.loop, self._add, item)

    def rewind(self, scope: str) -> None:
        for path in [path for path in self.occurrences if path.startswith(scope)]:
            del self.occurrences[path]

    def _add(self, item: Item) -> None:
        if not self.activity.over:
            self.streamer.add(item)
