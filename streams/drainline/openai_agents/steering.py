"""Messages that are sent during a run, folded into it before the next call of the model."""

import inspect
from dataclasses import replace
from typing import Any

from agents import Agent, RunConfig
from agents.run_config import CallModelData, ModelInputData

from drainline.authoring.runs import AgentRun
from drainline.errors import InvalidInput
from drainline.openai_agents.models import IN_A_TOOL


class Steering:
    """The SDK forgets what a filter adds, so each message is put back behind what preceded it."""

    def __init__(self, run: AgentRun) -> None:
        self._run = run
        self._added: list[tuple[Any, list[Any]]] = []

    def configure(self, config: RunConfig, agent: Agent[Any], options: dict[str, Any]) -> RunConfig:
        if agent.input_guardrails or config.input_guardrails:
            raise InvalidInput("Input guardrails would not see what `steer` adds. Use only one.")
        if any(
            map(
                options.get,
                ("conversation_id", "previous_response_id", "auto_previous_response_id"),
            )
        ):
            raise InvalidInput("`steer` needs the conversation here, not on the server. Use one.")
        theirs = config.call_model_input_filter

        async def fold_in(call: CallModelData[Any]) -> ModelInputData:
            data = call.model_data
            if not IN_A_TOOL.get():
                if prompts := await self._run.take_prompts():
                    messages = [{"role": "user", "content": prompt} for prompt in prompts]
                    self._added.append((data.input[-1] if data.input else None, messages))
                data = replace(data, input=self.woven_into(data.input))
            found = theirs(replace(call, model_data=data)) if theirs else data
            return await found if inspect.isawaitable(found) else found

        return replace(config, call_model_input_filter=fold_in)

    def woven_into(self, items: list[Any], *, answered: bool = False) -> list[Any]:
        """If a handoff has filtered a message's place out, it goes last, or before the answer."""
        behind: dict[int, list[Any]] = {}
        for anchor, messages in self._added:
            places = (n for n in reversed(range(len(items))) if _same(items[n], anchor))
            behind.setdefault(next(places, len(items) - 1 - answered), []).extend(messages)
        woven = list(behind.get(-1, ()))
        for place, item in enumerate(items):
            woven += [item, *behind.get(place, ())]
        return woven


def _same(item: Any, anchor: Any) -> bool:
    if isinstance(anchor, dict) and anchor.get("call_id"):
        return all(item.get(name) == anchor.get(name) for name in ("type", "call_id"))
    return bool(item == anchor)
