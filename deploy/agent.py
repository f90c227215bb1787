"""The example that the image runs. It asks for approval when a turn's text says "refund"."""

from typing import Any

from drainline import Pool, Turn

pool = Pool("support")


@pool.handler
async def chat(turn: Turn) -> dict[str, Any]:
    turn.history.append(turn.input["text"])
    if "refund" in turn.input["text"].lower():
        return {"approved": await turn.wait_for("approval", request=turn.input)}
    return {"text": f"That was message {len(turn.history)}."}
