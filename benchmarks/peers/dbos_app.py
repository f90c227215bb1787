"""A durable object for each session, and its client. These run in the peers' environment."""

import asyncio
import json
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

from dbos import DBOS, DBOSClient, DurableObject

from benchmarks.load import BODY, Reply, Workload, drive


@DBOS.step()
async def nothing() -> None:
    pass


@DBOS.durable_object("Session")
class Session(DurableObject):
    @DBOS.workflow(name="turn")
    async def turn(self, mode: str, body: str) -> Reply:
        if mode == "wait":
            await asyncio.sleep(1)
        for _ in range(3 if mode == "steps" else 0):
            await nothing()
        count = await self.state.get_async("count", 0) + 1
        await self.state.set_async("count", count)
        return count, body


def serve(url: str, poll: float, ready: str) -> None:
    quiet = {"enable_otlp": False, "log_level": "WARNING"}
    DBOS(config={"name": "bench", "system_database_url": url, **quiet})
    DBOS.launch()
    DBOS.register_queue("turns", partition_concurrency=1, polling_interval_sec=poll)
    open(ready, "w").close()
    threading.Event().wait()


async def measure(url: str, poll: float, workload: Workload) -> None:
    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(4))
    client = DBOSClient(system_database_url=url)

    async def ask(session: str, mode: str) -> Reply:
        queue = {"queue_name": "turns", "queue_partition_key": session}
        target = {"workflow_name": "turn", "object_name": "Session", "object_id": session}
        handle = await client.enqueue_async(queue | target, mode, BODY)
        count, body = await handle.get_result(polling_interval_sec=poll)
        return count, body

    print(json.dumps(vars(await drive(ask, workload))))


if __name__ == "__main__":
    role, url, poll, rest = sys.argv[1:]
    if role == "worker":
        serve(url, float(poll), rest)
    else:
        asyncio.run(measure(url, float(poll), Workload(**json.loads(rest))))
