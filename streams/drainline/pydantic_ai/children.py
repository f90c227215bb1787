"""A child turn as a Pydantic AI tool."""

import asyncio
import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import replace
from typing import Annotated, Any

from pydantic import Field
from pydantic_ai import RunContext, Tool, ToolCallPart, ToolDefinition
from pydantic_ai.exceptions import ToolFailed

from drainline.authoring.delegation import PROMPT, ChildSession, Delegate, NothingDone, misplaced
from drainline.protocol.durations import Duration
from drainline.pydantic_ai import codec
from drainline.pydantic_ai.calls import current_run

_MARK = "drainline_child"
_CALL: ContextVar[ToolCallPart] = ContextVar("drainline_tool_call")


def child_tool(
    handler: str,
    *,
    description: str,
    name: str | None = None,
    session: ChildSession = None,
    timeout: Duration | None = None,
) -> Tool[Any]:
    """A tool that gives the model's prompt to this handler, as `turn.call` does.

    `name` defaults to the handler's. `session` is an id or a function of the turn, and by default
    each call has a fresh one.
    """
    child = Delegate(handler, handler if name is None else name, session, timeout)

    async def ask(prompt: Annotated[str, Field(description=PROMPT)]) -> str:
        if (run := current_run()) is None or (call := _CALL.get(None)) is None:
            raise misplaced(child.name)
        steps = run.for_tool(call.tool_call_id, call.tool_name, codec.arguments_of(call))
        try:
            answer = await child.ask(steps, run.shared.turn, prompt)
        except NothingDone as failure:
            raise ToolFailed(str(failure)) from None
        except asyncio.CancelledError:
            run.cut.append(call)
            raise
        run.happened.append(call)
        return answer

    return Tool(
        ask,
        name=child.name,
        description=description,
        metadata={_MARK: True},
        durable=False,  # A step can make no call.
        prepare=_untimed,
    )


async def _untimed(ctx: RunContext[Any], definition: ToolDefinition) -> ToolDefinition:
    """After the agent's `tool_timeout`, the model would be asked to try again.

    A dynamic toolset lists its tools in a step, where infinity would hide why it is refused.
    """
    return definition if current_run() is None else replace(definition, timeout=math.inf)


def is_child(tool: Tool[Any] | ToolDefinition) -> bool:
    return _MARK in (tool.metadata or {})


@contextmanager
def answering(call: ToolCallPart) -> Iterator[None]:
    """The tool's context lacks the call as the model made it, under any prefix."""
    token = _CALL.set(call)
    try:
        yield
    finally:
        _CALL.reset(token)
