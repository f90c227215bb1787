"""How long operators and users wait: for the ledger, a drain, a takeover or a command."""

import asyncio
import itertools
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from benchmarks import load
from benchmarks.deployment import Site, open_site
from benchmarks.peers import bare
from benchmarks.report import Row
from drainline.kafka import Connection, KafkaLog
from drainline.protocol.homes import home
from drainline.reading.frontiers import Frontiers
from drainline.reading.scan import open_reader
from drainline.wire.names import Names
from tests.support.cluster import three_brokers

_LEASE = 10
_BACKLOG = 6_000
"""Few enough that neither process is frozen for as long as its group's session timeout."""


async def ledger(bootstrap: str, rounds: int) -> list[Row]:
    """The worker and then the ledger each work off the same backlog, while the other is frozen."""
    written, folded = [], []
    async with open_site(bootstrap) as site:
        names, sent = Names(site.commands.pool), {"mode": "plain", "body": load.BODY}
        worker, folder = site.processes["w1"], site.processes["ledger"]
        async with KafkaLog(Connection(bootstrap), names) as log, open_reader(log) as reader:
            frontiers = Frontiers(log, reader, names, 8)
            for round in range(1, rounds + 1):
                worker.suspend()
                turns = (site.client.submit(str(n % 256), sent) for n in range(_BACKLOG))
                await asyncio.gather(*turns)
                folder.suspend()
                worker.resume()
                began = time.perf_counter()
                await asyncio.gather(*map(site.ask, map(str, range(256))))
                written.append((_BACKLOG + 256) / (time.perf_counter() - began))
                folder.resume()
                began, total = time.perf_counter(), round * (_BACKLOG + 256)
                while sum(f.frontier for f in (await frontiers.read()).values()) < total:
                    await asyncio.sleep(0.02)
                folded.append((_BACKLOG + 256) / (time.perf_counter() - began))
    return [Row("The ledger's turns/s, against one worker's", folded, written, "≥ 3")]


async def drain(bootstrap: str, rounds: int) -> list[Row]:
    """Bystanders are on every partition, so half of them move to the other worker."""
    seconds, waits = [], []
    async with open_site(bootstrap) as site:
        for round in range(rounds):
            await site.add_worker(name := f"drained-{round}")
            await site.await_owners("w1", name)
            async with site.operator:
                bystanders = asyncio.create_task(_longest_wait(site, name, 4))
                await asyncio.sleep(0.5)
                began = time.perf_counter()
                report = await site.operator.drain(worker=name)
                seconds.append(time.perf_counter() - began)
                assert report.result == "drained", report
                waits.append(await bystanders)
            site.processes[name].kill()
    return [
        Row("The drain of an idle worker, s", seconds, target="≤ 2"),
        Row("A bystander's longest wait during it, s", waits, target="≤ 1"),
    ]


async def takeover(bootstrap: str, rounds: int) -> list[Row]:
    waits = []
    async with open_site(bootstrap) as site:
        for round in range(rounds):
            await site.add_worker(name := f"killed-{round}")
            await site.await_owners("w1", name)
            site.processes[name].kill()
            waits.append(await _longest_wait(site, name, 1))
    return [Row(f"Takeover after kill -9, with a lease of {_LEASE} s", waits, target="≤ 12")]


async def _longest_wait(site: Site, tag: str, seconds: float) -> float:
    """One session on each partition sends a turn every 50 ms."""

    async def converse(partition: int) -> float:
        names = (f"{tag}-{number}" for number in itertools.count())
        session, waits = next(name for name in names if home(name, 8) == partition), []
        while (began := time.perf_counter()) < until:
            assert await site.ask(session) == (len(waits) + 1, load.BODY)
            waits.append(time.perf_counter() - began)
            await asyncio.sleep(0.05)
        return max(waits)

    until = time.perf_counter() + seconds
    return max(await asyncio.gather(*map(converse, range(8))))


async def replicated(_: str, rounds: int) -> list[Row]:
    ours, theirs, one = [], [], load.Workload(1, warm=1, seconds=4)
    with tempfile.TemporaryDirectory() as folder, three_brokers(Path(folder)) as cluster:
        await cluster.whole()
        async with open_site(cluster.bootstrap) as site, bare.running(cluster.bootstrap) as measure:
            await site.measure(load.Workload(16, warm=10, seconds=1))
            for _ in range(rounds):
                theirs.append((await measure(one)).p50_ms)
                ours.append((await site.measure(one)).p50_ms)
    return [Row("1 session on three brokers, p50 ms, against the bare loop", ours, theirs, "≤ 1.2")]


async def startup(bootstrap: str, rounds: int) -> list[Row]:
    times = defaultdict(list)
    async with open_site(bootstrap) as site:
        status = ["status", site.commands.pool, "--bootstrap", bootstrap]
        commands = {"`drainline --help`": ["--help"], "`drainline status`": status}
        for _ in range(3 * rounds):
            for name, arguments in commands.items():
                command, began = (
                    [sys.executable, "-m", "drainline", *arguments],
                    time.perf_counter(),
                )
                await asyncio.to_thread(subprocess.check_output, command)
                times[name].append(time.perf_counter() - began)
    return [Row(f"{name}, s", samples) for name, samples in times.items()]
