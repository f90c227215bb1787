"""One streamed call of an OpenAI-compatible model, for the agents that use no framework."""

from collections import defaultdict
from typing import Any

from drainline import Turn


def function_tool(name: str, description: str, **types: str) -> dict[str, Any]:
    properties = {argument: {"type": kind} for argument, kind in types.items()}
    parameters = {"type": "object", "properties": properties, "required": list(types)}
    function = {"name": name, "description": description, "parameters": parameters}
    return {"type": "function", "function": function}


async def complete(turn: Turn, model: str, messages: list[Any], tools: list[Any]) -> dict[str, Any]:
    """Run this as a step. If it runs again, what it streamed before is withdrawn."""
    text, calls = "", defaultdict[int, dict[str, str]](lambda: defaultdict(str))
    request = {"model": model, "messages": messages, "tools": tools, "stream": True}
    async with await turn.deps.chat.completions.create(**request) as chunks:
        async for chunk in chunks:
            for delta in (choice.delta for choice in chunk.choices):
                if delta.content:
                    turn.stream(delta.content)
                    text += delta.content
                for part in delta.tool_calls or ():
                    call = calls[part.index]
                    call["id"] = part.id or call["id"]
                    call["name"] += getattr(part.function, "name", None) or ""
                    call["arguments"] += getattr(part.function, "arguments", None) or ""
    made = [{"id": c.pop("id"), "type": "function", "function": c} for c in calls.values()]
    return {"role": "assistant", "content": text} | ({"tool_calls": made} if made else {})
