"""What a retry takes over from the run that ended."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from drainline.protocol import steering
from drainline.protocol.entries import Cut, Doubt, Intent, Mark, Result, Step
from drainline.protocol.replay import supplements
from drainline.protocol.replay.wakeups import CANCEL
from drainline.protocol.trace import HAPPENED, Trace, is_note, succeeded


def carried_into_retry(marks: Sequence[Mark], retry_of: int) -> Iterator[Mark]:
    """All that succeeded, and no failure that ended the turn.

    Up to the last effect's intent the handler has acted on what it saw, and anything else now could
    take a second path to the same end. So there failures, cuts and the order stay too, though the
    order only until a client's cancel, which a retry does not repeat.

    A step that follows an effect's later failure or cut may plan for it to be made another way. The
    retry's effect may succeed, so that step runs again.

    A child that did not complete, and has run, stays as a result without an end. It is retried.
    One that did nothing is no such last effect: it may have begun only as its sibling failed.

    The turns that it took have gone back to the queue, so from its first take on only effects stay.

    The marks keep their old offset, which shows that they are carried. Those that have left the
    order have no `after`.
    """
    trace = supplements.read(marks, retry_of)
    marks = trace.marks
    places = {id(mark): place for place, mark in enumerate(marks)}
    acts = (i for i in trace.intents.values() if not i.callee or trace.status(i.id) == HAPPENED)
    last_intent = max((places[id(intent)] for intent in acts), default=-1)
    ordered, woken, steered, upset = True, list[str](), False, False
    for place, mark in enumerate(marks):
        steered = steered or steering.is_take(mark)
        if isinstance(mark, Doubt) or (steered and not isinstance(mark, Intent | Result)):
            continue
        woken += mark.after or ()
        ordered = ordered and place <= last_intent and CANCEL not in woken and not steered
        end = trace.done.get(mark.id)
        last = trace.results.get(mark.id)
        if isinstance(mark, Cut):
            kept = ordered and trace.cut.get(mark.id) is mark
        elif end is not None and (mark is end or mark is trace.intents.get(mark.id)):
            kept = succeeded(end) or places[id(end)] < last_intent
        else:
            kept = False
        if place > last_intent and mark.id in trace.intents:
            upset = upset or isinstance(mark, Cut) or (mark is end and not kept)
        elif upset and isinstance(mark, Step):
            kept = kept and is_note(mark.id)
        if not kept and last is not None and last.root is not None:
            kept = mark is last or mark is trace.intents[mark.id]
            mark = replace(last, completion=None) if mark is last else mark
        if kept:
            left_before = mark.after is None and mark.offset != retry_of
            yield replace(mark, after=woken if ordered and not left_before else None)
            woken = []


def carried_at_level_1(marks: Sequence[Mark], offset: int) -> Iterator[Mark]:
    """The same results, in no order of the handler's, and under the retry's own offset."""
    trace = Trace(marks)
    places = {id(mark): place for place, mark in enumerate(marks)}
    last_intent = max((places[id(intent)] for intent in trace.intents.values()), default=-1)
    for name, mark in trace.done.items():
        if succeeded(mark) or places[id(mark)] < last_intent:
            if isinstance(mark, Result):
                yield replace(trace.intents[name], offset=offset)
            yield replace(mark, offset=offset)
