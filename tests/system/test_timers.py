"""Timers block no drain and fire once through a kill, and a taken turn has one outcome."""

import asyncio

from drainline.verify import verify
from tests.system.deployment import eventually

AGENT = "shared:pool"


async def test_timers_and_a_take_go_through_a_drain_and_a_kill(deploy):
    pool = await deploy(partitions=2)
    client = pool.client
    w1, _ = await asyncio.gather(pool.worker("w1", "--lease", "3s", agent=AGENT), pool.ledger())
    await pool.command("send", "far", "null", "--id", "t", "--delay", "1d", "--handler", "tick")
    cron = "--cron", "* * * * * *", "--tz", "Asia/Kolkata", "--handler", "tick"
    assert "Set the schedule" in await pool.command("schedule", "cron", "often", "null", *cron)
    await eventually(lambda: asyncio.sleep(0, pool.notes("ticked")), "the schedule to run")
    assert "until it is lifted: 2 timers" in await pool.command("drain", "--all")
    held = [await client.submit(f"d{n}", None, handler="tick", delay="1ms") for n in range(50)]
    assert "often: due" in await pool.command("session show", "cron")
    assert {note["session"] for note in pool.notes("ticked")} == {"cron"}

    await pool.command("uncordon", "--all")
    taker = await client.submit("chat", {"ask": "go", "take": "end"}, turn_id="taker")
    await taker.waiting()
    typed = await client.submit("chat", None)
    await taker.signal("go", timeout=None)
    await taker.waiting()
    soon = [await client.submit(f"e{n}", None, handler="tick", delay=n / 50) for n in range(50)]
    w1.kill(wipe=True)
    await pool.worker("w2", agent=AGENT)
    await taker.signal("end", timeout=None)
    assert (await typed.result("90s")).annotations == {"taken_by": "taker"}
    assert {(await each.result("90s")).outcome for each in (*held, *soon)} == {"completed"}
    assert "Removed" in await pool.command("unschedule", "cron", "often")
    assert await client.turn("far", "t").cancel(timeout=None)
    assert (await client.turn("far", "t").result()).outcome == "cancelled"
    await pool.frontiers_reach_the_end()
    ends = [(each.session, each.turn_id) for each in await pool.completions() if each.is_final]
    assert len(ends) == len(set(ends))
    assert (await verify(pool.log, pool.pool)).violations == []
