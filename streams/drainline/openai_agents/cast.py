"""Copies of agents for one turn, whose models and function tools are recorded."""

import copy
import json
from dataclasses import replace
from typing import Any

from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    FunctionTool,
    Handoff,
    LocalShellTool,
    Model,
    ModelBehaviorError,
    RunContextWrapper,
    ShellTool,
    Tool,
)
from agents.tool import set_function_tool_failure_error_function
from agents.tool_context import ToolContext
from agents.util._approvals import evaluate_function_tool_approval
from pydantic_core import to_jsonable_python

from drainline.authoring.effect import NotHappened
from drainline.authoring.tools import Tools
from drainline.authoring.turn import Turn
from drainline.errors import InvalidInput, StepFailed
from drainline.openai_agents.models import IN_A_TOOL, RecordedModel

_LOCAL = ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool


class Cast:
    def __init__(self, turn: Turn, tools: Tools, stream: bool) -> None:
        self._turn, self._tools, self._stream = turn, tools, stream
        self._doubles: dict[int, tuple[Agent[Any], Agent[Any]]] = {}

    def double_of(self, agent: Agent[Any]) -> Agent[Any]:
        if id(agent) in self._doubles:  # Handoffs can go round in a circle.
            return self._doubles[id(agent)][1]
        double = copy.copy(agent)
        self._doubles[id(agent)] = agent, double

        async def all_tools(context: RunContextWrapper[Any]) -> list[Tool]:
            found = map(_checked, await agent.get_all_tools(context))
            return [self._recorded(t) if isinstance(t, FunctionTool) else t for t in found]

        # Not `tools`, which lacks those of MCP servers.
        vars(double)["get_all_tools"] = all_tools
        if isinstance(agent.model, Model):
            double.model = RecordedModel(agent.model, self._turn, self._stream)
        double.handoffs = [
            self.double_of(each) if isinstance(each, Agent) else self._redirected(each)
            for each in agent.handoffs
        ]
        return double

    def _redirected(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        async def invoke(context: RunContextWrapper[Any], arguments: str) -> Agent[Any]:
            return self.double_of(await handoff.on_invoke_handoff(context, arguments))

        return replace(handoff, on_invoke_handoff=invoke)

    def _recorded(self, tool: FunctionTool) -> FunctionTool:
        inner, outer, effect = copy.copy(tool), copy.copy(tool), tool.name in self._tools.effects
        if effect:
            # The SDK would tell the model to try again, after an error or a timeout of its own.
            set_function_tool_failure_error_function(inner, None)
            outer.timeout_seconds = None

        async def invoke(context: ToolContext[Any], text: str) -> Any:
            async def run() -> Any:
                token = IN_A_TOOL.set(True)
                try:
                    result = await inner.on_invoke_tool(context, text)
                except ModelBehaviorError as error:
                    if effect and str(error).startswith(f"Invalid JSON input for tool {tool.name}"):
                        raise NotHappened(str(error)) from None
                    raise
                finally:
                    IN_A_TOOL.reset(token)
                return to_jsonable_python(result, fallback=str)

            steps = self._turn.scope(context.tool_call_id)
            try:
                return await self._tools.call(steps, tool.name, arguments_in(text), run)
            except StepFailed as failed:
                if not effect:
                    raise
                return str(failed)

        async def needs_approval(context: RunContextWrapper[Any], given: Any, call: str) -> bool:
            """The SDK also asks when validation would change what the policy saw."""
            found = await evaluate_function_tool_approval(inner, context, json.dumps(given), call)
            return found.outcome != "invoke"

        outer.on_invoke_tool = invoke
        if callable(tool.needs_approval):
            outer.needs_approval = needs_approval
        return outer


def arguments_in(text: str | None) -> Any:
    try:
        return json.loads(text or "{}")
    except ValueError:
        return text


def reachable(agent: Agent[Any]) -> list[Agent[Any]]:
    """The agent and all that it can hand off to, as far as that is known before a run."""
    reached = [agent]
    for each in reached:
        for to in each.handoffs:
            target = to if isinstance(to, Agent) else to._agent_ref and to._agent_ref()
            if isinstance(target, Agent) and not any(target is known for known in reached):
                reached.append(target)
    return reached


def tool_names(agents: list[Agent[Any]]) -> list[str]:
    """This also refuses the tools that cannot be recorded."""
    tools = [_checked(tool) for agent in agents for tool in agent.tools]
    return [tool.name for tool in tools if isinstance(tool, FunctionTool)]


def _checked(tool: Tool) -> Tool:
    if isinstance(tool, _LOCAL) or (isinstance(tool, ShellTool) and tool.executor is not None):
        raise InvalidInput(
            f"A {type(tool).__name__} would run again in every replay. Make it a function tool, "
            "and list that in `effects`."
        )
    if (inner := getattr(tool, "_agent_instance", None)) is not None:
        nested = (tool for agent in reachable(inner) for tool in agent.tools)
        if any(getattr(each, "needs_approval", False) for each in nested):
            raise InvalidInput(
                f"The agent behind tool {tool.name!r} runs as one step, which cannot wait for "
                "approval. Hand off to that agent, or ask for approval of the tool itself."
            )
    return tool
