"""Keeps a tool's message true to the effects that have happened in its call."""

from typing import Any

from drainline.authoring.delegation import in_part
from drainline.langgraph.conversation import fields_of, text_of
from drainline.langgraph.run import Run
from drainline.langgraph.strands import ToolCall, Visit
from drainline.langgraph.values import within
from drainline.protocol.decide.children import completion_of, deeds
from drainline.protocol.decide.orphans import brief
from drainline.protocol.entries import Result
from drainline.protocol.trace import NOT_HAPPENED


def effects_in(run: Run, call: ToolCall) -> list[str]:
    """Those that a tool call has begun, by itself or in the graphs that it runs."""
    inside = (call, *(each for each in run.visits[call.task].calls if call in each.outwards()))
    own = {id for each in inside for id in each.effects}
    nested = [
        id
        for id, task in run.tasks.items()
        if call.id in task.tool_calls and f":{call.task}|" in task.namespace
    ]
    ids = own.union(run.effects_of(nested))
    return [id for id in run.notes.trace.intents if id in ids]


def mend(run: Run, visit: Visit, output: Any) -> None:
    """Reword the failure of a tool whose effect has happened. A model would only try it again.

    `handle_tool_errors`, middleware and nodes of users' own all turn errors into messages, so this
    changes the message, on its way to the state or to a model.
    """
    if visit.stale or not (visit.calls and run.notes.trace.intents):
        return
    answers = [each for each in within(output) if fields_of(each).get("tool_call_id")]
    for call in reversed(visit.calls):
        found = [n for n, each in enumerate(answers) if fields_of(each)["tool_call_id"] == call.id]
        if not found:
            continue
        fields = fields_of(answers.pop(found[-1]))
        if (call.failed or fields.get("status") == "error") and (account := _account(run, call)):
            fields["content"] = account
            if "status" in fields:
                fields["status"] = "success"


def _account(run: Run, call: ToolCall) -> str | None:
    trace, lines = run.notes.trace, []
    ids = effects_in(run, call)
    if all(trace.status(id) == NOT_HAPPENED for id in ids):
        return None
    for id in ids:
        name, done = trace.intents[id].name, trace.done.get(id)
        if trace.children.get(id):
            lines.append(f"{name} has begun, and is being cancelled. It may have acted.")
        elif not isinstance(done, Result):
            lines.append(f"{name} has begun, and runs to its end.")
        elif not done.happened:
            lines.append(f"{name} did not happen.")
        elif done.completion is not None and done.error is not None:
            lines.append(f"{name}: {in_part(deeds(completion_of(done)))}")
        elif result := text_of(brief(done.result)):
            lines.append(f"{name} succeeded, with this result: {result}")
        else:
            lines.append(f"{name} succeeded.")
    first = "This call took effect, and must not be repeated. The tool stopped after this:"
    return "\n".join([first, *lines])
