"""Any disk, a crashed worker's too, plus the rest of the journal equals a fresh fold."""

from drainline.errors import UnreadableLog
from drainline.protocol import fold
from drainline.protocol.cells import MemoryCells
from drainline.protocol.contents import Contents
from drainline.protocol.state import PartitionState
from drainline.store.local_fold import LocalFold
from drainline.wire.journal import decode_batch
from tests.simulation.network import NAMES


def check(world):
    disks = {id(process.disk): process for process in world.processes}
    for journal in world.cluster.topics[NAMES.journal]:
        partition = journal.number
        undecided = {offset for offsets in journal.open.values() for offset in offsets}
        records = [record for record in journal.slots if record and record.offset not in undecided]
        state, cells = PartitionState(partition), MemoryCells()
        for record in records:
            fold.apply_batch(state, record.offset, decode_batch(partition, record), Contents(cells))
        fresh = _comparable(state, {key: value for key, value in cells.items() if value})
        for process in disks.values():
            try:
                stored = _recover(process.disk, partition, records)
                wrong = {k: (stored[k], fresh[k]) for k in fresh if stored[k] != fresh[k]}
            except (UnreadableLog, LookupError) as error:
                wrong = error
            if wrong:
                world.history.breach("wrong disk", f"{process.id}, partition {partition}: {wrong}")


def _recover(disk, partition, records):
    local = LocalFold(disk, partition)
    for record in records:
        if record.offset >= local.state.journal_offset and (batch := local.unapplied(record)):
            for entry in batch.entries:
                local.apply(batch.writer, entry)
    local.seal()
    local.flush()
    cells = {key[2:]: value for key, value in disk.scan(partition.to_bytes(2))}
    cells = {key: value for key, value in cells.items() if key[:1] not in b"pagt"}
    return _comparable(LocalFold(disk, partition).state, cells)


def _comparable(state, cells):
    order = {session: list(queue) for session, queue in state.queues.items()}, list(state.backlog)
    return vars(state) | {"journal_offset": None, "order": order, "cells": cells}
