"""Model calls as steps."""

from collections.abc import AsyncIterator
from contextvars import ContextVar
from typing import Any

from agents import Model, ModelBehaviorError, ModelProvider, ModelResponse, ModelSettings, Usage
from agents.items import TResponseStreamEvent
from openai.types.responses import Response, ResponseCompletedEvent, ResponseTextDeltaEvent

from drainline.authoring.turn import Turn

IN_A_TOOL = ContextVar("drainline_in_a_tool", default=False)
"""An agent that a tool runs inherits the provider, but is part of that tool's one step."""


class RecordedProvider(ModelProvider):
    def __init__(self, provider: ModelProvider, turn: Turn, stream: bool) -> None:
        self._provider, self._turn, self._stream = provider, turn, stream

    def get_model(self, model_name: str | None) -> Model:
        return RecordedModel(self._provider.get_model(model_name), self._turn, self._stream)

    async def aclose(self) -> None:
        await self._provider.aclose()


class RecordedModel(Model):
    def __init__(self, model: Model, turn: Turn, stream: bool) -> None:
        self._model, self._turn, self._stream = model, turn, stream
        self.model = getattr(model, "model", None)

    async def get_response(self, *arguments: Any, **options: Any) -> ModelResponse:
        if IN_A_TOOL.get():
            return await self._model.get_response(*arguments, **options)

        async def ask() -> dict[str, Any]:
            call = self._ask_streaming if self._stream else self._model.get_response
            response = await call(*arguments, **options)
            output = [item.model_dump(mode="json", exclude_unset=True) for item in response.output]
            return {"id": response.response_id, "output": output, "usage": _plain(response.usage)}

        recorded = await self._turn.step("model", ask)
        # As the OpenAI client builds them: compatible servers leave out fields that it requires.
        response = Response.model_construct(**recorded)
        return ModelResponse(response.output, _usage(response), recorded["id"])

    def stream_response(self, *args: Any, **options: Any) -> AsyncIterator[TResponseStreamEvent]:
        """Only an agent inside a tool is run this way."""
        return self._model.stream_response(*args, **options)

    def get_default_model_settings(self) -> ModelSettings | None:
        return self._model.get_default_model_settings()

    def _get_request_settings(self, settings: ModelSettings, **options: Any) -> ModelSettings:
        return self._model._get_request_settings(settings, **options)

    async def _cleanup_on_run_end(self, owner: object) -> None:
        await self._model._cleanup_on_run_end(owner)

    async def _ask_streaming(self, *arguments: Any, **options: Any) -> ModelResponse:
        final = None
        async for event in self._model.stream_response(*arguments, **options):
            if isinstance(event, ResponseTextDeltaEvent) and event.delta:
                self._turn.stream(event.delta)
            elif isinstance(event, ResponseCompletedEvent):
                final = event.response
        if final is None:
            raise ModelBehaviorError("The model's stream ended without a complete response.")
        return ModelResponse(final.output, _usage(final), final.id)


def _plain(usage: Usage) -> dict[str, Any]:
    counts = {name: getattr(usage, f"{name}_tokens") for name in ("input", "output", "total")}
    return {f"{name}_tokens": count for name, count in counts.items()} | {
        "input_tokens_details": usage.input_tokens_details.model_dump(),
        "output_tokens_details": usage.output_tokens_details.model_dump(),
    }


def _usage(response: Response) -> Usage:
    if (usage := response.usage) is None:
        return Usage(requests=1)
    return Usage(
        requests=1,
        input_tokens=usage.input_tokens,
        output_tokens=usage.output_tokens,
        total_tokens=usage.total_tokens,
        input_tokens_details=usage.input_tokens_details,
        output_tokens_details=usage.output_tokens_details,
    )
