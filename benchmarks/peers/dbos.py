"""DBOS on PostgreSQL, with the polling interval that suits each workload."""

import asyncio
import json
import subprocess
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from benchmarks.load import Measure, Result, Workload
from benchmarks.peers import tools
from tests.support.servers import postgres_server


@asynccontextmanager
async def running(_: str) -> AsyncIterator[Measure]:
    yield _measure


async def _measure(workload: Workload) -> Result:
    app = [tools.python(), "-m", "benchmarks.peers.dbos_app"]
    # With many sessions a turn takes seconds, and quick polling would take the CPU from it.
    poll = "0.002" if workload.sessions == 1 else "0.25"
    if workload.sessions > 1:
        workload = replace(workload, warm=2 * workload.warm, seconds=2 * workload.seconds)
    with postgres_server() as url, tools.children() as children:
        children.spawn(*app, "worker", url, poll, ready := children.folder / "ready")
        async with asyncio.timeout(60):
            while not ready.exists():
                await asyncio.sleep(0.1)
        client = [*app, "client", url, poll, json.dumps(vars(workload))]
        printed = await asyncio.to_thread(subprocess.check_output, client, cwd=tools.ROOT)
    return Result(**json.loads(printed.splitlines()[-1]))
