"""The examples of handlers in the docs run."""

import re
import time

import pytest

from drainline.testing import MemoryPool
from tests.docs.pages import PAGES, ROOT, blocks, label, run
from tests.support.memory_site import eventually


async def test_the_readmes_handler_counts():
    async with MemoryPool((await run("README.md"))["pool"]) as mem:
        done = [await mem.client.ask("s1", {"text": "hello"}) for _ in range(2)]
    assert done[1].output == {"text": "That was message 2."}


async def test_the_guide_to_handlers_passes_its_own_test(capsys):
    await (await run("docs/build/handlers.md"))["test_chat_remembers"]()
    assert "s1 left: fenced" in capsys.readouterr().out


async def test_the_refund_in_the_guide_to_effects_survives_a_crash():
    async with MemoryPool((await run("docs/build/effects.md"))["pool"]) as mem:
        mem.crash(effect="refund", at="after_call")
        sent = await mem.client.submit("s1", "refund order 7")
        await sent.signal("approval", True, wait_id=(await sent.waiting()).wait_id)
        done = await sent.result()
    assert (done.outcome, [effect["status"] for effect in done.effects]) == (
        "completed",
        ["happened"],
    )


async def test_the_handler_in_the_guide_to_sharing_calls_under_its_limit():
    pool = (await run("docs/build/sharing.md"))["pool"]
    async with MemoryPool(pool) as mem:
        assert (await mem.client.ask("acme/s1", "hello")).output == "HELLO"
    assert pool.tenant("acme/s1") == "acme"


async def test_the_assistant_in_the_guide_to_timers_takes_a_message_and_reminds():
    async with MemoryPool((await run("docs/build/timers.md"))["pool"]) as mem:
        sent = [await mem.client.submit("s1", text) for text in ("milk", "eggs")]
        await eventually(lambda: mem.client.turns(outcome="waiting"))
        await mem.advance("5s")
        assert (await sent[0].result()).output == ["milk", "eggs"]

        async def timers():
            return (await mem.client.session("s1")).timers

        [timer] = await eventually(timers)
        await mem.advance("1d")
        done = await mem.client.turn("s1", timer.name).result()
    assert done.output == "Yesterday you said: milk, eggs"


async def test_the_editor_in_the_guide_to_sub_agents_gets_its_notes():
    async with MemoryPool((await run("docs/build/children.md"))["pool"]) as mem:
        done = await mem.client.ask("s1", ["rain", "rates"])
    assert done.output == ["Notes on rain, for s1", "Notes on rates, for s1"]


async def test_the_race_in_the_guide_to_replays_pays_its_winner():
    async with MemoryPool((await run("docs/build/replays.md"))["pool"]) as mem:
        sent = await mem.client.submit("s1", None)
        await sent.waiting()
        await sent.signal("delivered")
        assert ((done := await sent.result()).output, done.attempt) == ("paid a", 2)


async def test_the_graph_and_the_agent_in_the_guide_to_frameworks():
    names = await run("docs/build/frameworks.md")
    for pool, given, signal, said in [
        ("graphs", {"messages": "hello"}, "interrupt", "Order 7 is refunded."),
        ("support", "hello", "approval", "receipt-"),
    ]:
        async with MemoryPool(names[pool]) as mem:
            sent = await mem.client.submit("s1", given)
            assert (await sent.waiting()).wait_name == signal
            await sent.signal(signal, True)
            done = await sent.result()
        assert said in str(done.output) and done.effects[0]["status"] == "happened"
    async with MemoryPool(names["desk"]) as mem:
        done = await mem.client.ask("s1", "hello")
    assert [(each["name"], each["status"]) for each in done.effects] == [("scout", "happened")]


async def test_the_token_callback_in_the_guide_to_security():
    answer = {"access_token": "token", "expires_in": 60}
    names = await run(
        "docs/operate/security.md", time=time, ask_your_identity_provider=lambda **_: answer
    )
    token, expiry = names["get_token"](None)
    assert token == "token" and expiry > time.time()


@pytest.mark.parametrize("page", PAGES, ids=label)
def test_every_page_with_python_is_run_by_some_test(page):
    tests = "".join(path.read_text() for path in (ROOT / "tests").rglob("test_*.py"))
    read = re.findall(r'\b(?:run|blocks)\(\s*"([^"]+\.md)"', tests)
    assert not blocks(page) or label(page) in read
