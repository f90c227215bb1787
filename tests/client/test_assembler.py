"""What a reader is shown for a turn's chunk records. `s:x` is a chunk of step s, `s!` a reset."""

import pytest

from drainline import Chunk, Transcript
from drainline.client.assembler import Assembler
from drainline.protocol.events import Completion
from drainline.wire.chunks import Chunks, Item


def record(items, attempt=1, sequence=0, keep=None, offset=0):
    def parse(word):
        step, _, data = word.rstrip("!").partition(":")
        return Item(step or None, word.endswith("!"), data or "null")

    return Chunks("t", offset, attempt, sequence, keep, [parse(word) for word in items.split()])


def final(outcome="completed", attempt=2, offset=0):
    return Completion("e", "s", "t", outcome, 0, offset, 0, 1, "w", "v", attempt=attempt)


CASES = {
    "repeats": (
        [record("a:1"), record("a:2", 1, 1), record("a:1"), record("a:2", 1, 1)],
        "a:1 a:2",
    ),
    "a zombie": ([record("a:1"), record("a:2", 2, 0, []), record("a:3", 1, 1)], "a:1 a! a:2"),
    "kept steps": ([record("a:1 b:2 c:3"), record("", 2, 0, ["a", "z"])], "a:1 b:2 c:3 b! c!"),
    "a step's retry": ([record("b! a:1 b:2 a! a! a:3")], "a:1 b:2 a! a:3"),
    "a failed step": ([record("a:1 a!"), record("", 2, 0, [])], "a:1 a!"),
    "the same text": ([record(":1 a:2 :3"), record(":1 :3 :4", 2, 0, ["a"])], ":1 a:2 :3 :4"),
    "equal chunks": ([record(":1 :1"), record(":1 :1 :1", 2, 0, [])], ":1 :1 :1"),
    "other text": ([record(":1 :2 :3"), record(":1 :4 :3", 2, 0, [])], ":1 :2 :3 ! :1 :4 :3"),
    "less text": ([record(":1 :2"), record(":1", 2, 0, []), final()], ":1 :2 ! :1"),
    "a replay cut short": ([record(":1 :2"), record(":1", 2, 0, []), final("aborted")], ":1 :2"),
    "a third attempt": (
        [record(":1 :2"), record(":1", 2, 0, []), record(":1 :2 :3", 3, 0, []), final(attempt=3)],
        ":1 :2 :3",
    ),
    "text after a lost step": (
        [record(":1 a:2 b:3 :4"), record(":1 b:5 :4", 2, 0, ["a"])],
        ":1 a:2 b:3 :4 ! a! b! :1 a:2 b:5 :4",
    ),
    "a retried turn": (
        [record(":1 a:2 b:3", 3, 0, []), record(":1 b:4", 1, 0, ["a"], 7), record("b:5", 3, 1)],
        ":1 a:2 b:3 b! b:4",
    ),
    "a lost first record": ([record(":1 a:2"), record(":1 :3", 2, 1)], ":1 a:2 :3"),
    "an id used again": ([record(":1 a:2"), record(":1", offset=7)], ":1 a:2 ! a! :1"),
    "an id used again in silence": ([record("a:1"), final(offset=7)], "a:1 a!"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_is_shown(name):
    (records, expected), assembler = CASES[name], Assembler()
    shown = [
        f"{item.step or ''}{'!' if item.reset else f':{item.data}'}"
        for each in records
        for item in (assembler.add(each) if isinstance(each, Chunks) else assembler.finish(each))
    ]
    assert " ".join(shown) == expected


def test_a_transcript_applies_resets_to_one_step():
    chunks = [Chunk("a", "1"), Chunk("b", "2", "s"), Chunk({"tool": 1}, "3"), Chunk("c", "4", "t")]
    transcript = Transcript(chunks)
    assert transcript.text == "abc"
    transcript.add(Chunk(None, "5", "s", reset=True))
    assert (transcript.text, transcript.cursor) == ("ac", "5")
    assert transcript.chunks == [chunks[0], *chunks[2:]]
