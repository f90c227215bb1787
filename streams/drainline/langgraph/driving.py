"""One run of a graph, from its input or its last checkpoint, through its waits, to its end."""

import asyncio
from collections.abc import MutableMapping
from contextlib import suppress
from copy import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langchain_core.runnables.config import merge_configs
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt, StreamMode

from drainline.authoring.failures import describe_error
from drainline.authoring.steps import Steps, runner_of
from drainline.errors import DrainlineError, InvalidInput, StepFailed
from drainline.langgraph import failures
from drainline.langgraph.callbacks import Follower
from drainline.langgraph.claims import SIGNAL
from drainline.langgraph.resuming import resume
from drainline.langgraph.run import Run, current_scope, ids_in
from drainline.langgraph.streams import Streams
from drainline.langgraph.turn_saver import TurnSaver
from drainline.langgraph.values import plain
from drainline.protocol import jsonvalue
from drainline.protocol.entries import Step
from drainline.protocol.replay.events import scope_of

Graph = Pregel[Any, Any, Any, Any]


class Driver:
    def __init__(
        self,
        run: Run,
        graph: Graph,
        state: MutableMapping[str, Any],
        prefix: str,
        config: RunnableConfig | None,
        modes: set[StreamMode],
    ) -> None:
        self._run, self._graph, streams = run, copy(graph), Streams(run, modes)
        serde = getattr(graph.checkpointer, "serde", None)
        self._saver = self._graph.checkpointer = TurnSaver(run, streams, state, prefix, serde)
        self._base, self._recall = self._saver.head, run.recall
        own: RunnableConfig = {
            "configurable": {"thread_id": run.turn.session},
            "callbacks": [Follower(run), *streams.handlers()],
        }
        self._config = merge_configs(config, own)
        self._ending = run.journal.scope.removesuffix("/")
        """The path of the step that gives the run's end its place among the handler's results."""

    async def drive(self, input: Any) -> Any:
        run = self._run
        run.notes.locate_timers(current_scope)
        resume(self._saver)
        self._recall_earlier_attempts()
        ended = run.notes.trace.done.get(f"{self._ending}#1")
        if isinstance(ended, Step) and ended.error is not None:
            await self._break_off()
            await self._end()
            raise failures.revive(run.journal.facts["error"], ended.id)
        try:
            if ended is None:
                await self._catch_up()
            output = await self._converse(input)
        except asyncio.CancelledError:
            await self._break_off()
            raise
        except Exception as error:
            if not run.notes.rehearses:
                await self._break_off()
                run.journal.remember("error", failures.describe(error))
                await self._end(error)
            raise
        if self._saver.head != self._base:
            self._saver.forget_history(run.turn.session)
        self._close()
        if self._saver.head != self._base:
            self._recall.heard()
        await self._end()
        return output

    def _recall_earlier_attempts(self) -> None:
        """Nodes that have finished do not ask for their effects again."""
        run, head = self._run, self._saver.head
        # By what has passed: a node that runs a subgraph is unknown until it writes.
        outer = {id: task.checkpoint for id, task in run.tasks.items() if not task.graph}
        passed = {id for id, checkpoint in outer.items() if head and checkpoint != head.id}
        inside = {id for id, t in run.tasks.items() if not passed.isdisjoint(ids_in(t.namespace))}
        self._recall.reached(run.effects_of(inside))
        if head != self._base:
            self._recall.moved_on()
        self._recall.reached(run.effects_of(run.tasks.keys() - inside))

    async def _catch_up(self) -> None:
        """A graph that the handler had cancelled is cancelled again in here, with nothing run."""
        run = self._run
        if run.notes_its_end:
            await run.notes.catch_up(self._ending)
        await run.notes.boundary()
        if not run.agent.carrier.is_shared and (lost := run.agent.carrier.lost()):
            run.fail(InvalidInput(f"The graph was not resumed. {lost}"))

    async def _converse(self, input: Any) -> Any:
        run, saver = self._run, self._saver
        if not (run.notes.rehearses or self._is_in_doubt()):
            await self._ask(self._waited_for())
        given = input if saver.head == self._base else None
        if continues := await self._continues(given):
            self._recall.refuse_to_repeat()
        while True:
            if saver.head == self._base and run.conversation.channel and not continues:
                given = await self._tell(input)
            # Or a wait beside the graph would park the turn in the middle of a node.
            output = await run.notes.working(self._invoke(given), run.asyncio_tasks, run.busy_tasks)
            given = None
            if run.held_back:
                await asyncio.Future()  # Until the rehearsal ends.
            if not saver.asked:
                return output
            await self._ask(list(saver.asked.values()))

    async def _continues(self, input: Any) -> bool:
        """Whether the input takes up a step that an earlier run broke off in."""
        if self._saver.head != self._base or not (input is None or isinstance(input, Command)):
            return False
        return bool((await self._graph.aget_state(self._config)).next)

    async def _tell(self, input: Any) -> Any:
        """Put missed effects before the input, and return what is left of that."""
        conversation = self._run.conversation
        if not self._recall.is_due():
            return input
        state = (await self._graph.aget_state(self._config)).values
        takes = conversation.takes_messages(state, input)
        # Its own were made among messages. If it has none now, they go with this turn, untold.
        past_effects = self._recall.due(only_own=not takes)
        if takes is not False:
            first, input = conversation.telling(past_effects, state, input)
            self._saver.preface[:] = [(conversation.channel or "", first)] if first else []
        return input

    async def _invoke(self, given: Any) -> Any:
        run, graph, final = self._run, self._graph, None
        run.forget_visits()
        self._saver.asked.clear()
        try:
            async for mode, part in graph.astream(
                given,
                self._config,
                context=run.context,
                stream_mode=["values", "messages"],  # The second makes models stream.
                output_keys=graph.output_channels,
                durability="sync",
            ):
                final = part if mode == "values" else final
        except AttributeError as error:
            if error.name != "_put_checkpoint_fut":
                raise
            # LangGraph waits for a checkpoint that such a subgraph never began to save.
            raise InvalidInput("A subgraph has checkpointer=False. Leave that out.") from error
        return final

    def _waited_for(self) -> list[Interrupt[Any]]:
        """The questions that the graph was stopped at. To run it for them would repeat work."""
        return [
            Interrupt(jsonvalue.read(wait.request), scope_of(id)[:-1])
            for id, wait in self._run.notes.trace.waits.items()
            if scope_of(id)[:-1] in self._run.questions
        ]

    async def _ask(self, questions: list[Interrupt[Any]]) -> None:
        run = self._run
        if not questions:
            return
        self._set_aside()
        run.questions.update(each.id for each in questions)
        requests = [plain(each.value, "The value of an interrupt") for each in questions]
        await asyncio.gather(
            run.branches.ended(),
            *(
                run.turn.scope(each.id).wait_for(SIGNAL, request=request)
                for each, request in zip(questions, requests, strict=True)
            ),
        )

    def _is_in_doubt(self) -> bool:
        """Whether a node has an unknown effect, which it must run again to settle."""
        run = self._run
        return any(id in run.notes.trace.pending for id in run.effects_of(run.tasks))

    def _set_aside(self) -> None:
        """So that the handler's other branches do not wait for nodes that are not running."""
        run = self._run
        graphs = (run.awaiting(namespace) for namespace in (*run.subgraphs, ""))
        run.notes.set_aside({*(f"{id}/" for id in run.tasks), *graphs})

    def _close(self) -> None:
        self._run.over = True
        self._run.branches.cancel()
        self._set_aside()

    async def _break_off(self) -> None:
        """The thread keeps its finished steps, and has to be told of the last one's effects."""
        self._close()
        await self._recall.broke_off()

    async def _end(self, error: Exception | None = None) -> None:
        async def end() -> None:
            if error is not None:
                raise DrainlineError(f"The graph raised {describe_error(error)}")

        if self._run.notes_its_end:
            with suppress(StepFailed):
                await Steps(lambda: runner_of(self._run.turn), "%").step(self._ending[1:], end)
