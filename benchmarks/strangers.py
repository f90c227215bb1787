"""What a pool's age, and others' backlogs, moves and mistakes, cost a bystander."""

import asyncio
import itertools
import time
import uuid

from benchmarks.deployment import for_each, open_site
from benchmarks.report import Row
from drainline import Client
from drainline.kafka import Connection, KafkaLog
from drainline.ops.init import init_pool
from drainline.protocol.control.commands import Command
from drainline.reading.control import Control, open_control
from drainline.wire.names import Names

_RESTARTS, _BACKLOG, _MOVED_MB = 10_000, 100_000, 200


async def age(bootstrap: str, rounds: int) -> list[Row]:
    old, new = [await _pool_after(bootstrap, restarts) for restarts in (_RESTARTS, 0)]
    times: dict[str, list[float]] = {old: [], new: []}
    for pool in rounds * [old, new]:
        began = time.perf_counter()
        async with Client(pool, bootstrap=bootstrap):
            times[pool].append(time.perf_counter() - began)
    what = f"Opening a client after {_RESTARTS:,} drained restarts, against none: s"
    return [Row(what, times[old], times[new], "≤ 2")]


async def _pool_after(bootstrap: str, restarts: int) -> str:
    names, connection = Names(f"bench-{uuid.uuid4().hex[:8]}"), Connection(bootstrap)
    await init_pool(connection, names.pool, partitions=1, min_workers=0)
    async with KafkaLog(connection, names) as log, open_control(log, names) as control:
        for first in range(0, restarts, 50):
            await asyncio.gather(
                *(_restart(control, number) for number in range(first, first + 50))
            )
    return names.pool


async def _restart(control: Control, number: int) -> None:
    """The commands of one worker's life, sent as workers, operators and the ledger send them."""
    name = f"w-{number}"
    who = {"process": name, "writer": control.names.writer(name, 1)}
    hello = Command("hello", reason="reads-format-2", worker=name, version="v", **who)
    await control.send(hello)
    drain = (await control.send(Command("drain", worker=name))).raise_if_refused()
    await control.send(Command("drained", drain=drain.restriction, evidence=[0]))
    (await control.send(Command("goodbye", **who))).raise_if_refused()


async def backlog(bootstrap: str, rounds: int) -> list[Row]:
    """Tenant a's turns hold all 100 slots for good. A slot comes free when one is cancelled."""
    cancels, waits, plain = [], [], []
    async with open_site(bootstrap, partitions=1, agent="sharing:shared") as site, site.operator:
        client, ids = site.client, {}

        async def send(session: str) -> None:
            ids[session] = (await client.submit(session, 3600)).id

        async def cancel(session: str) -> float:
            handle = client.turn(session, ids[session])
            ending, began = asyncio.create_task(handle.result()), time.time()
            await handle.cancel(timeout=0)
            if (done := await ending).outcome != "cancelled":
                raise RuntimeError(f"The turn was not cancelled: {done}")
            return time.time() - began

        for number in range(3 * rounds):
            began = time.time()
            plain.append((await client.ask(f"quiet-{number}", 0)).output - began)
        await for_each(send, (f"a-{number}" for number in range(100 + _BACKLOG)))
        while (await site.operator.status()).partitions[0].backlog != _BACKLOG:
            await asyncio.sleep(1)
        for number in range(3 * rounds):
            stranger = await client.submit(f"b-{number}", 0)
            await asyncio.sleep(0.2)
            began = time.time()
            cancels.append(await cancel(f"a-{number}"))
            waits.append((await stranger.result("10s")).output - began)
        megabytes = site.processes["w1"].memory_info().rss / 1e6
        site.processes["w1"].kill()
    behind = f"Behind another tenant's {_BACKLOG:,} turns"
    return [
        Row(f"{behind}: a cancel, s", cancels, target="≤ 1"),
        Row(
            f"{behind}: from a cancel that frees a slot to a start, against an idle pool's: s",
            waits,
            plain,
        ),
        Row(f"{behind}: the worker, MB", [megabytes], target="≤ 500"),
    ]


async def warm(bootstrap: str, rounds: int) -> list[Row]:
    """One partition, which each round's drain moves to a worker with an empty disk."""
    waits, drains = [], []
    async with open_site(bootstrap, partitions=1) as site:
        sessions = map(str, range(_MOVED_MB * 10))
        await for_each(lambda session: site.ask(session, "fill", bytes=100_000), sessions)
        for owner, successor in itertools.pairwise(f"w{n + 1}" for n in range(rounds + 1)):
            await site.add_worker(successor)
            async with site.operator:
                await asyncio.sleep(2)
                longest, start = 0.0, time.perf_counter()
                draining = asyncio.create_task(site.operator.drain(worker=owner))
                while True:
                    began = time.perf_counter()
                    done = await site.client.ask("bystander", {"mode": "plain", "body": ""})
                    longest = max(longest, time.perf_counter() - began)
                    if draining.done() and done.worker == successor:
                        break
                    await asyncio.sleep(0.02)
                if draining.result().result != "drained":
                    raise RuntimeError(f"The drain did not end: {draining.result()}")
            waits.append(longest)
            drains.append(time.perf_counter() - start)
            site.processes[owner].kill()
    return [
        Row(
            f"A bystander's longest wait while a drain moves {_MOVED_MB} MB, s", waits, target="≤ 1"
        ),
        Row("That drain, s", drains),
    ]


async def limit(bootstrap: str, rounds: int) -> list[Row]:
    """The calls in 20 s of a backlog. In the second span one worker is killed at its start."""
    rate, span = 60, 20
    async with open_site(bootstrap, partitions=6, workers=3, agent="sharing:shared") as site:
        sessions = (f"t{number}-0" for number in range(rate * (2 * span + 25)))
        asks = asyncio.gather(*(site.client.ask(session, "limited") for session in sessions))
        first = time.time() + 8
        await asyncio.sleep(8 + span)
        site.processes["w3"].kill()
        calls = [done.raise_for_outcome().output for done in await asks]
    rows = []
    for what, since in (("", first), (", one of them killed", first + span)):
        measured = sum(since <= at < since + span for at in calls) / span
        rows.append(
            Row(
                f"Three workers{what}: calls/s, against a Limit's rate", [measured], [rate], "± 0.1"
            )
        )
    return rows


async def oversize(bootstrap: str, rounds: int) -> list[Row]:
    waits: dict[int, list[float]] = {42: [], 4: []}
    async with open_site(bootstrap) as site:
        for megabytes in rounds * [*waits]:
            refused = asyncio.create_task(site.client.ask("big", {"mode": "big", "mb": megabytes}))
            longest = 0.0
            while not refused.done():
                began = time.perf_counter()
                await site.ask("bystander")
                longest = max(longest, time.perf_counter() - began)
            if "too large" not in (refused.result().error or ""):
                raise RuntimeError(f"The output was not refused: {refused.result().outcome}")
            waits[megabytes].append(longest)
    what = "A bystander's longest wait while an output of 42 MB is refused, against 4 MB: s"
    return [Row(what, waits[42], waits[4], "≤ 1.5")]
