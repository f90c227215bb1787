"""A journal verifies from each of its checkpoints, and says what it passed over."""

import asyncio

import pytest

from drainline.errors import ClusterError, InvalidInput
from drainline.protocol.entries import Checkpoint
from drainline.testing.memory import MemoryLog
from drainline.verify import verify
from drainline.wire import journal
from tests.verify.life import eventful_life
from tests.verify.repeatable import repeatable
from tests.verify.rig import NAMES, PARTITIONS, running


def checkpoints(cluster, partition):
    records = filter(None, cluster.topics[NAMES.journal][partition].slots)
    entries = (journal.decode_batch(partition, record).entries[0] for record in records)
    return [entry.as_of for entry in entries if isinstance(entry, Checkpoint) and entry.last]


@repeatable
async def test_an_eventful_life_verifies_from_every_checkpoint():
    async def order_checkpoints(state):
        ordered, folded = -1, 0
        while True:
            if state.next_order > ordered and state.journal_offset > folded + 24:
                ordered = await rig.order(state.partition, "checkpoint")
                folded = state.journal_offset
            await asyncio.sleep(0.002)

    async with running(seed=4) as rig:
        for state in rig.states:
            rig.spawn(order_checkpoints(state))
        await eventful_life(rig)
    drains = (await verify(rig.log, "p")).drains
    for partition in range(PARTITIONS):
        starts = checkpoints(rig.cluster, partition)
        assert len(starts) > 5
        for start in starts:
            rig.cluster.delete_records(NAMES.journal, partition, start)
            report = await verify(rig.log, "p")
            assert report.violations == []
            assert any(f"p.journal below offset {start}" in note for note in report.unchecked)
    assert drains[0] not in report.drains
    assert f"The claim of {drains[0]}: its evidence is trimmed." in report.unchecked
    with pytest.raises(InvalidInput, match="older than the audit window"):
        await verify(rig.log, "p", drain=drains[0])


async def test_a_trim_under_the_reader_starts_it_again(log):
    class Stale(MemoryLog):
        surveys = 0

        async def extents(self, topic, partitions):
            found = await super().extents(topic, partitions)
            self.surveys += topic == NAMES.frontiers
            if topic == NAMES.journal and self.surveys <= stale_surveys:
                return {p: extent._replace(start=0) for p, extent in found.items()}
            return found

    log.cluster.delete_records(NAMES.journal, 0, checkpoints(log.cluster, 0)[0])
    stale_surveys = 1
    assert (await verify(Stale(log.cluster), "p")).ok
    stale_surveys = 99
    with pytest.raises(ClusterError, match="trimmed faster"):
        await verify(Stale(log.cluster), "p")
