"""Finding a session's completions by the times that its owner remembers, without a scan."""

from collections.abc import AsyncGenerator, Callable, Iterable, Sequence
from contextlib import aclosing

from drainline.ports import Log, Reader, Record
from drainline.protocol.control.state import ControlState
from drainline.protocol.state import PartitionState
from drainline.reading.scan import scan_retained

SKEW_MS = 600_000
"""How far workers' clocks may differ, and so how far timestamps may be out of order."""
_NEAR = 20_000
"""Offsets that are quicker to read than to skip."""

Wanted = tuple[int, Callable[[], object]]
"""A time that an event is stamped with or after, and whether it has been found by now."""


def horizon(state: PartitionState, control: ControlState) -> int:
    """The owner remembers every completion that is newer than this. 0 means all."""
    return max(state.forgotten, control.upgraded_at and control.upgraded_at + SKEW_MS)


async def read_at(
    log: Log, reader: Reader, topic: str, partition: int, wanted: Iterable[Wanted], end: int
) -> AsyncGenerator[Sequence[Record], None]:
    """Records from each of the times on, until its event is found or there are no more."""
    places = []
    for at, found in wanted:
        if not found() and (start := await log.offset_at(topic, partition, at)) is not None:
            places.append((start, found))
    places.sort(key=lambda place: place[0], reverse=True)
    while places:
        async with aclosing(scan_retained(reader, topic, partition, places[-1][0], end)) as fetches:
            async for records in fetches:
                yield records
                while places and places[-1][1]():
                    places.pop()
                if not places or (records and places[-1][0] > records[-1].offset + _NEAR):
                    break
            else:
                return


async def read_older(
    log: Log, reader: Reader, topic: str, partition: int, than: int
) -> AsyncGenerator[Sequence[Record], None]:
    """Records from the topic's start, as far as any may be of this time."""
    if than:
        start, stable, _ = (await log.extents(topic, [partition]))[partition]
        end = await log.offset_at(topic, partition, than + SKEW_MS)
        end = stable if end is None else min(end, stable)
        async with aclosing(scan_retained(reader, topic, partition, start, end)) as fetches:
            async for records in fetches:
                yield records
