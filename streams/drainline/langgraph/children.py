"""A child turn as a LangChain tool."""

from typing import Annotated

from langchain_core.tools import BaseTool, StructuredTool, ToolException

from drainline.authoring.delegation import PROMPT, ChildSession, Delegate, NothingDone
from drainline.errors import InvalidInput
from drainline.langgraph.nodes import current_node
from drainline.langgraph.run import RUN
from drainline.protocol.durations import Duration


def child_tool(
    handler: str,
    *,
    description: str,
    name: str | None = None,
    session: ChildSession = None,
    timeout: Duration | None = None,
) -> BaseTool:
    """A tool that gives the model's prompt to this handler, as `turn.call` does.

    `name` defaults to the handler's. `session` is an id or a function of the turn, and by default
    each call has a fresh one.
    """
    child = Delegate(handler, handler if name is None else name, session, timeout)

    def refuse(prompt: Annotated[str, PROMPT]) -> str:
        raise InvalidInput(
            f"The tool {child.name!r} calls a child turn, which only a graph that Drainline runs "
            "can do. Use `add_graph` or `run_graph`, and a `ToolNode` or `await tool.ainvoke(...)`."
        )

    async def ask(prompt: str) -> str:
        if (run := RUN.get(None)) is None:
            return refuse(prompt)
        try:
            return await child.ask(current_node(), run.turn, prompt)
        except NothingDone as failure:
            raise ToolException(str(failure)) from None

    return StructuredTool.from_function(
        refuse, ask, child.name, description, handle_tool_error=True
    )
