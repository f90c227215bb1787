"""The compiled codecs agree with fastavro, byte for byte, on sound and on damaged records."""

from dataclasses import replace
from typing import get_args

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drainline.errors import DrainlineError
from drainline.protocol.entries import Batch, Beat, Entry
from drainline.protocol.events import Completion
from drainline.protocol.frontier import Frontier
from drainline.protocol.state import Snapshot
from drainline.wire import chunks, events, journal, turns
from tests.properties.strategies import TEXT, damaged, instances

LONGS = st.integers(-(2**63), 2**63 - 1)
ENTRIES = st.lists(st.one_of(*map(instances, get_args(Entry))), max_size=3)
TEXTS = dict.fromkeys(("output", "metadata", "annotations", "request"), "é" * 100)
CASES = {
    "batch": (journal._BATCH, st.builds(Batch, TEXT, LONGS, LONGS, ENTRIES)),
    "snapshot": (journal._SNAPSHOT, instances(Snapshot)),
    "frontier": (events._FRONTIER, instances(Frontier)),
    "chunks": (chunks._CHUNKS, instances(chunks.Chunks)),
    "completion": (
        events._COMPLETION,
        instances(Completion).map(lambda event: vars(replace(event, effects=[], **TEXTS))),
    ),
    "turn": (
        turns._TURN,
        st.fixed_dictionaries({}, optional={"input": TEXT, "ttl": st.none() | TEXT | st.floats()}),
    ),
}


def outcome(read, data):
    try:
        return repr(read(data))
    except DrainlineError as error:
        return str(error)


@pytest.mark.parametrize("name", CASES)
@given(data=st.data(), schema_id=st.none() | st.integers(0, 1000))
def test_both_write_and_read_alike(name, data, schema_id):
    codec, values = CASES[name]
    schema_id = None if name == "turn" else schema_id  # Reading a framed one takes a registry.
    encoded = codec.encode(value := data.draw(values), schema_id)
    assert encoded == codec.write(codec.to_plain(value), schema_id)
    # Directly, because `decode` would hide a failure behind the general reader.
    decoded, end = codec._read(encoded, len(codec.framing(schema_id)))
    assert (repr(decoded), end) == (repr(codec.from_plain(codec.read(encoded))), len(encoded))
    broken = data.draw(damaged(st.just(encoded)))
    assert outcome(codec.decode, broken) == outcome(
        lambda b: codec.from_plain(codec.read(b)), broken
    )


def test_an_array_may_come_in_blocks_that_state_their_size():
    empty, one = (journal.encode_batch(Batch("w", 1, 2, e)) for e in ([], [Beat()]))
    beat = one[len(empty) : -1]
    blocks = empty[:-1] + b"\x01\x02" + beat + b"\x02" + beat + b"\0"
    assert journal._BATCH.decode(blocks) == Batch("w", 1, 2, [Beat(), Beat()])


def test_a_number_beyond_64_bits_is_never_written():
    with pytest.raises(OverflowError):
        journal.encode_batch(Batch("w", 2**63, 0, []))
