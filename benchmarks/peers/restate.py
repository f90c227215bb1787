"""Restate's server and a Python service, called over HTTP."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial

import aiohttp

from benchmarks.load import BODY, Measure, Reply, drive
from benchmarks.peers import tools

_CONFIG = """
base-dir = "{folder}"
listen-mode = "tcp"
bind-ip = "127.0.0.1"
bind-port = {node}
advertised-host = "127.0.0.1"
disable-telemetry = true
log-filter = "warn"
default-num-partitions = 4  # Quicker on a small machine than the default of 24.
admin = {{ bind-address = "127.0.0.1:{admin}", disable-web-ui = true }}
ingress = {{ bind-address = "127.0.0.1:{ingress}" }}
log-server = {{ rocksdb-disable-wal-fsync = true }}  # Kafka does not sync either.
"""


@asynccontextmanager
async def running(_: str) -> AsyncIterator[Measure]:
    server, python = tools.restate_server(), tools.python()
    node, admin, ingress, service = tools.free_ports(4)
    with tools.children() as children:
        config = children.folder / "restate.toml"
        config.write_text(
            _CONFIG.format(folder=children.folder, node=node, admin=admin, ingress=ingress)
        )
        children.spawn(server, "--no-logo", "--config-file", config)
        children.spawn(python, "-m", "benchmarks.peers.restate_service", service)
        for port in (admin, ingress, service):
            await children.await_port(port)
        connector = aiohttp.TCPConnector(limit=0)
        async with aiohttp.ClientSession(connector=connector, raise_for_status=True) as http:

            async def ask(session: str, mode: str) -> Reply:
                url = f"http://127.0.0.1:{ingress}/Session/{session}/turn"
                async with http.post(url, json={"mode": mode, "body": BODY}) as response:
                    reply = await response.json()
                return reply["count"], reply["body"]

            deployment = {"uri": f"http://127.0.0.1:{service}"}
            (await http.post(f"http://127.0.0.1:{admin}/deployments", json=deployment)).close()
            await asyncio.sleep(1)  # For the ingress to hear of it.
            await ask("first", "plain")
            yield partial(drive, ask)
