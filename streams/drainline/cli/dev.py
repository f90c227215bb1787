"""`dev`: everything that a pool needs, in one terminal."""

import os
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from drainline.cli import output
from drainline.cli.options import (
    DEFAULT_PORT,
    Bootstrap,
    KafkaConfig,
    PoolSpec,
    Port,
    data_directory,
)


def dev(
    spec: PoolSpec,
    port: Port = None,
    data: Annotated[
        Path | None, data_directory("Keep the local broker's records here, between runs.")
    ] = None,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Run a broker, a ledger and a worker for your pool, until Ctrl-C.

    With `--bootstrap` or `DRAINLINE_BOOTSTRAP`, it uses that cluster and starts no broker.
    """
    own_broker = bootstrap is None and not os.environ.get("DRAINLINE_BOOTSTRAP", "").strip()
    if not own_broker and (port is not None or data is not None):
        raise typer.BadParameter(
            "--port and --data are for a local broker. Leave them out, or leave out --bootstrap "
            "and unset DRAINLINE_BOOTSTRAP."
        )

    import asyncio
    import shlex

    from drainline.broker import LocalBroker
    from drainline.cli.ledgerchild import run_beside_ledger
    from drainline.cli.running import run_until_stopped
    from drainline.kafka import Connection
    from drainline.ops.init import init_pool
    from drainline.worker import load_pool, run_worker

    output.log_progress()
    pool = load_pool(spec)
    connection = Connection.resolve(bootstrap, kafka_config)
    with ExitStack() as stack:
        if own_broker:
            port = DEFAULT_PORT if port is None else port
            broker = stack.enter_context(LocalBroker(port, data, on_progress=output.note))
            connection = replace(connection, bootstrap=broker.bootstrap)
        flags = ["--bootstrap", connection.bootstrap]
        flags += [] if kafka_config is None else ["--kafka-config", str(kafka_config)]

        def greet() -> None:
            usual = own_broker and port == DEFAULT_PORT and not connection.properties
            where = "" if usual else f" {shlex.join(flags)}"
            output.say(f"Pool {pool.name} is ready on {connection.bootstrap}. In another terminal:")
            output.say(f"""  drainline send {pool.name} s1 '{{"text": "hello"}}' --wait{where}""")
            output.say(f"  drainline status {pool.name}{where}")
            if connection.registry:
                output.say("Give them the Schema Registry too.")
            output.say("Ctrl-C stops everything.")

        async def serve(stop: asyncio.Event) -> None:
            for sentence in (await init_pool(connection, pool.name)).unsafe:
                output.warn(sentence)
            await run_beside_ledger(
                [pool.name, *flags],
                lambda ready: run_worker(
                    pool, connection, name=None, data=None, stop=stop, on_ready=ready
                ),
                stop,
                greet,
            )

        run_until_stopped(serve)
