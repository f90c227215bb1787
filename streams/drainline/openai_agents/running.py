"""One turn as one run of an agent."""

from dataclasses import replace
from typing import Any

from agents import Agent, Model, RunConfig, RunContextWrapper, Runner, RunResult, TResponseInputItem
from pydantic_core import to_jsonable_python

from drainline.authoring.pool import Pool
from drainline.authoring.tools import Effects, Tools, objection, prompt_in
from drainline.authoring.turn import Turn
from drainline.errors import InvalidInput
from drainline.openai_agents.cast import Cast, arguments_in, reachable, tool_names
from drainline.openai_agents.models import RecordedModel, RecordedProvider


def add_agent(pool: Pool, agent: Agent[Any], *, effects: Effects = (), stream: bool = True) -> None:
    """Make an agent the pool's handler. The input is its prompt, and `turn.deps` its `context`."""
    tools, reached = Tools(effects), reachable(agent)
    marked = tools.effects
    if not any(each.mcp_servers for each in reached):
        tools.require(tool_names(reached))

    @pool.handler
    async def handle(turn: Turn) -> Any:
        text = prompt_in(turn.input)
        done = await run_agent(turn, agent, text, effects=marked, stream=stream, context=turn.deps)
        return to_jsonable_python(done.final_output)


async def run_agent(
    turn: Turn,
    agent: Agent[Any],
    prompt: str | list[TResponseInputItem],
    *,
    effects: Effects = (),
    stream: bool = True,
    **options: Any,
) -> RunResult:
    """Run an agent inside your own handler, on `turn.history`. `options` go to `Runner.run`."""
    if options.get("session") is not None:
        raise InvalidInput("The conversation is kept in turn.history. Leave `session` out.")
    given = options.pop("run_config", None) or {}
    config = RunConfig(**given) if isinstance(given, dict) else given
    config = replace(config, model_provider=RecordedProvider(config.model_provider, turn, stream))
    if isinstance(config.model, Model):
        config.model = RecordedModel(config.model, turn, stream)
    if config.sandbox is not None:
        raise InvalidInput(
            "A sandbox's tools would run again in every replay. Leave `sandbox` out."
        )
    tools, reached = Tools(effects), reachable(agent)
    if tools.effects.keys() - (names := tool_names(reached)):
        context = RunContextWrapper(options.get("context"))
        served = [tool.name for each in reached for tool in await each.get_mcp_tools(context)]
        tools.require([*names, *served])
    start = Cast(turn, tools, stream).double_of(agent)
    asked: list[Any] = [{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt
    done = await Runner.run(start, [*turn.history, *asked], run_config=config, **options)
    while done.interruptions:
        state = done.to_state()
        for call in done.interruptions:
            steps, name = turn.scope(call.call_id or "tool"), call.name or "tool"
            if (reason := await objection(steps, name, arguments_in(call.arguments))) is None:
                state.approve(call)
            else:
                state.reject(call, rejection_message=reason)
        options.pop("context", None)  # The state has it, with the usage so far.
        done = await Runner.run(start, state, run_config=config, **options)
    turn.history = to_jsonable_python(done.to_input_list())
    usage = done.context_wrapper.usage
    turn.annotate(input_tokens=usage.input_tokens, output_tokens=usage.output_tokens)
    return done
