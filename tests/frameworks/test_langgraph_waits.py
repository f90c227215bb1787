"""A graph that works keeps its turn from parking, and one that waits does not."""

import asyncio

import pytest
from langgraph.func import entrypoint, task
from langgraph.types import interrupt

from drainline import Limit, RetryAfter
from drainline.langgraph import current_node, run_graph
from drainline.testing import MemoryPool
from tests.frameworks.graphs import Shop, chain, handling, reply, said
from tests.support.memory_site import eventually, open_site

HI = {"messages": "hi"}


def beside_a_stop_button(graph):
    async def handler(turn):
        work = asyncio.create_task(run_graph(turn, graph, HI))
        stop = asyncio.create_task(turn.wait_for("stop"))
        await asyncio.wait([work, stop], return_when=asyncio.FIRST_COMPLETED)
        stop.cancel()
        return said(work.result()) if work.done() else "stopped"

    return handling(handler)


@pytest.mark.parametrize("nested", [False, True])
async def test_a_graph_runs_to_its_end_beside_a_wait(nested):
    shop, runs = Shop(), []

    async def think(_):
        runs.append(await asyncio.sleep(0.02))
        return reply([await shop.pay(7), await asyncio.sleep(0.02)][0])

    graph = chain(("inner", chain(think).compile())) if nested else chain(think)
    async with MemoryPool(beside_a_stop_button(graph)) as mem:
        done = await (await mem.client.submit("s", None)).result("5s")
    assert (done.output, len(runs), shop) == (["hi", "paid 7"], 1, [7])


async def test_a_question_does_not_cut_another_graphs_node_short():
    thoughts = []

    async def think(state):
        thoughts.append(name := said(state)[0])
        await asyncio.sleep(0.05 * (name == "slow"))

    graph = chain(think, ("ask", lambda state: reply(interrupt(said(state)[0]))))

    async def handler(turn):
        await asyncio.gather(*(run_graph(turn.scope(n), graph, {"messages": n}) for n in names))

    names = ["quick", "slow"]
    async with MemoryPool(handling(handler)) as mem:
        sent = await mem.client.submit("s", None)
        asked = [(await sent.waiting("5s")).request for _ in names]
    assert sorted(asked) == sorted(thoughts) == names


@pytest.mark.parametrize("where", ["node", "subgraph", "task", "turn", "handler's task"])
async def test_a_graph_parks_when_its_node_waits(where):
    async def handler(turn):
        own = asyncio.create_task(turn.wait_for("interrupt")) if where == "handler's task" else None

        async def node(_):
            await asyncio.sleep(0.01)
            steps = turn if where == "turn" else current_node()
            return reply(await (own or steps.wait_for("interrupt")))

        @entrypoint()
        async def flow(input):
            return await task(node)(input)

        graphs = {"subgraph": chain(("inner", chain(node).compile())), "task": flow}
        try:
            await run_graph(turn, graphs.get(where, chain(node)), HI)
        finally:
            reasons.append(turn.exit_reason)

    reasons = []
    async with MemoryPool(handling(handler)) as mem:
        await mem.client.submit("s", None)
        await eventually(lambda: asyncio.sleep(0, reasons == ["parked"]))


@pytest.mark.parametrize("how", ["signal", "cancel"])
async def test_a_working_graph_can_be_stopped(how):
    reached = asyncio.Event()

    async def think(_):
        reached.set()
        await asyncio.Future()

    async with MemoryPool(beside_a_stop_button(chain(think))) as mem:
        sent = await mem.client.submit("s", None)
        await reached.wait()
        await (sent.cancel() if how == "cancel" else sent.signal("stop", True, timeout=0))
        done = await sent.result("5s")
    expected = ("cancelled", None) if how == "cancel" else ("completed", "stopped")
    assert (done.outcome, done.output, done.attempt) == (*expected, 1)


async def test_a_drain_moves_a_graph_beside_a_wait_after_its_node():
    gate, runs = asyncio.Event(), []

    async def think(_):
        runs.append(1)
        await gate.wait()

    pool = beside_a_stop_button(chain(think, ("answer", lambda _: reply("done"))))
    async with open_site(1) as site:
        site.ledger()
        await site.start("w1", pool=pool)
        sent = await site.client.submit("s", None)
        await eventually(lambda: asyncio.sleep(0, runs))
        await site.start("w2", pool=pool)
        await site.operator.drain(worker="w1", stages="new-turns=0,steps", wait_timeout=0)
        await eventually(lambda: asyncio.sleep(0, "steps" in str(site.fold(0).policy)))
        gate.set()
        done = await sent.result("5s")
    assert (done.worker, done.output, runs) == ("w2", ["hi", "done"], [1])


@pytest.mark.parametrize("obstacle", ["limit", "retry_after"])
async def test_a_node_that_waits_long_for_a_call_parks_and_repeats_nothing(obstacle):
    shop, limit, calls = Shop(), Limit("model", rate="1/1m"), []

    async def call():
        calls.append(None)
        if obstacle == "retry_after" and len(calls) == 2:
            raise RetryAfter("1m")

    async def think(_):
        paid = await shop.pay(7)
        for _ in range(2):
            await current_node().step("call", call, limit=limit if obstacle == "limit" else None)
        return reply(paid)

    async def handler(turn):
        return said(await run_graph(turn, chain(think), HI))

    async with MemoryPool(handling(handler)) as mem:
        sent = await mem.client.submit("s", None)
        await eventually(lambda: mem.client.turns(outcome="waiting"))
        await mem.advance("1m")
        done = await sent.result("5s")
    assert (done.output, done.attempt, shop) == (["hi", "paid 7"], 2, [7])
    assert len(calls) == 2 + (obstacle == "retry_after")
