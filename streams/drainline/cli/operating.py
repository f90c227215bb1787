"""What the operators' commands share: scopes, signatures and the connection."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

import typer

if TYPE_CHECKING:
    from drainline.ops.operator import Operator
    from drainline.reading.turns import Scoped

T = TypeVar("T")

Worker = Annotated[
    str | None, typer.Option("--worker", metavar="NAME", help="A worker.", rich_help_panel="Scope")
]
Partitions = Annotated[
    list[int] | None,
    typer.Option(
        "--partition", metavar="N", help="A partition. Repeat it for more.", rich_help_panel="Scope"
    ),
]
Session = Annotated[
    str | None, typer.Option("--session", metavar="ID", help="A session.", rich_help_panel="Scope")
]
Version = Annotated[
    str | None, typer.Option("--version", metavar="V", help="A version.", rich_help_panel="Scope")
]
All = Annotated[bool, typer.Option("--all", help="The whole pool.", rich_help_panel="Scope")]
Reason = Annotated[
    str | None, typer.Option("--reason", metavar="TEXT", help="Why. It goes on record.")
]
IfControlVersion = Annotated[
    int | None,
    typer.Option(
        "--if-control-version", metavar="N", help="Exit 6 unless the control version is this."
    ),
]
IgnoreBudget = Annotated[
    bool,
    typer.Option("--ignore-budget", help="Leave fewer workers than `min-workers`, on record."),
]


def scope(
    worker: str | None,
    partitions: list[int] | None,
    session: str | None,
    version: str | None,
    all: bool,
    *,
    allowed: tuple[int, ...] = (1,),
    remedy: str = "Give exactly one of",
) -> "Scoped":
    """The scope's keyword arguments, if the number of scopes named is allowed."""
    named = sum(name is not None for name in (worker, session, version))
    if named + bool(partitions) + all not in allowed:
        raise typer.BadParameter(f"{remedy} --worker, --partition, --session, --version and --all.")
    return {
        "worker": worker,
        "partitions": partitions,
        "session": session,
        "version": version,
        "all": all,
    }


def operate(
    pool: str,
    bootstrap: str | None,
    kafka_config: Path | None,
    work: Callable[["Operator"], Awaitable[T]],
) -> T:
    import asyncio

    from drainline.ops.operator import Operator

    async def main() -> T:
        async with Operator(pool, bootstrap=bootstrap, kafka_config=kafka_config) as operator:
            return await work(operator)

    return asyncio.run(main())
