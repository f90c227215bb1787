"""Choose the bounds, then check a pool one partition at a time."""

from collections import defaultdict
from contextlib import AsyncExitStack, suppress

from drainline.errors import ClusterError, InvalidInput, UnknownPool, UnreadableLog
from drainline.ports import Extent, Log, Reader
from drainline.reading.scan import open_reader
from drainline.verify import evidence
from drainline.verify.calls import Calls
from drainline.verify.children import Pairs
from drainline.verify.control import ControlLog, DrainedReport
from drainline.verify.cursor import Cursor
from drainline.verify.evidence import Statement
from drainline.verify.inputs import Inputs
from drainline.verify.partition import JournalCheck, Overtaken, PartitionCheck
from drainline.verify.replay import Replay
from drainline.verify.report import NO_FALSE_DRAINED, Place, Report
from drainline.verify.snapshots import check_snapshot
from drainline.wire.names import Names

_TRIES = 3


async def verify(log: Log, pool: str, *, drain: str | None = None) -> Report:
    """Check all that was committed before this call, or the claim of one drain. Writes nothing."""
    for _ in range(_TRIES):
        async with open_reader(log) as reader, AsyncExitStack() as cleanup:
            run = _Run(log, reader, Names(pool), cleanup)
            await run.survey()
            with suppress(Overtaken):
                await (run.check_pool() if drain is None else run.check_drain(drain))
                return run.finish()
    raise ClusterError(
        "The journal is trimmed faster than it can be verified. Raise the audit window: "
        f"`drainline config {pool} --audit-window 7d`."
    )


class _Run:
    def __init__(self, log: Log, reader: Reader, names: Names, cleanup: AsyncExitStack) -> None:
        self._log, self._reader, self._names, self._cleanup = log, reader, names, cleanup
        self._report, self._control = Report(names.pool), ControlLog()
        self._calls = Calls(self._control)
        self._before: dict[str, dict[int, Extent]] = {}
        self._after: dict[str, dict[int, Extent]] = {}
        self._cursors: list[Cursor] = []
        self._reports: list[DrainedReport] = []
        self._statements: dict[int, list[Statement]] = defaultdict(list)

    async def survey(self) -> None:
        """Take every bound before the long reading starts, so that load cannot outrun it."""
        log, names, report = self._log, self._names, self._report
        if await log.topic(names.control) is None:
            raise UnknownPool(names.pool)
        # 1. What is committed now is due to be checked.
        extent = (await log.extents(names.control, [0]))[0]
        control = self._track(Cursor(report, self._reader, names.control, 0, extent.end, extent))
        await self._read_control(control, extent)
        if not self._control.partitions:
            raise UnknownPool(names.pool)
        self._reports = list(self._control.reports)
        partitions = range(self._control.partitions)
        for topic in (names.frontiers, names.completions, names.journal, names.turns):
            await self._check_layout(topic)
            self._before[topic] = await log.extents(topic, partitions)
        # 2. All that it was committed with has been written by now, if not yet marked committed.
        #    The journal goes first, since it refers to turns and to control versions.
        for topic in (names.journal, names.completions, names.turns):
            self._after[topic] = await log.extents(topic, partitions)
        self._after[names.frontiers] = self._before[names.frontiers]
        await self._read_control(control, (await log.extents(names.control, [0]))[0])

    async def check_pool(self) -> None:
        names, control = self._names, self._control
        for claim in self._reports:
            self._state(claim)
        inputs, journals, pairs = [], [], Pairs(control.partitions)
        for partition in range(control.partitions):
            statements = await evidence.read_frontiers(self._cursor(names.frontiers, partition))
            statements += self._statements[partition]
            turns = self._cursor(names.turns, partition)
            inputs.append(Inputs(turns, control.partitions, self._log.registry))
            journals.append(journal := self._cursor(names.journal, partition))
            completions = self._cursor(names.completions, partition)
            replay = Replay(partition, control, self._calls, pairs)
            await PartitionCheck(journal, replay, statements, inputs[-1], completions).run()
            await completions.close()
            if await inputs[-1].read_on():
                self._report.skip(
                    f"Partition {partition} of {names.turns} from offset {replay.position} on: "
                    "no owner has read it yet."
                )
        pairs.conclude(journals)
        for source in inputs:
            for forward in source.forwards:
                await inputs[forward.home].check_copies(forward)

    async def check_drain(self, name: str) -> None:
        names, control = self._names, self._control
        drain = control.drains.get(name.strip().lower())
        if drain is None:
            known = f"Its drains are {', '.join(control.drains)}." if control.drains else ""
            raise InvalidInput(
                f"Pool {names.pool} has no drain {name!r:.60}. {known or 'It has had none.'}"
            )
        self._report.drain = drain.id
        partitions = evidence.partitions_of(drain, control)
        recorded = [
            claim
            for claim in self._reports
            if claim.drain == drain.id
            and evidence.flaw_in(claim, control) is None
            and (drain.lifted is None or claim.version < drain.lifted)
        ]
        if recorded:
            self._state(recorded[0])
        else:
            self._report.drains.append(drain.id)
            if drain.lifted is not None:
                found = f"{drain.id} was lifted before anyone reported it drained."
                at = Place(self._report, names.control, 0, drain.offset)
                at.flag(NO_FALSE_DRAINED, "not-drained", found)
            for partition in partitions:
                end = self._before[names.journal][partition].stable
                at = Place(self._report, names.journal, partition, end)
                input_start = self._before[names.turns][partition].start
                self._statements[partition].append(evidence.drained(drain, end, at, input_start))
        pairs = Pairs(control.partitions)
        for partition in partitions:
            journal = self._cursor(names.journal, partition)
            replay = Replay(partition, control, self._calls, pairs)
            await JournalCheck(journal, replay, self._statements[partition]).run()
        if self._report.ok and recorded and drain.id not in self._report.drains:
            raise InvalidInput(
                f"The evidence for {drain.id} is older than the audit window, and is trimmed. To "
                f"keep evidence longer: `drainline config {names.pool} --audit-window 30d`."
            )
        self._report.skip("Turns, completions, frontiers and other drains: one drain was named.")

    def finish(self) -> Report:
        report, names = self._report, self._names
        report.covered = sorted(
            (cursor.coverage() for cursor in self._cursors), key=lambda c: (c.topic, c.partition)
        )
        if any(cursor.due < cursor.extent.end for cursor in self._cursors):
            report.skip("What was written meanwhile, or lies behind an open transaction.")
        against = {names.turns: "what it says of them", names.completions: "their outcomes"}
        for seen in report.covered:
            if seen.start and seen.topic in against:
                report.skip(
                    f"Partition {seen.partition} of {seen.topic} below offset {seen.start}: the "
                    f"records are deleted, so the journal is trusted for {against[seen.topic]}."
                )
        report.skip(
            "That nobody waits for a stranger: it is about time, which the log cannot prove."
        )
        return report

    def _state(self, claim: DrainedReport) -> None:
        at = Place(self._report, self._names.control, 0, claim.offset)
        if flaw := evidence.flaw_in(claim, self._control):
            at.flag(NO_FALSE_DRAINED, "not-drained", flaw)
            return
        drain = self._control.drains[claim.drain]
        if drain.id not in self._report.drains:
            self._report.drains.append(drain.id)
        partitions = evidence.partitions_of(drain, self._control)
        for partition, offset in zip(partitions, claim.evidence, strict=True):
            self._statements[partition].append(evidence.drained(drain, offset, at))

    async def _read_control(self, cursor: Cursor, extent: Extent) -> None:
        cursor.extent = extent
        cursor.persist()
        while record := await cursor.take():
            self._control.read(record)
            if record.key == b"snapshot":
                check_snapshot(cursor.at(record.offset), record, self._control)
        if cursor.start:
            raise UnreadableLog(
                f"The records of {cursor.topic} below offset {cursor.start} are deleted, and the "
                "pool's settings with them. Restore the topic, and set its retention.ms to -1."
            )

    async def _check_layout(self, topic: str) -> None:
        info, count = await self._log.topic(topic), self._control.partitions
        if info is None or info.partitions < count:
            raise ClusterError(
                f"The topic {topic} is missing, or has fewer than the pool's {count} partitions. "
                f"Run `drainline init {self._names.pool}` to check the pool."
            )
        if info.partitions > count:
            self._report.skip(f"Partitions {count} and up of {topic}: the pool does not use them.")

    def _cursor(self, topic: str, partition: int) -> Cursor:
        due, extent = self._before[topic][partition].stable, self._after[topic][partition]
        return self._track(Cursor(self._report, self._reader, topic, partition, due, extent))

    def _track(self, cursor: Cursor) -> Cursor:
        self._cursors.append(cursor)
        self._cleanup.push_async_callback(cursor.close)
        return cursor
