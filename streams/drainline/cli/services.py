"""`worker` and `ledger`: the processes that make up a pool."""

import logging
from pathlib import Path
from typing import Annotated

import typer

from drainline.cli import output
from drainline.cli.options import (
    Bootstrap,
    KafkaConfig,
    PoolName,
    PoolSpec,
    data_directory,
    duration,
)

READY = "Ready."
"""Logged once by each service, for whoever started it to wait for."""

Data = Annotated[
    Path | None,
    data_directory("Where to keep the local copy of the journal. It is safe to lose."),
]


def worker(
    spec: PoolSpec,
    name: Annotated[
        str | None, typer.Option(metavar="W", help="What status and operators call this worker.")
    ] = None,
    version: Annotated[
        str, typer.Option(metavar="V", help="This code's version, for `rollout`.")
    ] = "default",
    data: Data = None,
    grace: Annotated[str, duration("How long running turns may take after SIGTERM.")] = "25s",
    lease: Annotated[str, duration("How long a silent worker keeps its sessions.")] = "10s",
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Run a pool's turns. SIGTERM or Ctrl-C hands them over; a second one exits at once."""
    from drainline.cli.running import collect_less_often, run_until_stopped
    from drainline.kafka import Connection
    from drainline.worker import load_pool, run_worker

    output.log_progress()
    collect_less_often()
    pool = load_pool(spec)
    connection = Connection.resolve(bootstrap, kafka_config)
    run_until_stopped(
        lambda stop: run_worker(
            pool,
            connection,
            name=name,
            version=version,
            data=data,
            grace=grace,
            lease=lease,
            exit_when_blocked=True,
            stop=stop,
            on_ready=lambda: logging.getLogger("drainline.worker").info(READY),
        )
    )


def ledger(
    pool: PoolName, data: Data = None, bootstrap: Bootstrap = None, kafka_config: KafkaConfig = None
) -> None:
    """Fold the journal and publish each partition's frontier. Several ledgers share the work."""
    from drainline.cli.running import collect_less_often, run_until_stopped
    from drainline.kafka import Connection
    from drainline.ledger import run_ledger

    output.log_progress()
    collect_less_often()
    connection = Connection.resolve(bootstrap, kafka_config)
    run_until_stopped(
        lambda stop: run_ledger(
            pool,
            connection,
            data=data,
            stop=stop,
            on_ready=lambda: logging.getLogger("drainline.ledger").info(READY),
        )
    )
