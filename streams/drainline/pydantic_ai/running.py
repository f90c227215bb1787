"""One turn as one run of an agent."""

import uuid
from collections.abc import AsyncIterable, Sequence
from datetime import UTC, datetime
from functools import partial
from typing import Any

from pydantic_ai import (
    Agent,
    AgentRunResult,
    DeferredToolRequests,
    DeferredToolResults,
    RunContext,
    ToolDenied,
)
from pydantic_ai.capabilities import HandleDeferredToolCalls
from pydantic_ai.messages import (
    AgentStreamEvent,
    ModelMessagesTypeAdapter,
    PartDeltaEvent,
    PartStartEvent,
    TextPart,
    TextPartDelta,
    UserContent,
)
from pydantic_ai.toolsets import FunctionToolset
from pydantic_core import to_jsonable_python

from drainline.authoring.pool import Pool
from drainline.authoring.tools import Effects, Tools, objection, prompt_in
from drainline.authoring.turn import Turn
from drainline.pydantic_ai.durability import RUN, Durability, Run


def add_agent(
    pool: Pool, agent: Agent[Any, Any], *, effects: Effects = (), stream: bool = True
) -> None:
    """Make an agent the pool's handler. The input is its prompt, and `turn.deps` its `deps`."""
    tools, (names, complete) = Tools(effects), _tool_names(agent)
    marked = tools.effects
    if complete:
        tools.require(names)

    @pool.handler
    async def handle(turn: Turn) -> Any:
        prompt = prompt_in(turn.input)
        done = await run_agent(turn, agent, prompt, effects=marked, stream=stream, deps=turn.deps)
        return to_jsonable_python(done.output)


async def run_agent(
    turn: Turn,
    agent: Agent[Any, Any],
    prompt: str | Sequence[UserContent],
    *,
    effects: Effects = (),
    stream: bool = True,
    **options: Any,
) -> AgentRunResult[Any]:
    """Run an agent inside your own handler. `options` go to `agent.run`.

    The conversation is `turn.history`, unless you give `message_history`.
    """
    tools, (names, _) = Tools(effects), _tool_names(agent)
    remembers = "message_history" not in options
    if remembers:
        options["message_history"] = ModelMessagesTypeAdapter.validate_python(list(turn.history))
    capabilities = [*options.pop("capabilities", ())]
    if Durability.from_agent(agent) is None:
        capabilities += [
            HandleDeferredToolCalls(handler=partial(_approve, turn)),
            Durability(
                name=agent.name or "agent",
                event_stream_handler=partial(_stream, turn) if stream else None,
            ),
        ]
    id, began = await turn.step("run", _begin)
    token = RUN.set(Run(turn, tools, names, id, datetime.fromisoformat(began)))
    try:
        done = await agent.run(prompt, capabilities=capabilities, **options)
    finally:
        RUN.reset(token)
    if remembers:
        turn.history = ModelMessagesTypeAdapter.dump_python(done.all_messages(), mode="json")
    usage = done.usage
    turn.annotate(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    return done


async def _begin() -> tuple[str, str]:
    return str(uuid.uuid4()), datetime.now(UTC).isoformat()


async def _approve(
    turn: Turn, ctx: RunContext[Any], requests: DeferredToolRequests
) -> DeferredToolResults:
    results = DeferredToolResults()
    for call in requests.approvals:
        reason = await objection(turn.scope(call.tool_call_id), call.tool_name, call.args_as_dict())
        results.approvals[call.tool_call_id] = True if reason is None else ToolDenied(reason)
    return results


async def _stream(
    turn: Turn, ctx: RunContext[Any], events: AsyncIterable[AgentStreamEvent]
) -> None:
    async for event in events:
        match event:
            case PartStartEvent(part=TextPart(content=text)) if text:
                turn.stream(text)
            case PartDeltaEvent(delta=TextPartDelta(content_delta=text)) if text:
                turn.stream(text)


def _tool_names(agent: Agent[Any, Any]) -> tuple[list[str], bool]:
    """Those that are known before a run, and whether there can be no others."""
    plain = [toolset for toolset in agent.toolsets if isinstance(toolset, FunctionToolset)]
    return [name for toolset in plain for name in toolset.tools], len(plain) == len(agent.toolsets)
