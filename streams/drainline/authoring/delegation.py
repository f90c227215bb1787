"""A child turn as a tool of a model, whatever the framework."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from drainline.authoring.steps import Steps
from drainline.authoring.turn import Turn
from drainline.errors import CallFailed, InvalidInput
from drainline.protocol import jsonvalue, limits
from drainline.protocol.decide.children import deeds
from drainline.protocol.durations import Duration, to_ms

ChildSession = str | Callable[[Turn], str] | None

PROMPT = "The whole task, with all that is needed for it. This conversation is not passed on."
"""Describes the tool's one argument to the model."""

_IN_PART = "This call took effect in part, and must not be repeated."
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")


class NothingDone(Exception):
    """The child ended without any effect, so a model may be told that it failed."""


@dataclass(frozen=True)
class Delegate:
    handler: str
    name: str
    session: ChildSession
    timeout: Duration | None

    def __post_init__(self) -> None:
        limits.check_name(self.handler, "handler")
        if not (isinstance(self.name, str) and _TOOL_NAME.fullmatch(self.name)):
            raise InvalidInput(
                f"Models take no tool named {self.name!r:.80}. Give a `name` of up to 64 letters, "
                "digits, hyphens and underscores."
            )
        if self.session is not None and not callable(self.session):
            limits.check_id(self.session, "session id")
        if self.timeout is not None:
            to_ms(self.timeout, "timeout")

    async def ask(self, steps: Steps, turn: Turn, prompt: str) -> str:
        """What the model is to be told. Raises `NothingDone`."""
        session = self.session(turn) if callable(self.session) else self.session
        try:
            output = await steps.call(
                self.name, session, prompt, handler=self.handler, timeout=self.timeout
            )
        except CallFailed as failed:
            ending = f"It ended as {failed.completion.outcome}: {failed.completion.error}"
            if not failed.happened:
                raise NothingDone(f"The sub-agent changed nothing. {ending}") from None
            return f"{in_part(deeds(failed.completion))} {ending}"
        return output if isinstance(output, str) else str(jsonvalue.dumps(output))


def in_part(done: list[str]) -> str:
    """Of a child that acted and did not complete. A model that hears of a failure tries again."""
    return f"{_IN_PART} The sub-agent stopped after this: {', '.join(done) or 'an effect'}."


def misplaced(name: str) -> InvalidInput:
    return InvalidInput(
        f"The tool {name!r} calls a child turn, which only an agent that Drainline runs can do. "
        "Give it to the agent of `add_agent` or `run_agent`, and not to one inside another tool."
    )


def listed(name: str) -> InvalidInput:
    return InvalidInput(
        f"effects has {name!r}, which calls a child turn, and so runs once already. Leave it out, "
        "and list the child's own tools where its agent is added."
    )
