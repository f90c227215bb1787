"""The support agent on Pydantic AI."""

import shop
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel

from drainline import Pool, current_effect
from drainline.pydantic_ai import add_agent

agent = Agent(OpenAIChatModel(shop.MODEL), instructions=shop.INSTRUCTIONS, tools=[shop.look_up])


@agent.tool_plain(requires_approval=True)
def refund(order: int) -> str:
    """Pay an order back."""
    return shop.pay_back(current_effect(), order)


pool = Pool(shop.POOL)
add_agent(pool, agent, effects={"refund": {"reconcile": shop.was_paid_back}})
