"""A worker's fold of one journal partition, and its copy on disk."""

import json

from drainline.ports import Record, Store
from drainline.protocol import fold
from drainline.protocol.contents import Contents
from drainline.protocol.entries import Batch, Entry
from drainline.protocol.state import PartitionState
from drainline.runtime.overlay import Overlay
from drainline.wire import journal

_STATE, _AHEAD, _TURN = b"p", b"a", b"t"


class LocalFold:
    """The journal up to `state.journal_offset`, plus batches applied as they were decided.

    Applying early is sound because a writer's entries touch only what it holds, and nobody can take
    that without fencing it first: either they commute with all that lands before them, or they
    never commit. Entries that race (claims, fences, inheritance) are applied only when read back.
    """

    def __init__(self, store: Store, partition: int) -> None:
        self._cells = Overlay(store, partition)
        self.contents = Contents(self._cells)
        saved = self._cells.get(_STATE)
        self.state = journal.decode_state(saved) if saved else PartitionState(partition)
        for data in self._cells.stored(_TURN):
            self.state.add(journal.decode_open_turn(data))
        self._saved_turns = set(self.state.turns)
        self._touched: set[int] = set()
        self._ahead = {(w, n) for w, n in json.loads(self._cells.get(_AHEAD) or b"[]")}

    def apply(self, writer: str, entry: Entry) -> bool:
        if (offset := getattr(entry, "offset", None)) is not None:
            self._touched.add(offset)
        elif (session := getattr(entry, "session", None)) is not None:
            self._touched.update(list(self.state.queues.get(session, ()))[:1])
        elif type(entry) in fold.FREEING:
            self._touched.update(next(iter(queue)) for queue in self.state.queues.values())
        return fold.apply(self.state, writer, entry, self.contents)

    def applied_early(self, batch: Batch) -> None:
        self._ahead.add((batch.writer, batch.sequence))

    def unapplied(self, record: Record) -> Batch | None:
        """Decode a record that was read from the journal, unless it was applied early."""
        if self._ahead and (name := journal.peek_batch(record)) in self._ahead:
            self._ahead.remove(name)
            return None
        return journal.decode_batch(self.state.partition, record)

    def seal(self) -> None:
        """Set aside everything so far, to be stored by `flush`."""
        for offset in self._touched:
            key, turn = _TURN + offset.to_bytes(8), self.state.turns.get(offset)
            if turn is not None:
                self._cells.put(key, journal.encode_open_turn(turn))
                self._saved_turns.add(offset)
            elif offset in self._saved_turns:
                self._cells.put(key, None)
                self._saved_turns.remove(offset)
        self._touched.clear()
        self._cells.put(_STATE, journal.encode_state(self.state, with_turns=False))
        self._cells.put(_AHEAD, json.dumps(sorted(self._ahead)).encode())
        self._cells.seal()

    def flush(self) -> None:
        self._cells.flush()
