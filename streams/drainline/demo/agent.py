"""The demo's agent. It needs no model: it counts, and can be made to wait for a slow tool."""

import asyncio
from pathlib import Path

from drainline import Pool, Turn


def build(name: str) -> Pool:
    pool = Pool(name)

    @pool.handler
    async def chat(turn: Turn) -> dict[str, object]:
        turn.history.append({"role": "user", "content": turn.input["text"]})
        if tool := turn.input.get("tool"):
            await _slow_tool(tool)
        turn.state["turns"] = turn.state.get("turns", 0) + 1
        return {"turn": turn.state["turns"]}

    return pool


async def _slow_tool(name: str) -> None:
    """Answers when the demo creates a file of this name, so the story never depends on timing."""
    while not Path(name).exists():
        await asyncio.sleep(0.05)
