"""Pydantic AI and the OpenAI Agents SDK, which must act alike."""

import asyncio
from contextlib import AsyncExitStack
from types import SimpleNamespace

import agents
import pydantic_ai
import pytest
from openai import AsyncOpenAI
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

import drainline.openai_agents
import drainline.pydantic_ai
from drainline import Happened, InvalidInput, Limit, NotHappened, Pool, Transcript, current_effect
from drainline.testing import MemoryPool
from tests.examples.model import scripted
from tests.support.memory_site import eventually

agents.set_tracing_disabled(True)
SCRIPT = ("read", {}), ("pay", {"order": 7}), "Done."


def on_pydantic_ai(pool, client, read, pay, approval, **options):
    model = OpenAIChatModel("m", provider=OpenAIProvider(openai_client=client))
    tools = [read, pydantic_ai.Tool(pay, requires_approval=approval)]
    drainline.pydantic_ai.add_agent(pool, pydantic_ai.Agent(model, tools=tools), **options)


def on_openai_agents(pool, client, read, pay, approval, **options):
    tools = [agents.function_tool(read), agents.function_tool(pay, needs_approval=approval)]
    agent = agents.Agent("a", model=agents.OpenAIChatCompletionsModel("m", client), tools=tools)
    drainline.openai_agents.add_agent(pool, agent, **options)


def client_of(model):
    return AsyncOpenAI(base_url=model.env["OPENAI_BASE_URL"], api_key="none", max_retries=0)


@pytest.fixture(params=[on_pydantic_ai, on_openai_agents])
async def shop(request, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    async with scripted(*SCRIPT) as model, client_of(model) as client:
        shop = SimpleNamespace(model=model, reads=0, paid=[], error=None)

        async def read() -> str:
            shop.reads += 1
            return "read"

        async def pay(order: int) -> str:
            shop.paid.append(current_effect().key)
            if shop.error:
                raise shop.error
            return "paid"

        def open_pool(approval=False, effects=("pay",), **options):
            pool = Pool("p")
            request.param(pool, client, read, pay, approval, effects=effects, **options)
            return MemoryPool(pool)

        shop.open, shop.heard = open_pool, lambda: model.asked[-1][-1]["content"]
        yield shop


@pytest.mark.parametrize("trouble", ["crash", ConnectionError, pydantic_ai.ModelRetry])
async def test_an_unknown_effect_stops_the_turn_and_the_model_never_hears_of_it(shop, trouble):
    async with shop.open() as mem:
        if trouble == "crash":
            mem.crash(effect="pay")
        else:
            shop.error = trouble("no reply")
        sent = await mem.client.submit("s", "Pay.")
        assert (await sent.waiting()).outcome == "needs_reconciliation"
        assert len(shop.model.asked) == 2
        await mem.resolve("s", sent.id, happened=True, result="found")
        assert (await sent.result()).output == "Done."
        assert Transcript([chunk async for chunk in sent.stream()]).text == "Done."
    assert (shop.heard(), shop.reads, len(shop.paid), len(shop.model.asked)) == ("found", 1, 1, 3)


async def test_a_reconciler_gets_the_arguments(shop):
    settle = {"reconcile": lambda effect, arguments: Happened(f"order {arguments['order']}")}
    async with shop.open(effects={"pay": settle}) as mem:
        mem.crash(effect="pay")
        await mem.client.ask("s", "Pay.")
    assert (shop.heard(), len(shop.paid)) == ("order 7", 1)


async def test_the_model_hears_of_an_effect_that_certainly_failed(shop):
    shop.error = NotHappened("no funds")
    async with shop.open() as mem:
        done = await mem.client.ask("s", "Pay.")
    assert (done.effects[0]["status"], "no funds" in shop.heard()) == ("not_happened", True)


@pytest.mark.parametrize(
    ("answer", "heard"),
    [(True, "paid"), ("Too much.", "Too much."), (1, "The tool call was denied.")],
)
async def test_approval_parks_and_only_true_gives_it(shop, answer, heard):
    async with shop.open(approval=True) as mem:
        sent = await mem.client.submit("s", {"text": "Pay."})
        assert (await sent.waiting()).request == {"tool": "pay", "arguments": {"order": 7}}
        await mem.crash()
        assert shop.paid == []
        await sent.signal("approval", answer)
        assert (await sent.result()).output == "Done."
    assert (shop.heard(), len(shop.paid), len(shop.model.asked)) == (heard, answer is True, 3)


async def test_a_cancel_is_not_swallowed(shop):
    shop.model.may_answer.clear()
    async with shop.open() as mem:
        sent = await mem.client.submit("s", "Pay.")
        while not shop.model.asked:
            await asyncio.sleep(0.01)
        await sent.cancel()
        assert (await sent.result()).outcome == "cancelled"
        assert (await mem.client.session("s")).history == []


async def test_a_retry_calls_again_only_the_model_that_failed(shop):
    shop.model.script = SCRIPT[:2]
    async with shop.open() as mem:
        failed = await mem.client.ask("s", "Pay.", turn_id="t")
        shop.model.script = SCRIPT
        assert (failed.outcome, (await mem.retry("s", "t")).output) == ("failed", "Done.")
        assert "no prompt" in (await mem.client.ask("s", 7)).error
    assert "500" in failed.error and (len(shop.paid), len(shop.model.asked)) == (1, 4)


def test_a_misspelt_effect_is_refused(shop):
    with pytest.raises(InvalidInput, match="names that the model sees: pay, read"):
        shop.open(effects=["pai"])
    with pytest.raises(InvalidInput, match="any of reconcile"):
        shop.open(effects={"pay": {"idempotent": "1d"}})
    with pytest.raises(InvalidInput, match="not running as an effect"):
        current_effect()


@pytest.mark.parametrize("wrap", [lambda agent: agent, agents.handoff])
async def test_an_agent_that_is_handed_to_is_recorded_too(wrap, monkeypatch):
    monkeypatch.setenv("NO_PROXY", "*")
    paid = []

    @agents.function_tool
    async def pay(order: int) -> str:
        paid.append(order)
        return "paid"

    async with scripted(("transfer_to_till", {}), *SCRIPT[1:]) as model, client_of(model) as client:
        brain, pool = agents.OpenAIChatCompletionsModel("m", client), Pool("p")
        till = agents.Agent("till", model=brain, tools=[pay])
        till.handoffs = [front := agents.Agent("front", model=brain, handoffs=[wrap(till)])]
        drainline.openai_agents.add_agent(pool, front, effects=["pay"])
        async with MemoryPool(pool) as mem:
            mem.crash(effect="pay")
            sent = await mem.client.submit("s", "Pay.")
            await sent.waiting()
            await mem.resolve("s", sent.id, happened=True)
            assert (await sent.result()).output == "Done."
    assert (paid, len(model.asked)) == ([7], 3)


async def test_malformed_arguments_go_back_to_the_model_and_need_no_operator(shop):
    shop.model.script = ("pay", {"order": "seven"}), "Sorry."
    async with shop.open() as mem:
        assert ((await mem.client.ask("s", "Pay.")).output, shop.paid) == ("Sorry.", [])


@pytest.fixture
async def talk(monkeypatch):
    """Gives a client of a model with this script."""
    monkeypatch.setenv("NO_PROXY", "*")
    async with AsyncExitStack() as stack:

        async def talk(*script):
            model = await stack.enter_async_context(scripted(*script))
            return await stack.enter_async_context(client_of(model))

        yield talk


@pytest.mark.parametrize("name", ["bank_pay", "pay"])
async def test_a_prefixed_tool_is_marked_by_the_name_that_the_model_sees(talk, name):
    def pay() -> str:
        return current_effect().key

    provider = OpenAIProvider(openai_client=await talk(("bank_pay", {}), "Done."))
    bank = pydantic_ai.FunctionToolset([pay], id="bank").prefixed("bank")
    agent = pydantic_ai.Agent(OpenAIChatModel("m", provider=provider), toolsets=[bank])
    drainline.pydantic_ai.add_agent(pool := Pool("p"), agent, effects=[name])
    async with MemoryPool(pool) as mem:
        done = await mem.client.ask("s", "Pay.")
    if name == "pay":
        assert "names that the model sees: bank_pay" in done.error
    else:
        assert [(each["name"], each["status"]) for each in done.effects] == [(name, "happened")]


async def test_a_default_argument_cannot_slip_past_an_approval_policy(talk):
    async def large(context, arguments, call):
        return arguments.get("amount", 0) > 100

    @agents.function_tool(needs_approval=large, strict_mode=False)
    def pay(amount: int = 500) -> str:
        return "paid"

    brain = agents.OpenAIChatCompletionsModel("m", await talk(("pay", {"amount": 5}), ("pay", {})))
    drainline.openai_agents.add_agent(
        pool := Pool("p"), agents.Agent("a", model=brain, tools=[pay])
    )
    async with MemoryPool(pool) as mem:
        asked = await (await mem.client.submit("s", "Pay.")).waiting()
    assert asked.request == {"tool": "pay", "arguments": {}}


async def test_an_agent_as_a_tool_is_one_step(talk):
    outer, inner, pool = await talk(("ask", {"input": "?"}), "Done."), await talk("42"), Pool("p")
    expert = agents.Agent("expert", model="m").as_tool("ask", "Ask an expert.")
    agent = agents.Agent("a", model=agents.OpenAIChatCompletionsModel("m", outer), tools=[expert])
    config = {"model_provider": agents.OpenAIProvider(openai_client=inner, use_responses=False)}

    @pool.handler
    async def handle(turn):
        await drainline.openai_agents.run_agent(turn, agent, "Ask.", run_config=config)
        return turn.history[-2]["output"]

    async with MemoryPool(pool) as mem:
        assert (await mem.client.ask("s", None)).output == "42"


def test_tools_that_cannot_be_recorded_are_refused():
    careful = agents.Agent(
        "b", tools=[agents.function_tool(lambda: 1, name_override="f", needs_approval=True)]
    )
    for tool in (agents.LocalShellTool(executor=print), careful.as_tool("ask", "Ask.")):
        with pytest.raises(InvalidInput, match=r"every replay|cannot wait"):
            drainline.openai_agents.add_agent(Pool("p"), agents.Agent("a", tools=[tool]))


async def test_each_call_of_the_model_waits_for_its_limit_and_the_turn_parks(shop):
    async with shop.open(limit=Limit("model", rate="1/1m")) as mem:
        sent = await mem.client.submit("s", "Pay.")
        for calls in (1, 2):

            async def parked(calls=calls):
                rows = await mem.client.turns(outcome="waiting")
                return rows and rows[0].attempt == calls and rows[0].limit

            assert await eventually(parked) == "model"
            assert len(shop.model.asked) == calls
            await mem.advance("1m")
        assert (await sent.result()).output == "Done."
    assert (len(shop.model.asked), shop.reads, len(shop.paid)) == (3, 1, 1)


async def test_a_limit_that_is_no_limit_is_refused_at_once(shop):
    with pytest.raises(InvalidInput, match=r"drainline\.Limit"):
        shop.open(limit="5/1s")


async def test_messages_that_come_during_a_run_reach_its_next_model_call_and_stay(shop):
    def said(messages):
        return [m["content"] if m["role"] == "user" else m["role"] for m in messages]

    async with shop.open(approval=True, steer=True) as mem:
        sent = await mem.client.submit("s", "Pay.")
        await sent.waiting()
        typed = [await mem.client.submit("s", each) for each in ("Quickly.", {"text": "Please."})]
        await mem.crash()
        await sent.signal("approval", True)
        assert (await sent.result()).output == "Done."
        run = ["Pay.", *["assistant", "tool"] * 2, "Quickly.", "Please."]
        assert (len(shop.model.asked), said(shop.model.asked[-1])) == (3, run)
        assert [(await each.result()).annotations for each in typed] == 2 * [{"taken_by": sent.id}]
        await (await mem.client.submit("s", "Thanks.")).waiting()
        assert said(shop.model.asked[3]) == [*run, "assistant", "Thanks."]
