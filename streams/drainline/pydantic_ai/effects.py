"""Tools that change the world. A model is never told that one failed once it has happened."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from pydantic import ValidationError
from pydantic_ai import RunContext, ToolCallPart, ToolsetTool, WrapperToolset
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import (
    ApprovalRequired,
    CallDeferred,
    ModelRetry,
    RunCancelled,
    ToolFailed,
    ToolFailedError,
    ToolRetryError,
    UserError,
)

from drainline.authoring.effect import NotHappened
from drainline.authoring.tools import withheld
from drainline.errors import StepFailed
from drainline.pydantic_ai import codec, failures
from drainline.pydantic_ai.calls import CURRENT, Acting, Additions, Run, current_run, inside

_UNAPPROVED = "The tool asked for approval."
_STOPPED = "The tool was not run. "
_DEFERRED = "This call was handed on, and must not be repeated. Its result has not come."
_ASKS_AGAIN = (
    *(ModelRetry, ToolFailed, ToolRetryError, ToolFailedError, ValidationError, RunCancelled),
    *(ApprovalRequired, CallDeferred),
)
"""The run would go on as if the tool had not succeeded."""


async def perform(
    run: Run, ctx: RunContext[Any], call: ToolCallPart, execute: Callable[[], Awaitable[Any]]
) -> Any:
    """`execute` runs the tool between its hooks."""
    counted = False

    async def act() -> Any:
        nonlocal counted
        acting = Acting(call, Additions(ctx))
        result, error = await _outcome(acting, execute)
        counted = acting.returned
        extras = {"raises": failures.describe(error)} if error else {}
        try:
            return codec.dump_effect(result, extras | acting.additions.dump())
        except Exception as refusal:  # A model's own serializer can raise anything.
            return codec.dump_effect(withheld(call.tool_name, refusal), extras)

    steps = run.for_tool(call.tool_call_id, call.tool_name, codec.arguments_of(call))
    try:
        stored = await run.tools.call(steps, call.tool_name, call.args_as_dict(), act)
    except StepFailed as failed:
        raise _refusal(failed) from None
    except asyncio.CancelledError:
        run.cut.append(call)
        raise
    run.happened.append(call)
    result, extras = codec.load_effect(stored)
    Additions.apply(ctx, extras)
    if "raises" in extras:
        raise failures.revived(StepFailed(call.tool_name, extras["raises"], happened=True))
    if not counted:
        ctx.usage.tool_calls += 1  # The framework counts only those that it sees run.
    return result


async def _outcome(
    acting: Acting, execute: Callable[[], Awaitable[Any]]
) -> tuple[Any, Exception | None]:
    """The result of a tool that has acted, and what the run must raise all the same."""
    try:
        with inside(acting):
            result = await execute()
    except Exception as error:
        if acting.returned:
            return withheld(acting.call.tool_name, error), None if isinstance(
                error, _ASKS_AGAIN
            ) else error
        if isinstance(error, ApprovalRequired) and error.metadata is None:
            raise NotHappened(_UNAPPROVED) from None
        if isinstance(error, NotHappened):
            raise
        if isinstance(error, ApprovalRequired) or not acting.began:
            raise NotHappened(_STOPPED + failures.describe(error)) from error
        if isinstance(error, CallDeferred):
            return _DEFERRED, error
        raise
    if acting.error is not None:
        raise acting.error  # A hook has made a result of it, but cannot know what happened.
    return result, None


def _refusal(failed: StepFailed) -> Exception:
    if failed.error.endswith(_UNAPPROVED):
        return ApprovalRequired()
    _, stopped, cause = failed.error.partition(_STOPPED)
    return failures.revived(StepFailed(failed.step, cause)) if stopped else ToolFailed(str(failed))


def acting_on(call: ToolCallPart) -> Acting | None:
    acting = CURRENT.get()
    return acting if isinstance(acting, Acting) and acting.call is call else None


class WithAdditions(WrapperToolset[Any]):
    """Gives an effect's tool the usage and the queue that are recorded with it."""

    async def call_tool(
        self, name: str, tool_args: dict[str, Any], ctx: RunContext[Any], tool: ToolsetTool[Any]
    ) -> Any:
        acting = CURRENT.get()
        if isinstance(acting, Acting) and acting.call.tool_call_id == ctx.tool_call_id:
            own = acting.additions
            ctx = replace(ctx, usage=own.usage, pending_messages=own.enqueued)
        return await super().call_tool(name, tool_args, ctx, tool)


class Truthful(AbstractCapability[Any]):
    """Stands outside the application's `wrap_tool_execute` hooks, which stand outside an effect."""

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="outermost", wraps=(AbstractCapability,))

    async def wrap_tool_execute(
        self, ctx: RunContext[Any], *, call: ToolCallPart, handler: Any, **more: Any
    ) -> Any:
        if (run := current_run()) is None:
            return await handler(more["args"])
        try:
            result = await handler(more["args"])
        except _ASKS_AGAIN as error:
            _refuse_cut(run, call)
            if isinstance(error, CallDeferred) or not any(each is call for each in run.happened):
                raise
            return withheld(call.tool_name, error)
        _refuse_cut(run, call)
        return result


def _refuse_cut(run: Run, call: ToolCallPart) -> None:
    if any(each is call for each in run.cut):
        raise UserError(
            f"A hook stopped waiting for the effect {call.tool_name!r}, which goes on, so the "
            "model cannot be told how it ended. Give it a `timeout` in `effects`, or in "
            "`child_tool`, instead."
        )
