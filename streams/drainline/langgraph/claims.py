"""Gives each `interrupt()`, subgraph and `@task` of a node the place that it had in the last run.

LangGraph counts them as they arrive. Among branches, such as the tool calls of one `ToolNode`, one
would get another's answer or another's checkpoints.
"""

import asyncio
from dataclasses import dataclass
from typing import Any, NamedTuple

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, _interrupt_id
from pydantic import TypeAdapter, ValidationError

from drainline.authoring import digests
from drainline.errors import InvalidInput
from drainline.langgraph.run import Run
from drainline.langgraph.strands import Spot, Strand, Visit
from drainline.langgraph.values import plain
from drainline.protocol import jsonvalue
from drainline.protocol.entries import Answer, Wait

SIGNAL = "interrupt"

SECONDS = 30.0
"""For a branch to show whether it is an earlier one. In real time, like the work it may do."""

_QUESTION = "question"
_TWINS = (
    "asks the same in two branches, so an answer could reach the wrong one. Say in the value of "
    "`interrupt()` what each is about."
)
_OTHER_INPUT = (
    "runs subgraphs or tasks side by side, and one has another input than before it was resumed. "
    "Make their inputs from the state or from steps."
)


def wait_of(interrupt_id: str) -> str:
    return f"{interrupt_id}/{SIGNAL}#1"


def answer_to(run: Run, interrupt_id: str) -> tuple[Any] | None:
    done = run.notes.trace.done.get(wait_of(interrupt_id))
    return (jsonvalue.read(done.value or "null"),) if isinstance(done, Answer) else None


class Place(NamedTuple):
    lane: str | None
    """None if release 1 made it, which did not say."""
    digest: str | None
    in_line: bool
    """Nothing else in its lane could come before it, so what it says may vary, as with the time."""

    def fits(self, new: "Place") -> bool:
        same = self.digest is not None and self.digest == new.digest
        if self.lane is None:
            return same or (new.in_line and not new.lane)
        return self.lane == new.lane and (same or (self.in_line and new.in_line))


@dataclass
class Claimant:
    """Code that wants a place. Use it on the event loop."""

    run: Run
    strand: Strand
    spot: Spot

    def answer(self, question: Any, adapter: TypeAdapter[Any] | None, schema: Any) -> Any:
        """What `interrupt()` returns, or else it raises. Each question has a wait of its own."""
        run, task = self.run, self.strand.visit.task
        namespace = run.tasks[task].namespace
        digest = digests.digest([plain(question, "The value of an interrupt")])
        new = Place(self.strand.lane, digest, self.strand.is_in_line(self.spot))
        if run.first_release:
            self._adopt_questions(namespace)
        while True:
            id = _interrupt_id(namespace, self._claim(_QUESTION, new))
            if (answer := answer_to(run, id)) is None:
                schema = adapter.json_schema() if adapter else schema
                raise GraphInterrupt([Interrupt(question, id, response_schema=schema)])
            try:
                if adapter is not None:
                    adapter.validate_python(answer[0])
            except ValidationError:
                continue  # It is asked again, as LangGraph lets it be.
            return answer[0]

    def number(self, kind: str, input: Any) -> int:
        """Of a subgraph or an `@task`. The ids of its tasks, and so of its calls, come from it."""
        run, visit = self.run, self.strand.visit
        # A retry policy starts them afresh.
        lane = self.strand.lane + (f"%{visit.attempt}" if visit.attempt > 1 else "")
        if self.strand.is_in_line(self.spot):
            return self._claim(kind, Place(lane, None, True))
        run.watch(self.spot)
        known = list(enumerate(self._places(kind)))
        number = self._claim(kind, Place(lane, digests.digest([input]), False))
        rivals = {(kind, n) for n, place in known if place.lane == lane and not place.in_line}
        if number == len(known) and (rivals := rivals - visit.claims.keys()):
            inside = [id for id in run.tasks if visit.task in run.around(id)]
            if run.effects_of(inside):
                visit.awaited |= rivals
                visit.settled.clear()
        return number

    def _claim(self, kind: str, new: Place) -> int:
        visit, places = self.strand.visit, self._places(kind)
        if visit.stale:
            raise GraphInterrupt  # A branch that an earlier run of the node left behind.
        me, twins = self.spot.task or self.spot.thread, kind == _QUESTION and not new.in_line
        for number in range(0 if twins else visit.taken[kind], len(places)):
            if places[number].fits(new):
                if (holder := visit.claims.get((kind, number))) is None:
                    break
                if twins and holder != me and not places[number].in_line:
                    _refuse(self.run, visit, _TWINS)
        else:
            number = len(places)
        if number == len(places) or places[number].lane is None:
            self.run.journal.remember(f"{kind} {visit.task} {number}", list(new))
            places[number : number + 1] = [new]
        visit.claim(kind, number, me)
        return number

    def _places(self, kind: str) -> list[Place]:
        run, visit = self.run, self.strand.visit
        places: list[Place] = visit.places.setdefault(kind, [])
        while fact := run.journal.facts.get(f"{kind} {visit.task} {len(places)}"):
            places.append(Place(*fact))
        return places

    def _adopt_questions(self, namespace: str) -> None:
        """Release 1 left only their waits."""
        trace, number = self.run.notes.trace, len(self._places(_QUESTION))
        while marks := [
            m for m in trace.marks if m.id == wait_of(_interrupt_id(namespace, number))
        ]:
            asked = [jsonvalue.read(mark.request) for mark in marks if isinstance(mark, Wait)]
            digest = digests.digest(asked[:1]) if asked else None
            name = f"{_QUESTION} {self.strand.visit.task} {number}"
            self.run.journal.facts[name], number = [None, digest, True], number + 1


async def settled(run: Run, task: str) -> None:
    """Hold an effect while its branch may be an earlier one with another input, which has paid."""
    for visit in filter(None, map(run.visits.get, run.around(task))):
        if visit.awaited:
            try:
                async with asyncio.timeout(SECONDS):
                    await visit.settled.wait()
            except TimeoutError:
                _refuse(run, visit, _OTHER_INPUT)


def _refuse(run: Run, visit: Visit, why: str) -> None:
    run.fail(InvalidInput(f"Node {run.tasks[visit.task].name!r} {why}"))
