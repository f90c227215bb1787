"""What reads cost beside other sessions' data, and what streams cost over HTTP."""

import asyncio
import json
import socket
import statistics
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable
from itertools import chain

from benchmarks import load
from benchmarks.deployment import Site, for_each, open_site
from benchmarks.report import Row

_OTHERS = 2000
"""Turns of other sessions in the smaller pool. Each leaves 5 chunks and 5 KB of state."""
_STREAMS, _CHUNKS_A_SECOND, _SECONDS = 200, 30, 6


async def reads(bootstrap: str, rounds: int) -> list[Row]:
    """The turns that are read have half of the others before them, and half after."""
    times: dict[tuple[str, int], list[float]] = defaultdict(list)
    async with open_site(bootstrap, 1) as small, open_site(bootstrap, 1) as large:
        sites = {1: small, 10: large}
        for factor, site in sites.items():
            await _fill(site, "before", factor * _OTHERS // 2)
            await site.ask("mine", "append", items=100)
            await site.client.ask("mine", _talk(20, 0), turn_id="t")
            await _fill(site, "later", factor * _OTHERS // 2)
        await asyncio.sleep(10)  # For a checkpoint to end.
        for factor, site in 5 * rounds * [*sites.items()]:
            for what, read in _reads(site).items():
                await asyncio.sleep(0.15)  # A connection's last fetch has to end.
                began = time.perf_counter()
                if not await read():
                    raise RuntimeError(f"{what} found nothing.")
                times[what, factor].append(1000 * (time.perf_counter() - began))
    rows = [
        Row(
            f"{what} beside 10 times the others' data, ms", times[what, 10], times[what, 1], "≤ 1.5"
        )
        for what in list(_reads(large))[1:]
    ]
    session, turn = times["A session", 10], times["An empty turn", 10]
    return [*rows, Row("A session's read against an empty turn, ms", session, turn, "≤ 3")]


def _reads(site: Site) -> dict[str, Callable[[], Awaitable[object]]]:
    client = site.client

    async def stream() -> bool:
        return len([chunk async for chunk in client.turn("mine", "t").stream()]) == 20

    async def unknown() -> bool:
        return await client.turn("mine", "typo").known() is False

    return {
        "An empty turn": lambda: site.ask("other"),
        "A session": lambda: client.session("mine"),
        "A page of history": lambda: client.session("mine", last=10),
        "A page of sessions": lambda: client.sessions(prefix="later", limit=50),
        "A result by id": lambda: client.turn("mine", "t").result(),
        "A stream by id": stream,
        "An unknown id": unknown,
        "A session's turns": lambda: client.turns(session="mine"),
    }


def _talk(chunks: int, gap: float) -> dict[str, object]:
    return {"mode": "chunks", "chunks": chunks, "gap": gap, "body": load.BODY}


async def _fill(site: Site, stem: str, turns: int) -> None:
    async def converse(session: str) -> None:
        await site.ask(session, "fill", bytes=10_000)
        await site.client.ask(session, _talk(10, 0.001))

    await for_each(converse, (f"{stem}{number}" for number in range(turns // 2)))


async def streams(bootstrap: str, rounds: int) -> list[Row]:
    """Each chunk is the time at which the handler streamed it."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]

    async def direct(session: str) -> AsyncIterator[float]:
        async for chunk in site.client.turn(session, "t").stream():
            yield chunk.data

    async def by_http(session: str) -> AsyncIterator[float]:
        """With no HTTP library, which would cost more than the server on the same two cores."""
        reader, writer = await asyncio.open_connection("127.0.0.1", port)
        path = f"/v1/turns/events?session={session}&turn_id=t"
        writer.write(
            f"GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n".encode()
        )
        async for line in reader:
            if line.startswith(b'data: {"data":'):
                yield json.loads(line[6:])["data"]
        writer.close()

    async def delays(read: Callable[[str], AsyncIterator[float]], tag: str, n: int) -> list[float]:
        await asyncio.sleep(n / _STREAMS)
        count = _CHUNKS_A_SECOND * _SECONDS
        await site.client.submit(f"{tag}-{n}", _talk(count, 1 / _CHUNKS_A_SECOND), turn_id="t")
        found = [time.time() - at async for at in read(f"{tag}-{n}")]
        if len(found) != count:
            raise RuntimeError(f"A stream had {len(found)} chunks of {count}.")
        return found

    medians: dict[str, list[float]] = defaultdict(list)
    async with open_site(bootstrap) as site:
        await site.start("server", "serve", site.commands.pool, "--port", str(port))
        for round in range(rounds):
            for read in (by_http, direct):
                tag = f"{read.__name__}{round}"
                each = await asyncio.gather(*(delays(read, tag, n) for n in range(_STREAMS)))
                medians[read.__name__].append(1000 * statistics.median(chain(*each)))
    what = (
        f"{_STREAMS} streams of {_CHUNKS_A_SECOND} chunks/s: delay by HTTP, against a client's, ms"
    )
    return [Row(what, medians["by_http"], medians["direct"], "≤ 3")]
