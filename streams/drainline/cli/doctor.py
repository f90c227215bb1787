"""`doctor`: what is wrong with a pool, and how to fix it."""

from typing import TYPE_CHECKING, Annotated

import typer

from drainline.cli import output
from drainline.cli.options import AsJson, Bootstrap, KafkaConfig, PoolName

if TYPE_CHECKING:
    from drainline.ops.doctor import Finding


def doctor(
    pool: PoolName,
    role: Annotated[
        str,
        typer.Option(
            "--role",
            metavar="ROLE",
            help="For client, worker or ledger: check only that the credentials suit that role.",
        ),
    ] = "operator",
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Check rights, topics, transactions, the ledger and workers. Exits 1 on any finding."""
    import asyncio

    from drainline.kafka import Connection, KafkaLog
    from drainline.ops.doctor import examine
    from drainline.wire.names import Names

    async def run() -> "list[Finding]":
        async with KafkaLog(Connection.resolve(bootstrap, kafka_config), Names(pool)) as log:
            return await examine(log, Names(pool), role.strip().lower())

    findings = asyncio.run(run())
    if as_json:
        output.print_json({"pool": pool, "findings": findings})
    else:
        for finding in findings:
            output.say(f"{finding.check}: {finding.detail}")
        output.say(f"{output.count(len(findings), 'finding')}." if findings else "No findings.")
    raise typer.Exit(int(bool(findings)))
