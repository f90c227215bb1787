"""`broker` and `init`: what a pool needs before it runs."""

import signal
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from drainline.cli import output
from drainline.cli.options import (
    DEFAULT_PORT,
    AsJson,
    Bootstrap,
    KafkaConfig,
    PoolName,
    Port,
    data_directory,
)
from drainline.errors import DrainlineError

if TYPE_CHECKING:
    from drainline.ops.init import InitReport
    from drainline.ops.topicplan import Plan


def broker(
    port: Port = None,
    data: Annotated[
        Path | None, data_directory("Keep the records here. Without it, they go when it stops.")
    ] = None,
) -> None:
    """Run Apache Kafka on this machine, until Ctrl-C."""
    from drainline.broker import KAFKA_VERSION, LocalBroker

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    port = DEFAULT_PORT if port is None else port
    try:
        with LocalBroker(port, data, on_progress=output.note) as local:
            output.say(f"Apache Kafka {KAFKA_VERSION} is ready on {local.bootstrap}")
            output.note("Ctrl-C stops it.")
            local.wait()
    except KeyboardInterrupt:
        output.note("Stopped.")


def init(
    pool: PoolName,
    partitions: Annotated[
        int | None, typer.Option(metavar="N", help="Fixed for the pool's life. Default: 8.")
    ] = None,
    format: Annotated[
        str | None,
        typer.Option(metavar="avro|json", help="Of completions and frontiers. Default: avro."),
    ] = None,
    min_workers: Annotated[
        int | None,
        typer.Option(metavar="N", help="How many workers a drain must leave serving. Default: 1."),
    ] = None,
    only_print: Annotated[
        bool, typer.Option("--print", help="List the topics and ACLs, and contact no cluster.")
    ] = False,
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Create a pool's topics, or check them. It is safe to repeat."""
    import asyncio

    from drainline.kafka import Connection
    from drainline.ops.init import init_pool, plan

    if only_print:
        (output.print_json if as_json else _print_plan)(plan(pool, partitions))
        return
    connection = Connection.resolve(bootstrap, kafka_config)
    format = format and format.strip().lower()
    report = asyncio.run(
        init_pool(connection, pool, partitions=partitions, format=format, min_workers=min_workers)
    )
    (output.print_json if as_json else _print_report)(report)
    for sentence in report.drift:
        output.warn(sentence)
    if report.unsafe:
        raise DrainlineError("The pool's topics endanger its guarantees. Mend them as shown above.")
    asked = {"partitions": partitions, "format": format, "min_workers": min_workers}
    if any(value not in (None, getattr(report.settings, name)) for name, value in asked.items()):
        raise DrainlineError("The pool exists with other settings, and keeps them. See above.")


def _print_report(report: "InitReport") -> None:
    for topic in report.created:
        output.say(f"Created {topic}")
    settings = report.settings
    output.say(
        f"Pool {report.pool} has {output.count(settings.partitions, 'partition')}, format "
        f"{settings.format}, min-workers {settings.min_workers}, replication {report.replication}."
    )
    if settings.schema_registry:
        output.say("Its workers, ledgers and clients need the Schema Registry.")


def _print_plan(plan: "Plan") -> None:
    for topic in plan.topics:
        output.say(f"{topic.name}: {topic.purpose}")
        output.say(f"  {output.count(topic.partitions, 'partition')}, {plan.replication} replicas")
        for name, value in topic.config.items():
            output.say(f"  {name}={value}")
        output.say()
    output.print_table(
        ["role", "resource", "name", "pattern", "operations"],
        ([a.role, a.resource, a.name, a.pattern, ", ".join(a.operations)] for a in plan.acls),
    )
