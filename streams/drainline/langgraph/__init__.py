"""Run a LangGraph graph, with its checkpoints in the session."""

from drainline.errors import MissingExtra

try:
    from drainline.langgraph.children import child_tool
    from drainline.langgraph.nodes import Node, current_node
    from drainline.langgraph.running import add_graph, run_graph
except ModuleNotFoundError as error:
    raise MissingExtra("drainline.langgraph", "langgraph") from error

__all__ = ["Node", "add_graph", "child_tool", "current_node", "run_graph"]
