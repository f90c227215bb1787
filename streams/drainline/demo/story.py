"""The demo's steps. Every fact that they print is read back from Kafka or from a process."""

import asyncio
import itertools
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Protocol

from drainline.client import Client, TurnHandle
from drainline.demo import tally
from drainline.demo.stage import Stage
from drainline.errors import DrainlineError
from drainline.ops.status import PartitionStatus, read_status
from drainline.ports import Log
from drainline.protocol.events import Completion
from drainline.protocol.frontier import TurnSummary
from drainline.protocol.homes import home
from drainline.protocol.state import RUNNING
from drainline.reading.scan import open_reader, scan
from drainline.runtime.worker import REFUSED
from drainline.wire.events import decode_completion
from drainline.wire.names import Names

PARTITIONS = 4
_LEASE = "3s"
_ZOMBIE, _SUCCESSOR = "w1", "w2"


class Narrator(Protocol):
    def step(self, title: str) -> None: ...
    def say(self, line: str) -> None: ...
    def table(self, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None: ...


class Story:
    def __init__(self, stage: Stage, log: Log, client: Client, out: Narrator) -> None:
        self._stage, self._log, self._client, self._out = stage, log, client, out
        self._names = Names(client.pool)
        self._sent: dict[str, list[str]] = defaultdict(list)
        self._crowd = [_session_on(p, "user") for p in range(PARTITIONS)]

    async def tell(self) -> None:
        owners = await self._start()
        await self._converse()
        session = _session_on(owners.index(_ZOMBIE), "customer")
        slow = await self._freeze(session)
        await self._take_over(session)
        await self._thaw(slow)
        await self._check()

    async def _start(self) -> list[str | None]:
        self._out.step("Start a ledger and two workers")
        self._out.say(f"ledger: pid {self._stage.start_ledger()}")
        for name in (_ZOMBIE, _SUCCESSOR):
            self._out.say(f"worker {name}: pid {self._stage.start_worker(name, _LEASE)}")
        return [partition.owner for partition in await self._shared()]

    async def _converse(self) -> None:
        self._out.step("Send conversations")
        for text in ("hello", "where is my order?"):
            self._show(await self._round(text))
        await self._frontiers("the frontiers to reach the end", _all_done)

    async def _freeze(self, session: str) -> TurnHandle:
        self._out.step("Freeze a worker in the middle of a turn")
        slow = await self._send(session, "refund order 7", tool="order-lookup")
        self._show_running(await self._running(session, _ZOMBIE))
        self._stage.freeze(_ZOMBIE)
        self._out.say(f"Sent SIGSTOP to {_ZOMBIE}.")
        return slow

    async def _take_over(self, session: str) -> None:
        self._out.step("Let the other worker fence it and take over")
        self._show_running(await self._running(session, _SUCCESSOR))
        self._show(await self._round("still there?"))
        self._out.say("Later turns have finished, but the frontier waits at the open one:")
        await self._frontiers(
            "the ledger to show the gap",
            lambda partitions: (
                sum(p.open or 0 for p in partitions) == 1 and all(p.unread == 0 for p in partitions)
            ),
        )

    async def _thaw(self, slow: TurnHandle) -> None:
        self._out.step("Finish the turn, then thaw the zombie, which still thinks that it runs it")
        self._stage.answer("order-lookup")
        self._show([await self._stage.until("the adopted turn", slow.result)])
        seen = len(self._stage.log_of(_ZOMBIE))
        self._stage.thaw(_ZOMBIE)

        async def refusal() -> str | None:
            return next((x for x in self._stage.log_of(_ZOMBIE)[seen:] if REFUSED in x), None)

        line = await self._stage.until("the broker to refuse the zombie", refusal)
        self._out.say(f"{_ZOMBIE} logs: {line[line.index(REFUSED) :]}")
        await self._shared()
        self._out.say("It has rejoined under a new writer, and the frontier has passed the gap:")
        await self._round("thanks")
        await self._frontiers("the frontiers to reach the end", _all_done)

    async def _check(self) -> None:
        self._out.step("Read every completion back from Kafka")
        events, topic = [], self._names.completions
        async with open_reader(self._log) as reader:
            for p, extent in (await self._log.extents(topic, range(PARTITIONS))).items():
                async for fetch in scan(reader, topic, p, extent.start, extent.end):
                    events += [decode_completion(record.value) for record in fetch.records]
        if faults := tally.faults(self._sent, events):
            raise DrainlineError(f"A turn was lost or doubled: {'; '.join(faults)}.")
        sent, final = sum(map(len, self._sent.values())), sum(e.is_final for e in events)
        self._out.say(f"{sent} turns sent, {final} completed: none lost, doubled or reordered.")

    async def _send(self, session: str, text: str, **more: str) -> TurnHandle:
        turn_id = f"t{len(self._sent[session]) + 1}"
        self._sent[session].append(turn_id)
        return await self._client.submit(session, {"text": text, **more}, turn_id=turn_id)

    async def _round(self, text: str) -> list[Completion]:
        handles = [await self._send(session, text) for session in self._crowd]
        return await self._stage.until(
            "replies", lambda: asyncio.gather(*(handle.result() for handle in handles))
        )

    async def _running(self, session: str, worker: str) -> TurnSummary:
        async def probe() -> TurnSummary | None:
            turns = (await self._client.session(session)).open_turns
            return next((t for t in turns if (t.status, t.worker) == (RUNNING, worker)), None)

        return await self._stage.until(f"{worker} to run the turn", probe)

    async def _shared(self) -> list[PartitionStatus]:
        def even(partitions: list[PartitionStatus]) -> bool:
            owners = [partition.owner for partition in partitions]
            return owners.count(_ZOMBIE) == owners.count(_SUCCESSOR) == PARTITIONS // 2

        return await self._partitions("the workers to share the partitions", even)

    async def _partitions(
        self, what: str, ready: Callable[[list[PartitionStatus]], bool]
    ) -> list[PartitionStatus]:
        async def probe() -> list[PartitionStatus] | None:
            partitions = (await read_status(self._log, self._names)).partitions
            return partitions if ready(partitions) else None

        return await self._stage.until(what, probe)

    async def _frontiers(self, what: str, ready: Callable[[list[PartitionStatus]], bool]) -> None:
        rows = [
            (p.partition, p.owner, p.epoch, p.frontier, p.input_end, p.open, p.gaps or "-")
            for p in await self._partitions(what, ready)
        ]
        self._out.table(
            ("partition", "owner", "epoch", "frontier", "input end", "open", "gaps"), rows
        )

    def _show(self, events: Sequence[Completion]) -> None:
        for e in events:
            where = f"on {e.worker}, epoch {e.epoch}, attempt {e.attempt}"
            self._out.say(f"{e.session} {e.turn_id}: {e.outcome} {where}")

    def _show_running(self, turn: TurnSummary) -> None:
        self._out.say(
            f"{turn.session} {turn.turn_id} (partition {turn.partition}, offset {turn.offset}): "
            f"{turn.status} on {turn.worker}, epoch {turn.epoch}, attempt {turn.attempt}"
        )


def _all_done(partitions: list[PartitionStatus]) -> bool:
    return all(p.frontier == p.input_end for p in partitions)


def _session_on(partition: int, stem: str) -> str:
    names = (f"{stem}-{n}" for n in itertools.count(1))
    return next(name for name in names if home(name, PARTITIONS) == partition)
