"""`demo`: watch the guarantees hold."""

import os
import signal
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path

from drainline.cli import output
from drainline.cli.options import Bootstrap, KafkaConfig
from drainline.cli.registry import VARIABLE, SchemaRegistry


class _Terminal:
    def __init__(self) -> None:
        self._steps = 0

    def step(self, title: str) -> None:
        self._steps += 1
        output.say()
        output.say(f"== {self._steps}. {title}")

    def say(self, line: str) -> None:
        output.say(line)

    def table(self, headings: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
        output.print_table(headings, rows)


def demo(
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
    schema_registry: SchemaRegistry = None,
) -> None:
    """Watch a takeover, a refused zombie and a verified drain, on real Kafka.

    It starts a broker of its own, unless `--bootstrap` or `DRAINLINE_BOOTSTRAP` names one.
    """
    import asyncio
    import tempfile
    import uuid

    from drainline.broker import KAFKA_VERSION, LocalBroker
    from drainline.client import Client
    from drainline.demo.stage import Stage
    from drainline.demo.story import PARTITIONS, Story
    from drainline.kafka import Connection, KafkaLog
    from drainline.ops.init import init_pool
    from drainline.wire.names import Names

    async def run(stage: Stage) -> None:
        await init_pool(connection, pool, partitions=PARTITIONS)
        async with KafkaLog(connection, Names(pool)) as log, Client.on_log(log, pool) as client:
            await Story(stage, log, client, _Terminal()).tell()

    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    with ExitStack() as stack:
        if not Connection.resolve(bootstrap, kafka_config or {}).named:
            broker = stack.enter_context(LocalBroker(on_progress=output.note))
            os.environ.pop("DRAINLINE_KAFKA_CONFIG", None)  # Those are another cluster's.
            os.environ[VARIABLE] = schema_registry or ""
            pool, connection = "demo", Connection.resolve(broker.bootstrap, kafka_config)
            output.say(f"Apache Kafka {KAFKA_VERSION}: pid {broker.pid}, on {broker.bootstrap}")
        else:
            pool = f"demo-{uuid.uuid4().hex[:8]}"
            connection = Connection.resolve(bootstrap, kafka_config)
            output.say(f"Using {connection.bootstrap}. The topics {pool}.* will stay there.")
        flags = ["--bootstrap", connection.bootstrap]
        flags += [] if kafka_config is None else ["--kafka-config", str(kafka_config.resolve())]
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="drainline-demo-"))
        stage = Stage(Path(folder), pool, flags)
        stack.callback(stage.close)
        asyncio.run(run(stage))
