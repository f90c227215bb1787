"""Copies of agents for one run, whose models and function tools are recorded."""

import copy
import weakref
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
from agents._public_agent import get_public_agent, set_public_agent

from drainline.authoring.delegation import listed, misplaced
from drainline.authoring.effect import NotHappened
from drainline.authoring.runs import AgentRun
from drainline.authoring.tools import Tools
from drainline.errors import InvalidInput
from drainline.openai_agents.children import child_of
from drainline.openai_agents.models import Models, RecordedModel
from drainline.openai_agents.tools import RecordedTool, arguments_in, cannot_wait, shown_arguments

_LOCAL = ApplyPatchTool, ComputerTool, CustomTool, LocalShellTool
_RECORDED = "_drainline_recorded"


class AgentCopies:
    def __init__(self, run: AgentRun, tools: Tools, models: Models) -> None:
        self._run, self._tools, self._models = run, tools, models
        self._doubles: dict[int, Agent[Any]] = {}

    def double_of(self, agent: Agent[Any]) -> Agent[Any]:
        agent = get_public_agent(agent)  # A hook or an error may have handed out a double.
        if id(agent) in self._doubles:  # Handoffs can go round in a circle.
            return self._doubles[id(agent)]
        double = self._doubles[id(agent)] = set_public_agent(copy.copy(agent), agent)

        async def all_tools(context: RunContextWrapper[Any]) -> list[Tool]:
            """With those of MCP servers, and any that a hook has added."""
            found = await type(agent).get_all_tools(double, context)
            return [self._recorded(tool, agent) for tool in found]

        vars(double)["get_all_tools"] = all_tools
        double.tools = [self._recorded(tool, agent) for tool in agent.tools]
        if isinstance(agent.model, Model):
            double.model = RecordedModel(agent.model, self._models)
        double.handoffs = [
            self.double_of(each) if isinstance(each, Agent) else self._redirected(each)
            for each in agent.handoffs
        ]
        return double

    def _redirected(self, handoff: Handoff[Any, Any]) -> Handoff[Any, Any]:
        name, target, double = handoff.tool_name, _target(handoff), copy.copy(handoff)

        async def invoke(context: RunContextWrapper[Any], text: str) -> Agent[Any]:
            if target is None or name not in self._tools.effects:
                return self.double_of(await handoff.on_invoke_handoff(context, text))

            async def run() -> str:
                await self._models.let_guardrails_catch_up()
                try:
                    return handoff.get_transfer_message(
                        await handoff.on_invoke_handoff(context, text)
                    )
                except ModelBehaviorError as error:
                    if str(error).startswith("Invalid JSON"):
                        raise NotHappened(str(error)) from None
                    raise

            steps = self._run.for_tool("handoff", name, shown_arguments(text))
            await self._tools.call(steps, name, arguments_in(text), run)
            return self.double_of(target)

        double.on_invoke_handoff = invoke
        double._agent_ref = None if target is None else weakref.ref(self.double_of(target))
        return double

    def _recorded(self, tool: Tool, agent: Agent[Any]) -> Tool:
        if not isinstance(_checked(tool, self._tools), FunctionTool) or _RECORDED in vars(tool):
            return tool
        assert isinstance(tool, FunctionTool)
        outer = RecordedTool(tool, agent.output_type, self._run, self._tools, self._models).outer
        vars(outer)[_RECORDED] = True
        return outer


def reachable(agent: Agent[Any]) -> list[Agent[Any]]:
    """The agent and all that it can hand off to, as far as that is known before a run."""
    reached = [agent]
    for each in reached:
        for to in each.handoffs:
            target = to if isinstance(to, Agent) else _target(to)
            if target is not None and not any(target is known for known in reached):
                reached.append(target)
    return reached


def tool_names(agents: list[Agent[Any]], tools: Tools) -> list[str]:
    """Those that can be effects. This also refuses the tools that cannot be recorded."""
    found = [_checked(tool, tools) for agent in agents for tool in agent.tools]
    handoffs = [to for agent in agents for to in agent.handoffs if isinstance(to, Handoff)]
    names = [tool.name for tool in found if isinstance(tool, FunctionTool)]
    return names + [to.tool_name for to in handoffs if _target(to) is not None]


def _target(handoff: Handoff[Any, Any]) -> Agent[Any] | None:
    target = handoff._agent_ref and handoff._agent_ref()
    return target if isinstance(target, Agent) else None


def _checked(tool: Tool, tools: Tools) -> Tool:
    if isinstance(tool, _LOCAL) or (isinstance(tool, ShellTool) and tool.executor is not None):
        raise InvalidInput(
            f"A {type(tool).__name__} would run again in every replay. Make it a function tool, "
            "and list that in `effects`."
        )
    if child_of(tool) and tool.name in tools.effects:
        raise listed(tool.name)
    for inner in _inside(tool):
        assert isinstance(tool, FunctionTool)
        if child_of(inner):
            raise misplaced(inner.name)
        if getattr(inner, "needs_approval", False):
            raise cannot_wait(tool)
        if inner.name in tools.effects and tool.name not in tools.effects:
            raise InvalidInput(
                f"The agent behind tool {tool.name!r} has the effect {inner.name!r}, but runs as "
                f"one step, which may run twice. List {tool.name!r} in `effects`, or hand off."
            )
    return tool


def _inside(tool: Tool) -> list[Tool]:
    """The tools of an agent that is a tool, at any depth."""
    found = [tool]
    for each in found:
        if (agent := getattr(each, "_agent_instance", None)) is not None:
            nested = [inner for reached in reachable(agent) for inner in reached.tools]
            found += [inner for inner in nested if not any(inner is known for known in found)]
    return found[1:]
