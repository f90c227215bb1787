"""A graph as a pool's handler, or as a part of one."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.graph import StateGraph
from langgraph.pregel import Pregel
from langgraph.pregel.main import _coerce_context
from langgraph.store.base import BaseStore

from drainline.authoring.pool import Pool
from drainline.authoring.runs import AgentRun, per_turn, turn_of
from drainline.authoring.steps import HOST, Steps, prefix_of
from drainline.authoring.turn import Turn
from drainline.errors import InvalidInput
from drainline.langgraph import loops, streams
from drainline.langgraph.conversation import Conversation
from drainline.langgraph.driving import Driver, Graph
from drainline.langgraph.nodes import hosted
from drainline.langgraph.run import FIRST_SCOPE, RUN, Run
from drainline.langgraph.saver import PREFIX
from drainline.langgraph.values import plain

Builder = StateGraph[Any, Any, Any, Any]


def add_graph(
    pool: Pool,
    builder: Builder | Graph,
    *,
    config: RunnableConfig | None = None,
    store: BaseStore | None = None,
    context: Callable[[Turn], Any] | None = None,
    output: Callable[[Any], Any] | None = None,
    stream_mode: streams.Modes = (),
    name: str | None = None,
) -> None:
    """Make a graph, compiled or not, the pool's handler.

    A session is a thread, and the input is the graph's input, or a user's message as text.
    `context` makes each turn's context, in place of `turn.deps`. The output is the final state, or
    what `output` makes of that.
    """
    graph = _compiled(builder, store)  # Now, so that a broken graph stops the worker.
    streams.checked(stream_mode)
    conversation = Conversation(graph)
    context_for = per_turn("context", context, lambda turn: turn.deps)
    output_of = per_turn("output", output, lambda final: final)

    @pool.handler(name=name)
    async def handle(turn: Turn) -> Any:
        made, input = await context_for(turn), conversation.input_for(turn.input)
        final = await run_graph(
            turn, graph, input, config=config, context=made, stream_mode=stream_mode
        )
        return plain(await output_of(final), "The output")


async def run_graph(
    turn: Steps,
    builder: Builder | Graph,
    input: Any,
    *,
    config: RunnableConfig | None = None,
    store: BaseStore | None = None,
    context: Any = None,
    history: bool = True,
    stream_mode: streams.Modes = (),
) -> Any:
    """Run a graph inside your own handler, and return its final state.

    `turn` may be `turn.scope(name)`, which has a thread of its own in the session. Without
    `history`, it starts empty and nothing of it is kept. `context` defaults to `turn.deps`.
    """
    if RUN.get(None) is not None:
        raise InvalidInput("A graph was run inside a node. Make it a subgraph, with `ainvoke`.")
    loops.install()
    graph, modes = _compiled(builder, store), streams.checked(stream_mode)
    conversation, whole = Conversation(graph), turn_of(turn)
    # Once, or LangGraph would make it anew from a dict after each interrupt.
    context = _coerce_context(graph.context_schema, whole.deps if context is None else context)
    scope = prefix_of(turn)
    thread = f"graph:{scope}" if history else None
    agent = AgentRun(turn, thread, conversation.prompt(input), context)
    # No name of a scope has "#" in it, so no thread's keys begin like another's.
    prefix = f"langgraph/{scope}#" if scope else PREFIX
    with _alone(agent) as notes:
        state = whole.state if history else None
        run = Run(agent, notes, context, conversation, state, prefix)
        driver = Driver(run, graph, {} if state is None else state, prefix, config, modes)
        token, host = RUN.set(run), HOST.set(hosted)
        try:
            return await driver.drive(input)
        finally:
            RUN.reset(token)
            HOST.reset(host)


@contextmanager
def _alone(run: AgentRun) -> Iterator[str]:
    """Yields the scope of the run's notes. No scope of a user's begins as those do."""
    with run.counted("graph") as (number, is_beside):
        if is_beside:
            raise InvalidInput(
                "Two graphs were run side by side in one scope. Give each its own: "
                "`run_graph(turn.scope(name), ...)`."
            )
        name = hashlib.sha256(f"{run.scope}{number}".encode()).hexdigest()[:16]
        yield f"%graph:{name}/" if run.scope or number > 1 else FIRST_SCOPE


def _compiled(given: object, store: BaseStore | None) -> Graph:
    if isinstance(given, StateGraph):
        return given.compile(store=store)
    if not isinstance(given, Pregel):
        raise InvalidInput(
            f"The graph is a {type(given).__name__}. Give a StateGraph, compiled or not."
        )
    if store is not None:
        given = copy(given)
        given.store = store
    return given
