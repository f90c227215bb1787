"""Waits for a state of the running system, and shows what it read."""

from collections.abc import Callable, Sequence
from typing import Protocol

from drainline.client import Client
from drainline.demo.stage import Stage
from drainline.ops.status import PartitionStatus, read_status
from drainline.ports import Log
from drainline.protocol.events import Completion
from drainline.reading.scan import open_reader, scan
from drainline.reading.sessions import SessionTurn
from drainline.wire.events import decode_completion
from drainline.wire.names import Names

Ready = Callable[[list[PartitionStatus]], bool]


class Narrator(Protocol):
    def step(self, title: str) -> None: ...
    def say(self, line: str) -> None: ...
    def table(self, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None: ...


class Observer:
    def __init__(self, stage: Stage, log: Log, client: Client, out: Narrator) -> None:
        self._stage, self._log, self._client, self._out = stage, log, client, out
        self._names = Names(client.pool)

    async def partitions(self, what: str, ready: Ready) -> list[PartitionStatus]:
        async def probe() -> list[PartitionStatus] | None:
            partitions = (await read_status(self._log, self._names)).partitions
            return partitions if ready(partitions) else None

        return await self._stage.until(what, probe)

    async def show_frontiers(self, what: str, ready: Ready) -> None:
        rows = [
            (p.partition, p.owner, p.epoch, p.frontier, p.input_end, p.open, p.gaps or "-")
            for p in await self.partitions(what, ready)
        ]
        headings = "partition", "owner", "epoch", "frontier", "input end", "open", "gaps"
        self._out.table(headings, rows)

    async def show_call(self, session: str, order: str, worker: str) -> None:
        """Wait until that worker is inside the call to the bank."""

        async def probe() -> list[SessionTurn]:
            calling = self._stage.is_calling(worker, order)
            return (await self._client.session(session)).open_turns if calling else []

        turn = (await self._stage.until(f"{worker} to call the bank", probe))[0]
        self._out.say(
            f"{turn.session} {turn.turn_id} (partition {turn.partition}, offset {turn.offset}): "
            f"{turn.status} on {turn.worker}, epoch {turn.epoch}, attempt {turn.attempt}"
        )

    async def show_log(self, worker: str, phrase: str) -> None:
        async def probe() -> str | None:
            return next((line for line in self._stage.log_of(worker) if phrase in line), None)

        line = await self._stage.until(f"{worker} to log {phrase!r}", probe)
        self._out.say(f"{worker} logs: {line[line.index(phrase) :]}")

    def show_events(self, events: Sequence[Completion]) -> None:
        for e in events:
            where = f"on {e.worker}, epoch {e.epoch}, attempt {e.attempt}"
            self._out.say(f"{e.session} {e.turn_id}: {e.outcome} {where}")

    async def completions(self, partitions: int) -> list[Completion]:
        events, topic = [], self._names.completions
        async with open_reader(self._log) as reader:
            for p, extent in (await self._log.extents(topic, range(partitions))).items():
                async for fetch in scan(reader, topic, p, extent.start, extent.end):
                    events += [decode_completion(record.value) for record in fetch.records]
        return events
