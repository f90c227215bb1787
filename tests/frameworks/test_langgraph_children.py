"""Calls of children from a graph's own nodes and tools."""

import asyncio
import time
from contextlib import suppress

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.tools import tool
from langgraph.func import entrypoint, task
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import RetryPolicy, interrupt

from drainline.langgraph import child_tool, current_node, run_graph
from drainline.testing import MemoryPool
from tests.frameworks.graphs import answered, calling, chain, pool_of, reply
from tests.runtime.test_children import Family, call


def family_of(graph, **options):
    return Family(pool_of(graph, **options).require_handler(), concurrency=1)


async def release(family, *sessions):
    """Only once they all wait, which shows that they run side by side."""
    for child in [await family.waiting(session) for session in sessions]:
        await family.mem.crash()
        await child.signal("go")


def branch(name, prepare=None):
    async def node(_):
        if prepare:
            await prepare()
        return reply((await call(current_node(), name, pays=name, waits=True))["name"])

    return name, node


@pytest.mark.parametrize("prepare", [None, lambda: asyncio.to_thread(time.sleep, 0.1)])
@pytest.mark.parametrize("is_nested", [False, True])
async def test_parallel_branches_call_side_by_side(prepare, is_nested):
    graph = StateGraph(MessagesState)
    for name, node in (branch("a"), branch("b", prepare)):
        graph.add_node(name, node).add_edge(START, name)
    async with family_of(chain(("inner", graph.compile())) if is_nested else graph) as family:
        running = asyncio.create_task(family.run("Go."))
        await release(family, "b", "a")
        assert ((await running).output, family.paid) == (["Go.", "a", "b"], {"a": 1, "b": 1})


async def test_tasks_of_an_entrypoint_call_side_by_side():
    @task
    async def ask(name):
        return (await call(current_node(), name, pays=name, waits=True))["name"]

    @entrypoint()
    async def flow(names):
        return await asyncio.gather(*map(ask, names))

    async with family_of(flow, output=None) as family:
        running = asyncio.create_task(family.run("ab"))
        await release(family, "b", "a")
        assert ((await running).output, family.paid) == (["a", "b"], {"a": 1, "b": 1})


async def test_tool_calls_run_side_by_side_though_a_callback_delays_one():
    class Slow(BaseCallbackHandler):
        def on_tool_start(self, serialized, text, **_):
            time.sleep(0.1 * ("2" in text))

    @tool
    async def ask(order: int):
        """Asks."""
        return (await call(current_node(), f"s{order}", pays=str(order), waits=True))["name"]

    async with family_of(calling(ask, 1, 2), config={"callbacks": [Slow()]}) as family:
        running = asyncio.create_task(family.run("Go."))
        await release(family, "s2", "s1")
        assert (await running).output[-2:] == ["1", "2"]


async def test_a_retry_policy_starts_no_second_child():
    tries = []

    async def node(_):
        tries.append(await call(current_node(), None, pays="ok"))
        await call(current_node(), None, pays="bad")

    policy = RetryPolicy(initial_interval=0.001, jitter=False)
    graph = StateGraph(MessagesState).add_node(node, retry_policy=policy).add_edge(START, "node")
    async with family_of(graph) as family:
        family.broken = {"bad"}
        assert "bad is broken" in (await family.run("Go.")).error
        assert len(await family.client.sessions(prefix="top/")) == 2
    assert (family.paid, len(tries) > 3) == ({"ok": 1, "bad": 1}, True)


@pytest.mark.parametrize("tries", [1, 2])
async def test_a_tools_error_says_what_its_failed_child_did_and_a_second_try_repeats_none(tries):
    @tool
    async def ask(order: int):
        """Asks."""
        await call(current_node(), None, pays="bad")

    async def again(request, execute):
        return [await execute(request) for _ in range(tries)][-1]

    graph = calling(ask, 1, handle_tool_errors=True, awrap_tool_call=again)
    async with family_of(graph) as family:
        family.broken = {"bad"}
        told = (await family.run("Go.")).output[-1]
    assert "in part, and must not be repeated. The sub-agent stopped after this: pay." in told
    assert ("succeeded" in told, family.paid) == (False, {"bad": 1})


async def test_the_next_turn_is_not_told_that_a_nodes_failed_child_succeeded():
    async def node(state):
        if state["messages"][-1].text == "Go.":
            await call(current_node(), None, pays="bad")

    async with family_of(chain(node)) as family:
        family.broken = {"bad"}
        await family.run("Go.")
        told = (await family.run("And?", "next")).output[2]
    assert told.startswith("This call took effect in part") and "broken" not in told


async def test_a_child_runs_once_beside_a_tool_that_asks():
    @tool
    async def confirm():
        """Asks a person."""
        return interrupt("Sure?")

    async def model(_):
        calls = [("clerk", {"prompt": "a"}), ("confirm", {})]
        made = [{"name": name, "args": args, "id": name} for name, args in calls]
        return {"messages": [AIMessage("", tool_calls=made)]}

    tools = ToolNode([child_tool("clerk", description="Asks."), confirm])
    pool, seen = pool_of(chain(model, ("tools", tools))), []

    @pool.handler(name="clerk")
    async def clerk(turn):
        seen.append(turn.input)
        return "done"

    async with MemoryPool(pool) as mem:
        sent = await mem.client.submit("s", "Go.")
        done, asked = await answered(sent, lambda _: "yes")
    assert (done.output[-2:], asked, seen) == (["done", "yes"], ["Sure?"], ["a"])


async def test_a_node_that_waits_for_the_caller_delays_parking_only_for_a_while(monkeypatch):
    monkeypatch.setattr("drainline.runtime.execution.lingering.SECONDS", 0.05)

    async def caller(_, runtime):
        await call(current_node(), None, pays="a")
        runtime.context.set()

    async def follower(_, runtime):
        await runtime.context.wait()
        return reply("after")

    graph = StateGraph(MessagesState).add_node(caller).add_node(follower)
    graph.add_edge(START, "caller").add_edge(START, "follower")
    async with family_of(graph, context=lambda _: asyncio.Event()) as family:
        assert ((await family.run("Go.")).output, family.paid) == (["Go.", "after"], {"a": 1})


async def test_a_node_that_ends_beside_a_call_is_not_run_again():
    runs = []

    async def slow(_):
        runs.append("began")
        await asyncio.to_thread(time.sleep, 0.1)

    graph = StateGraph(MessagesState).add_node(*branch("a")).add_node(slow)
    async with family_of(graph.add_edge(START, "a").add_edge(START, "slow")) as family:
        running = asyncio.create_task(family.run("Go."))
        await release(family, "a")
        assert ((await running).output, runs) == (["Go.", "a"], ["began"])


async def test_a_handler_that_catches_a_cancel_goes_on_once_the_graphs_child_has_ended():
    async def handler(turn):
        with suppress(asyncio.CancelledError):
            await run_graph(turn, chain(branch("a")), {"messages": "Go."})
        return await call(turn, None, pays="undo")

    async with Family(handler) as family:
        sent = await family.client.submit("top", None)
        await family.waiting("a")
        await sent.cancel()
        assert (await sent.result("20s")).output["name"] == "undo"
        assert (await family.outcomes("a"), family.paid) == (["cancelled"], {"a": 1, "undo": 1})


async def test_a_node_that_fails_cancels_the_child_beside_it():
    async def broken(_):
        await current_node().wait_for("fail")
        raise ValueError("no luck")

    graph = StateGraph(MessagesState).add_node(*branch("a")).add_node(broken)
    async with family_of(graph.add_edge(START, "a").add_edge(START, "broken")) as family:
        sent = await family.client.submit("top", "Go.")
        await family.waiting("a")
        await sent.signal("fail")
        assert "no luck" in (await sent.result("20s")).error
        assert await family.outcomes("a") == ["cancelled"]
