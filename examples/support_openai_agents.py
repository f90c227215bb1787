"""The support agent on the OpenAI Agents SDK."""

import shop
from agents import Agent, function_tool, set_default_openai_api, set_tracing_disabled

from drainline import Pool, current_effect
from drainline.openai_agents import add_agent

set_default_openai_api("chat_completions")  # Which every compatible server has.
set_tracing_disabled(True)  # Or the SDK sends traces to OpenAI, whatever the endpoint.


@function_tool(needs_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    return shop.pay_back(current_effect(), order)


tools = [function_tool(shop.look_up), refund]
agent = Agent(name="support", instructions=shop.INSTRUCTIONS, model=shop.MODEL, tools=tools)

pool = Pool(shop.POOL)
add_agent(pool, agent, effects={"refund": {"reconcile": shop.was_paid_back}})
