"""A support agent with no framework: a tool loop, streaming, approval and a fenced refund."""

import json
from typing import Any

import shop
from chat import complete, function_tool
from openai import AsyncOpenAI
from pydantic import BaseModel

from drainline import Pool, Steps, Turn

TOOLS = [
    function_tool("look_up", "Tell the state of an order.", order="integer"),
    function_tool("refund", "Pay an order back.", order="integer"),
]
MOST_ROUNDS = 10

pool = Pool(shop.POOL, lifespan=AsyncOpenAI())


class Message(BaseModel):
    text: str


@pool.handler(input=Message)
async def chat(turn: Turn) -> str:
    turn.history.append({"role": "user", "content": turn.input.text})
    for _ in range(MOST_ROUNDS):
        messages = [{"role": "system", "content": shop.INSTRUCTIONS}, *turn.history]
        reply = await turn.step("model", complete, turn, shop.MODEL, messages, TOOLS)
        turn.history.append(reply)
        if not reply.get("tool_calls"):
            return str(reply["content"])
        for call in reply["tool_calls"]:
            result = await use_tool(turn, call["function"])
            turn.history.append({"role": "tool", "tool_call_id": call["id"], "content": result})
    raise RuntimeError(f"The model was still calling tools after {MOST_ROUNDS} rounds.")


async def use_tool(steps: Steps, call: dict[str, str]) -> Any:
    try:
        order = int(json.loads(call["arguments"])["order"])
    except (KeyError, TypeError, ValueError):
        return 'The arguments must be {"order": NUMBER}.'
    if call["name"] == "look_up":
        return await steps.step("look_up", shop.look_up, order)
    if call["name"] != "refund":
        return "There is no such tool."
    if await steps.wait_for("approval", request={"refund": order}) is not True:
        return "A supervisor declined the refund."
    return await steps.effect("refund", shop.pay_back, order, reconcile=shop.was_paid_back)
