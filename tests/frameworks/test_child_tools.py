"""A child turn as a tool, which must act alike on all three frameworks."""

import asyncio
import warnings
from contextlib import asynccontextmanager

import agents
import pydantic_ai
import pytest
from langchain_openai import ChatOpenAI
from langgraph.prebuilt import create_react_agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import drainline.langgraph
import drainline.openai_agents
import drainline.pydantic_ai
from drainline import InvalidInput, Pool
from drainline.testing import MemoryPool
from drainline.verify import verify
from tests.examples.model import scripted
from tests.frameworks.test_agents import client_of
from tests.support.memory_site import eventually

IN_PART = "took effect in part, and must not be repeated. The sub-agent stopped after this: pay."


class OnPydanticAi:
    adapter = drainline.pydantic_ai

    def __init__(self, client):
        self.client, self.add = client, self.adapter.add_agent

    def agent(self, *tools, **options):
        model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=self.client))
        return pydantic_ai.Agent(model, tools=tools, **options)

    async def run_bare(self, agent):
        async with agent.run_stream("Go.") as run:
            await run.get_output()


class OnOpenAiAgents(OnPydanticAi):
    adapter = drainline.openai_agents

    def agent(self, *tools, **options):
        model = agents.OpenAIChatCompletionsModel("m", self.client)
        return agents.Agent("a", model=model, tools=list(tools), **options)

    async def run_bare(self, agent):
        async for _ in agents.Runner.run_streamed(agent, "Go.").stream_events():
            pass


class OnLangGraph:
    """Each tool call is a task of its own."""

    adapter, version = drainline.langgraph, "v2"

    def __init__(self, client):
        self.client = client

    def agent(self, *tools):
        own = {"root_async_client": self.client, "async_client": self.client.chat.completions}
        model = ChatOpenAI(
            model="m", base_url=str(self.client.base_url), api_key="none", streaming=True, **own
        )
        with warnings.catch_warnings(action="ignore"):  # Its successor is in `langchain`.
            return create_react_agent(model, tools, version=self.version)

    def add(self, pool, graph, **options):
        self.adapter.add_graph(pool, graph, output=lambda s: s["messages"][-1].text, **options)

    async def run_bare(self, graph):
        await graph.ainvoke({"messages": "Go."})


class OnOneToolNode(OnLangGraph):
    version = "v1"


def only(*frameworks):
    return pytest.mark.parametrize("office", frameworks, indirect=True)


class Office:
    """The model gives each word of a prompt to `clerk`, who acts out the parts of that word."""

    def __init__(self, model, on):
        self.model, self.on, self.pool = model, on, Pool("p", concurrency=1)
        self.paid, self.broken, self.model_is_down = [], True, False
        model.script = self._reply
        model.usage = {"prompt_tokens": 10, "completion_tokens": 1, "total_tokens": 11}
        self.pool.handler(name="clerk")(self._clerk)

    def tool(self, handler="clerk", **options):
        return self.on.adapter.child_tool(handler, description="Asks a clerk.", **options)

    @asynccontextmanager
    async def open(self, agent=None):
        self.on.add(self.pool, agent or self.on.agent(self.tool()))
        async with MemoryPool(self.pool) as self.mem:
            yield self.mem
            assert (await verify(self.mem.log, "p")).violations == []
            assert await self.mem.client.turns(open=True) == []

    async def ask(self, prompt, **options):
        return await (await self.mem.client.submit("top", prompt, **options)).result("20s")

    async def waiting(self, count):
        """The handles of the children, once so many wait."""

        async def found():
            rows = await self.mem.client.turns(outcome="waiting")
            return len(rows) == count + 1 and [row for row in rows if row.session != "top"]

        return [self.mem.client.turn(row.session, row.turn_id) for row in await eventually(found)]

    async def children(self):
        return sorted(row.status for row in await self.mem.client.turns() if row.session != "top")

    def heard(self):
        return [each["content"] for each in self.model.asked[-1] if each["role"] == "tool"]

    def _reply(self, messages):
        if messages[-1]["role"] == "tool":
            assert not self.model_is_down
            return "Done."
        if (prompt := messages[-1]["content"]).endswith("?"):
            return "Yes."
        return [("clerk", {"prompt": word}) for word in prompt.removesuffix(".").split()]

    async def _clerk(self, turn):
        turn.annotate(input_tokens=100)
        turn.history.append(turn.input)
        if "pay" in turn.input:
            await turn.effect("pay", lambda _: self.paid.append(turn.input))
        if "wait" in turn.input:
            await turn.wait_for("go")
        if "fail" in turn.input and self.broken:
            raise ValueError("no ink")
        return list(turn.history) if "list" in turn.input else f"did {turn.input}"


@pytest.fixture(params=[OnPydanticAi, OnOpenAiAgents, OnLangGraph, OnOneToolNode])
async def office(request, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    async with scripted() as model, client_of(model) as client:
        yield Office(model, request.param(client))


async def test_children_run_side_by_side_in_one_slot_and_once_through_crashes(office):
    words = [f"pay-wait-{n}" for n in (1, 2, 2)]
    async with office.open() as mem:
        sent = await mem.client.submit("top", " ".join(words))
        for child in reversed(await office.waiting(3)):
            await mem.crash()
            await child.signal("go")
            await child.result("20s")
        done = await sent.result("20s")
        assert (done.output, await office.children()) == ("Done.", ["completed"] * 3)
    assert (sorted(office.paid), office.heard()) == (words, [f"did {word}" for word in words])
    own = 0 if isinstance(office.on, OnLangGraph) else 20
    assert (len(office.model.asked), done.annotations["input_tokens"]) == (2, 300 + own)


@pytest.mark.parametrize("hops", [0, 5, 10, 20, 40, 80])
async def test_a_crash_at_any_point_starts_no_second_child(office, hops):
    async with office.open() as mem:
        sent = await mem.client.submit("top", "a b")
        while not office.model.asked:
            await asyncio.sleep(0)
        for _ in range(4):
            for _ in range(hops * 3):
                await asyncio.sleep(0)
            await mem.crash()
        assert (await sent.result("20s")).output == "Done."
        assert await office.children() == ["completed"] * 2
    assert office.heard() == ["did a", "did b"]


async def test_an_agent_of_the_same_framework_is_a_child(office):
    office.on.add(office.pool, office.on.agent(), name="expert")
    async with office.open(office.on.agent(office.tool("expert", name="clerk"))):
        done = await office.ask("Really?.")
    assert (done.output, office.heard()) == ("Done.", ["Yes."])
    assert office.model.asked[1] == [{"role": "user", "content": "Really?"}]
    assert isinstance(office.on, OnLangGraph) or done.annotations["output_tokens"] == 3


async def test_an_approval_inside_a_child_is_asked_in_its_session(office):
    till, refunds = OnPydanticAi(office.on.client), []
    refund = pydantic_ai.Tool(
        lambda prompt: refunds.append(prompt) or "refunded", name="clerk", requires_approval=True
    )
    till.add(office.pool, till.agent(refund), name="till", effects=["clerk"])
    async with office.open(office.on.agent(office.tool("till", name="clerk"))) as mem:
        sent = await mem.client.submit("top", "seven")
        [child] = await office.waiting(1)
        assert ((await child.waiting()).request["arguments"], refunds) == ({"prompt": "seven"}, [])
        await child.signal("approval", True)
        assert (await sent.result("20s")).output == "Done."
    assert refunds == ["seven"]


async def test_a_named_session_keeps_its_conversation_and_json_is_shown_as_text(office):
    tool = office.tool(session=lambda turn: f"{turn.session}/clerk")
    async with office.open(office.on.agent(tool)) as mem:
        await office.ask("a")
        await office.ask("list")
        assert (await mem.client.session("top/clerk")).history == ["a", "list"]
    assert office.heard() == ["did a", '["a","list"]']


async def test_a_failure_is_plain_only_if_the_child_did_nothing(office):
    async with office.open():
        assert (await office.ask("fail pay-fail")).output == "Done."
    nothing, something = office.heard()
    assert "changed nothing. It ended as failed: ValueError: no ink" in nothing
    assert f"{IN_PART} It ended as failed: ValueError: no ink" in something


async def test_a_child_that_times_out_after_its_effect_is_not_a_plain_failure(office):
    async with office.open(office.on.agent(office.tool(timeout="5m"))) as mem:
        sent = await mem.client.submit("top", "pay-wait")
        await office.waiting(1)
        await mem.advance("6m")
        assert (await sent.result("20s")).output == "Done."
    assert IN_PART in office.heard()[0] and "timed out" in office.heard()[0]


async def test_a_cancel_goes_down_and_the_next_turn_hears_what_was_done(office):
    async with office.open() as mem:
        sent = await mem.client.submit("top", "pay-wait wait")
        await office.waiting(2)
        await sent.cancel()
        assert (await sent.result("20s")).outcome == "cancelled"
        assert await office.children() == ["cancelled"] * 2
        assert (await office.ask("Paid?")).output == "Yes."
    assert office.heard() == [f"This call {IN_PART}"]


@pytest.mark.parametrize("is_cut", [False, True])
async def test_the_turn_after_a_failure_hears_of_children_that_acted(office, is_cut, monkeypatch):
    office.model_is_down = True
    if is_cut:
        monkeypatch.setattr("drainline.protocol.decide.orphans.brief", lambda t, *_: t[:12])
    async with office.open():
        assert (await office.ask("pay fail pay-fail")).outcome == "failed"
        await office.ask("Paid?")
    assert len(office.heard()) == 2
    assert sum("in part, and must not be repeated" in each for each in office.heard()) == 1
    assert is_cut or sorted(office.heard()) == [f"This call {IN_PART}", "did pay"]
    assert office.model.asked[-1][0]["content"] == "pay fail pay-fail"


async def test_a_retry_reuses_one_child_and_resumes_the_other(office):
    async with office.open() as mem:
        sent = await mem.client.submit("top", "pay pay-wait", turn_id="t")

        async def one_has_ended():
            return await office.children() == ["completed", "waiting"]

        await eventually(one_has_ended)
        await sent.cancel()
        await sent.result("20s")
        retried = asyncio.create_task(mem.retry("top", "t"))
        await (await office.waiting(1))[0].signal("go")
        assert (await retried).output == "Done."
    assert (sorted(office.paid), office.heard()) == (
        ["pay", "pay-wait"],
        ["did pay", "did pay-wait"],
    )
    assert len(office.model.asked) == 2


async def test_a_retry_after_the_model_failed_repeats_no_effect_of_a_failed_child(office):
    office.model_is_down = True
    async with office.open() as mem:
        assert (await office.ask("pay-fail", turn_id="t")).outcome == "failed"
        office.model_is_down = office.broken = False
        assert (await mem.retry("top", "t")).output == "Done."
    assert office.paid == ["pay-fail"]
    assert office.heard() == ["did pay-fail"] or IN_PART in office.heard()[0]


async def test_malformed_arguments_go_back_to_the_model(office):
    office.model.script = ("clerk", {"task": 7}), "Sorry."
    async with office.open():
        assert ((await office.ask("Go.")).output, await office.children()) == ("Sorry.", [])
    assert "prompt" in office.heard()[0]


async def test_an_unknown_handler_fails_the_turn(office):
    async with office.open(office.on.agent(office.tool("nobody", name="clerk"))):
        assert "no handler 'nobody'" in (await office.ask("a")).error


async def test_outside_drainline_the_tool_says_where_it_belongs(office):
    with pytest.raises(Exception, match=r"calls a child turn, which only .* Drainline runs"):
        await office.on.run_bare(office.on.agent(office.tool()))


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"name": "a b"}, "no tool named"), ({"timeout": "soon"}, "timeout"), ({"session": ""}, "id")],
)
def test_bad_options_are_refused_at_once(options, cause):
    with pytest.raises(InvalidInput, match=cause):
        drainline.langgraph.child_tool("clerk", description="Asks.", **options)


@only(OnPydanticAi, OnOpenAiAgents)
async def test_it_cannot_be_listed_in_effects(office):
    with pytest.raises(InvalidInput, match="runs once already"):
        office.on.add(office.pool, office.on.agent(office.tool()), effects=["clerk"])


@only(OnPydanticAi, OnOpenAiAgents)
async def test_the_call_itself_can_need_approval(office):
    tool = office.tool()
    setattr(
        tool, "requires_approval" if type(office.on) is OnPydanticAi else "needs_approval", True
    )
    async with office.open(office.on.agent(tool)) as mem:
        sent = await mem.client.submit("top", "pay")
        assert (await sent.waiting()).request == {"tool": "clerk", "arguments": {"prompt": "pay"}}
        assert await office.children() == []
        await sent.signal("approval", True)
        await sent.result("20s")
    assert office.heard() == ["did pay"]


@only(OnPydanticAi)
async def test_it_works_in_a_toolset_and_outlasts_the_agents_tool_timeout(office):
    async def linger():
        await asyncio.sleep(0.2)  # The turn does not park meanwhile.

    tools = pydantic_ai.FunctionToolset([office.tool(name="inner")], id="office", timeout=0.01)
    agent = office.on.agent(linger, toolsets=[tools.renamed({"clerk": "inner"})])
    office.model.script = [("clerk", {"prompt": "pay"}), ("linger", {})], "Done."
    async with office.open(agent):
        done = await office.ask("Go.")
    assert done.error is None
    assert (office.heard()[0], office.paid) == ("did pay", ["pay"])


@only(OnPydanticAi)
async def test_a_dynamic_toolset_refuses_it_and_names_the_remedy(office):
    tools = pydantic_ai.FunctionToolset([office.tool()])
    made = pydantic_ai.toolsets.DynamicToolset(lambda _: tools, id="made")
    async with office.open(office.on.agent(toolsets=[made])):
        assert "move the tool to a static `FunctionToolset`" in (await office.ask("a")).error


@only(OnPydanticAi)
async def test_it_cannot_be_listed_in_effects_under_another_name(office):
    tools = pydantic_ai.FunctionToolset([office.tool(name="inner")], id="office")
    agent = office.on.agent(toolsets=[tools.renamed({"clerk": "inner"})])
    office.on.add(office.pool, agent, effects=["clerk"], name="lead")
    async with office.open():
        done = await office.ask("a", handler="lead")
    assert ("runs once already" in done.error, done.effects) == (True, [])


@only(OnPydanticAi)
async def test_a_hook_cannot_have_the_model_call_a_child_again(office):
    class Picky(pydantic_ai.capabilities.AbstractCapability):
        async def after_tool_execute(self, ctx, **_):
            raise pydantic_ai.ModelRetry("Try again.")

    async with office.open(office.on.agent(office.tool(), capabilities=[Picky()])):
        await office.ask("pay")
    assert "must not be repeated" in office.heard()[0]


@only(OnPydanticAi)
async def test_an_agent_inside_a_step_cannot_use_it(office):
    async def clerk(prompt: str):
        await office.on.run_bare(office.on.agent(office.tool()))

    async with office.open(office.on.agent(clerk)):
        assert "not to one inside another tool" in (await office.ask("a")).error


@only(OnOpenAiAgents)
async def test_an_agent_that_is_a_tool_cannot_use_it(office):
    outer = office.on.agent(office.on.agent(office.tool()).as_tool("ask", "Asks."))
    with pytest.raises(InvalidInput, match="not to one inside another tool"):
        office.on.add(office.pool, outer)


@only(OnOpenAiAgents)
async def test_what_a_guardrail_rejects_is_never_shown_and_is_no_failure(office):
    @agents.tool_output_guardrail
    def hide(_):
        return agents.ToolGuardrailFunctionOutput.reject_content("Hidden.")

    (tool := office.tool()).tool_output_guardrails = [hide]
    office.model_is_down = True
    async with office.open(office.on.agent(tool)):
        for prompt in ("pay", "Paid?"):
            await office.ask(prompt)
            [heard] = office.heard()
            assert "must not be repeated" in heard and "did pay" not in heard
