"""Run an OpenAI Agents SDK agent, with its history in the session and its calls recorded."""

from drainline.errors import MissingExtra

try:
    from drainline.openai_agents.children import child_tool
    from drainline.openai_agents.running import add_agent, run_agent
except ModuleNotFoundError as error:
    raise MissingExtra("drainline.openai_agents", "openai-agents") from error

__all__ = ["add_agent", "child_tool", "run_agent"]
