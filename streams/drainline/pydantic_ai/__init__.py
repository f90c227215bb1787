"""Run a Pydantic AI agent, with its history in the session and its calls as steps or effects."""

from drainline.errors import MissingExtra

try:
    from drainline.pydantic_ai.children import child_tool
    from drainline.pydantic_ai.running import add_agent, run_agent
except ModuleNotFoundError as error:
    raise MissingExtra("drainline.pydantic_ai", "pydantic-ai") from error

__all__ = ["add_agent", "child_tool", "run_agent"]
