"""Kafka Streams, exactly once, with the commit interval that suits each workload."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing
from functools import partial
from pathlib import Path

from benchmarks.load import Measure, Result, Workload
from benchmarks.peers import tools
from benchmarks.peers.plain_kafka import open_client
from drainline.broker import KAFKA_VERSION, jars

_COMPILING = 30.0
"""Seconds for the JVM to start and, under load, to compile what is hot."""


@asynccontextmanager
async def running(bootstrap: str) -> AsyncIterator[Measure]:
    yield partial(_measure, bootstrap)


async def _measure(bootstrap: str, workload: Workload) -> Result:
    java = Path(tools.require("javac", "Kafka Streams")).with_name("java")
    classpath = jars.classpath("kafka-streams", KAFKA_VERSION, print)
    with closing(await open_client(bootstrap)) as client, tools.children() as children:
        settings = {
            "application.id": client.name,
            "bootstrap.servers": bootstrap,
            "state.dir": children.folder / "state",
            "processing.guarantee": "exactly_once_v2",
            "commit.interval.ms": 1 if workload.sessions == 1 else 10,
            "poll.ms": 5,
            "producer.linger.ms": 1,
            "producer.retry.backoff.ms": 5,
            "enable.metrics.push": "false",
        }
        children.spawn(
            *(java, f"-Djava.io.tmpdir={children.folder}", "-cp", classpath),
            Path(__file__).with_name("Counting.java"),
            *(f"{name}={value}" for name, value in settings.items()),
        )
        # A single session would take minutes to get the code compiled.
        await client.measure(Workload(max(workload.sessions, 8), warm=_COMPILING, seconds=1))
        return await client.measure(workload)
