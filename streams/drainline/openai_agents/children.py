"""A child turn as a function tool of the OpenAI Agents SDK."""

from dataclasses import dataclass
from typing import Any

from agents import FunctionTool, Tool
from agents.tool_context import ToolContext

from drainline.authoring.delegation import PROMPT, ChildSession, Delegate, misplaced
from drainline.protocol.durations import Duration


def child_tool(
    handler: str,
    *,
    description: str,
    name: str | None = None,
    session: ChildSession = None,
    timeout: Duration | None = None,
) -> FunctionTool:
    """A tool that gives the model's prompt to this handler, as `turn.call` does.

    `name` defaults to the handler's. `session` is an id or a function of the turn, and by default
    each call has a fresh one.
    """
    child = Delegate(handler, handler if name is None else name, session, timeout)
    properties = {"prompt": {"type": "string", "description": PROMPT}}
    schema = {"type": "object", "properties": properties, "required": ["prompt"]}
    return FunctionTool(child.name, description, schema, _Unbound(child))


def child_of(tool: Tool) -> Delegate | None:
    invoke = getattr(tool, "on_invoke_tool", None)
    return invoke.child if isinstance(invoke, _Unbound) else None


@dataclass(frozen=True)
class _Unbound:
    """A run on Drainline puts its own function in this one's place."""

    child: Delegate

    async def __call__(self, context: ToolContext[Any], text: str) -> str:
        raise misplaced(self.child.name)
