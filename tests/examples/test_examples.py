"""Each example as real processes on a real broker, with a scripted model."""

import asyncio
import signal
import sqlite3
import sys
from contextlib import closing, suppress
from pathlib import Path

import psutil
import pytest

from drainline import Operator, Transcript
from tests.examples.model import scripted
from tests.system.deployment import Service, eventually

EXAMPLES = Path(__file__).parents[2] / "examples"
SCRIPT = ("look_up", {"order": 7}), ("refund", {"order": 7}), "It is refunded.", "Goodbye."


def rows(path, query):
    with closing(sqlite3.connect(path)) as db, suppress(sqlite3.OperationalError):
        return db.execute(query).fetchall()


def point(pool, model, **more):
    path = ":".join(filter(None, [str(EXAMPLES), pool.env.get("PYTHONPATH")]))
    pool.env |= {**model.env, "POOL": pool.pool, "PYTHONPATH": path, **more}


@pytest.mark.parametrize("framework", ["", "_langgraph", "_pydantic_ai", "_openai_agents"])
async def test_a_support_agent_survives_a_drain_and_a_kill_in_its_refund(deploy, framework):
    pool, graph = await deploy(partitions=1), framework == "_langgraph"
    field, doomed = "messages" if graph else "text", f"{Path(__file__).with_name('doomed.py')}:pool"
    async with scripted(*SCRIPT) as model, Operator.on_log(pool.log, pool.pool) as operator:
        database = pool.folder / "shop.db"
        point(pool, model, TEST_EXAMPLE=f"support{framework}", SHOP_DATABASE=str(database))
        await pool.worker("w1", agent=doomed)
        model.may_answer.clear()
        sent = await pool.client.submit("s", {field: "Refund order 7."})
        await eventually(lambda: model.asked, "the first call of the model")
        await pool.worker("w2", agent=doomed)
        await operator.drain(worker="w1", stages="new-turns=0,steps", wait_timeout=0)
        ledger = await pool.ledger()
        await pool.acknowledged("steps")
        await pool.status()  # Long enough for the keeper to have read the same command.
        model.may_answer.set()
        assert (await operator.drain(worker="w1")).handed_off == 1
        ledger.kill()

        asking = await sent.waiting()
        assert (asking.worker, "7" in str(asking.request)) == ("w2", True)
        await sent.signal(asking.wait_name, True, wait_id=asking.wait_id)
        await pool.worker("w3", agent=doomed)
        first = (await sent.result()).raise_for_outcome()
        second = (await pool.client.ask("s", {field: "Thanks."})).raise_for_outcome()

    assert (first.worker, (pool.folder / "died").exists()) == ("w3", True)
    assert rows(database, "SELECT * FROM refunds") == [(7, "s")]
    assert [effect["status"] for effect in first.effects] == ["happened"]
    assert (second.output["messages"][-1]["content"] if graph else second.output) == "Goodbye."
    assert Transcript([chunk async for chunk in sent.stream()]).text == "It is refunded."
    assert len(model.asked) == len(SCRIPT), "No call of the model was repeated."
    assert [(m["role"], m.get("content") or "") for m in model.asked[-1][1:]] == [
        ("user", "Refund order 7."),
        *(("assistant", ""), ("tool", "Order 7 was paid, and arrived broken.")),
        *(("assistant", ""), ("tool", "Refund 1 is on its way.")),
        *(("assistant", "It is refunded."), ("user", "Thanks.")),
    ]


async def test_a_coding_agent_is_drained_and_billed_by_plain_clients(deploy):
    pool = await deploy(partitions=1, format="json")

    def script(name, *arguments):
        command = [sys.executable, EXAMPLES / name, pool.bootstrap, pool.pool, *arguments]
        pool.services.append(Service(name, command, pool.env, pool.folder / f"{name}.log", None))
        return pool.services[-1]

    async def shell_says():
        (await pool.client.ask("../s", {"text": "Go on."})).raise_for_outcome()
        return model.asked[-1][-1]["content"]

    commands = "echo kept > file; X=set; echo $$", "cat file; echo $X", "cat file; echo ${X-unset}"
    turns = (part for command in commands for part in (("shell", {"command": command}), "Done."))
    async with scripted(*turns) as model:
        point(pool, model, WORKSPACES=str(pool.folder / "work"))
        billing = script("billing.py", bills := pool.folder / "bills.db")
        await asyncio.gather(pool.worker("w1", agent="coding:pool"), pool.ledger())
        shell = int(await shell_says())
        assert await shell_says() == "kept\nset"
        await pool.worker("w2", agent="coding:pool")
        assert await script("drain_worker.py", "nobody", "1").exit_code() == 1
        assert await script("drain_worker.py", "w1").exit_code() == 0
        assert not psutil.pid_exists(shell) or psutil.Process(shell).status() == "zombie"
        assert await shell_says() == "kept\nunset"

    assert len(list((pool.folder / "work").glob("*/file"))) == 1
    await pool.command("session delete", "../s")
    await eventually(lambda: not list((pool.folder / "work").glob("*/file")), "the folder to go")
    await eventually(lambda: rows(bills, "SELECT session FROM bills") == [("../s",)] * 3, "bills")
    billing.process.send_signal(signal.SIGINT)
    assert await billing.exit_code() == 0


def researching(messages):
    """Each agent is known by its instructions."""
    role, last = messages[0]["content"].split()[0], messages[-1]
    if role == "Search":
        return (
            last["content"] if last["role"] == "tool" else ("search", {"phrase": last["content"]})
        )
    if role == "Write":
        return f"Report {len(messages) // 2}"
    if last["role"] == "user" and last["content"].startswith("It is"):
        return "writer", {"prompt": "Nothing is new."}
    if len(messages) == 2:
        return [("scout", {"prompt": "cost"}), ("scout", {"prompt": "noise"})]
    if last["role"] == "user":
        return "critic", {"prompt": "old houses"}
    return last["content"] if last["content"].startswith("Report") else ("writer", {"prompt": "."})


async def test_a_research_agent_delegates_is_steered_and_writes_a_digest(deploy):
    pool = await deploy(partitions=1)
    (library := pool.folder / "library").mkdir()
    (library / "pumps.md").write_text("Cost is falling.\nNoise is low.\nOld houses leak.\n")
    async with scripted() as model:
        model.script = researching
        point(pool, model, LIBRARY=str(library), DRAINLINE_BOOTSTRAP=pool.bootstrap)
        await pool.worker("w1", agent="research:pool")
        model.may_answer.clear()
        sent = await pool.client.submit("ada", "Heat pumps?")
        await eventually(lambda: model.asked, "the first call of the model")
        typed = await pool.client.submit("ada", "Only in old houses.")
        model.may_answer.set()
        done = (await sent.result()).raise_for_outcome()
        assert (done.output, (await typed.result()).annotations) == (
            "Report 1",
            {"taken_by": sent.id},
        )
        assert [each["name"] for each in done.effects] == ["scout", "scout", "critic", "writer"]
        assert [each["content"] for each in model.asked[-1] if each["role"] == "tool"] == [
            *('["pumps.md: Cost is falling."]', '["pumps.md: Noise is low."]'),
            *('["pumps.md: Old houses leak."]', "Report 1"),
        ]

        command = [sys.executable, EXAMPLES / "research.py", "ada", "* * * * * *"]
        pool.services.append(Service("subscribe", command, pool.env, pool.folder / "s.log", None))
        assert await pool.services[-1].exit_code() == 0

        async def digests():
            rows = await pool.client.turns(session="ada", outcome="completed")
            return sorted(row.turn_id for row in rows if row.turn_id.startswith("digest@"))

        first = (await eventually(digests, "a digest"))[0]
        assert (await pool.client.turn("ada", first).result()).output == "Report 2"
