"""Drainline as one of Pydantic AI's durable execution engines."""

import hashlib
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from pydantic import TypeAdapter
from pydantic_ai import ApprovalRequired, RunContext, ToolCallPart, ToolDefinition, ToolReturn
from pydantic_ai.durable_exec import (
    JSON_CODEC,
    BaseDurabilityCapability,
    DurabilityEngineSpec,
    DurableOperationId,
    EventStreamHandlerId,
    JournalCallableOperationBackend,
    RoleBasedOperationConfig,
    conversation_id_from_run_id,
)
from pydantic_ai.exceptions import ToolFailed
from pydantic_core import to_jsonable_python

from drainline.authoring.effect import NotHappened
from drainline.authoring.steps import Steps
from drainline.authoring.tools import Tools
from drainline.errors import ReplayMismatch, StepFailed
from drainline.pydantic_ai import failures

_UNAPPROVED = "The tool asked for approval."
_LONGEST_NAME = 120


@dataclass
class Run:
    steps: Steps
    tools: Tools
    names: list[str]
    """Of the tools that are known before the run."""
    id: str
    began: datetime
    checked: bool = False
    nested: int = 0
    """How many runs have asked for an id."""


RUN: ContextVar[Run | None] = ContextVar("drainline_agent_run", default=None)
"""None inside a step, which can have no steps of its own."""


class Durability(BaseDurabilityCapability[Any]):
    engine_spec = DurabilityEngineSpec(
        engine_name="Drainline",
        durable_unit_noun="step",
        durable_container_noun="turn",
        codec=JSON_CODEC,
        toolset_lifecycles={
            "function": "enter-always",
            "mcp": "enter-in-durable-unit",
            "dynamic": "enter-never",
        },
        # These would run outside any step, and so again in every replay.
        unsupported_runtime_toolset_kinds=frozenset({"function", "mcp", "dynamic"}),
        nondeterminism_error_types=(ReplayMismatch,),
    )

    @property
    def in_durable_context(self) -> bool:
        return RUN.get() is not None

    def get_default_run_id(self) -> str | None:
        if (run := RUN.get()) is None:
            return None
        run.nested += 1
        return f"{run.id}:{run.nested}"

    def get_default_conversation_id(self, run_id: str) -> str | None:
        return conversation_id_from_run_id(run_id) if self.in_durable_context else None

    async def get_run_start_time(self, run_id: str) -> datetime | None:
        return run.began if (run := RUN.get()) else None

    async def prepare_tools(
        self, ctx: RunContext[Any], tool_defs: list[ToolDefinition]
    ) -> list[ToolDefinition]:
        if (run := RUN.get()) and not run.checked:
            run.checked = True
            run.tools.require([*run.names, *(tool.name for tool in tool_defs)])
        return await super().prepare_tools(ctx, tool_defs)

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, handler: Any, **more: Any
    ) -> Any:
        """Effects begin here, where every toolset's calls pass under the names that models use."""
        run = RUN.get()
        if run is None or call.tool_name not in run.tools.effects:
            return await super().wrap_tool_execute(ctx, call=call, handler=handler, **more)

        async def act() -> Any:
            try:
                with _inside_a_call():
                    return to_jsonable_python(await handler(more["args"]), bytes_mode="base64")
            except ApprovalRequired:
                raise NotHappened(_UNAPPROVED) from None

        steps = _scoped(run, call.tool_call_id)
        try:
            result = await run.tools.call(steps, call.tool_name, call.args_as_dict(), act)
        except StepFailed as failed:
            if failed.error.endswith(_UNAPPROVED):
                raise ApprovalRequired from None
            raise ToolFailed(str(failed)) from None
        rich = isinstance(result, dict) and result.get("kind") == "tool-return"
        return TypeAdapter(ToolReturn).validate_python(result) if rich else result

    def get_durable_operation_backend(self) -> "_Backend":
        config = RoleBasedOperationConfig[Any](model={}, event={}, capability={}, tool={})
        return _Backend(agent_name=self.name, default_model_id=self.default_model_id, config=config)


class _Backend(JournalCallableOperationBackend[Any]):
    async def execute(
        self,
        *,
        operation_id: DurableOperationId,
        name: str,
        body: Callable[[], Awaitable[object]],
        cache_key: tuple[object, ...],
        config: Any,
    ) -> object:
        run = RUN.get()
        if run is None or isinstance(operation_id, EventStreamHandlerId):
            return await body()  # Text is streamed inside the model's step, and the rest is unused.

        async def unit() -> object:
            with _inside_a_call(), failures.described():
                return await body()

        # Concurrent tool calls start in any order, so each has a scope.
        call = next((part.tool_call_id for part in cache_key if isinstance(part, RunContext)), None)
        try:
            return await _scoped(run, call).step(_short(name), unit)
        except StepFailed as failed:
            raise failures.revived(failed) from failed.__cause__


@contextmanager
def _inside_a_call() -> Iterator[None]:
    token = RUN.set(None)
    try:
        yield
    finally:
        RUN.reset(token)


def _scoped(run: Run, call: str | None) -> Steps:
    return run.steps.scope(_short(call)) if call else run.steps


def _short(name: str) -> str:
    if len(name.encode()) <= _LONGEST_NAME:
        return name
    return f"{name[:20]}...{hashlib.sha256(name.encode()).hexdigest()[:32]}"
