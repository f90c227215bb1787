"""`signal` and `cancel`: requests to a turn that is open."""

from collections.abc import Awaitable, Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from drainline.cli import output
from drainline.cli.options import AsJson, Bootstrap, KafkaConfig, PoolName, SessionId, duration
from drainline.cli.send import read_json
from drainline.errors import DrainlineError

if TYPE_CHECKING:
    from drainline.client import Client, Delivery, TurnHandle

TurnId = Annotated[str, typer.Argument(metavar="TURN_ID", help="The turn's id.")]
Timeout = Annotated[str, duration("How long to wait for a worker's answer.")]


def signal(
    pool: PoolName,
    session: SessionId,
    turn_id: TurnId,
    name: Annotated[str, typer.Argument(metavar="NAME", help="What the turn waits for.")],
    value: Annotated[str, typer.Argument(metavar="JSON", help="What its `wait_for` returns.")],
    wait_id: Annotated[
        str | None,
        typer.Option("--wait-id", metavar="ID", help="Answer this wait alone, and only once."),
    ] = None,
    timeout: Timeout = "5s",
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Answer a turn's `wait_for`, for example with an approval."""
    answer = read_json(value, "The signal's value")
    ask = partial(_ask, pool, session, turn_id, as_json, bootstrap, kafka_config)
    ask("signal", lambda turn: turn.signal(name, answer, wait_id=wait_id, timeout=timeout))


def cancel(
    pool: PoolName,
    session: SessionId,
    turn_id: TurnId,
    timeout: Timeout = "5s",
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Ask a turn to stop."""
    ask = partial(_ask, pool, session, turn_id, as_json, bootstrap, kafka_config)
    ask("cancel", lambda turn: turn.cancel(timeout=timeout))


def _ask(
    pool: str,
    session: str,
    turn_id: str,
    as_json: bool,
    bootstrap: str | None,
    kafka_config: Path | None,
    kind: str,
    request: Callable[["TurnHandle"], Awaitable["Delivery"]],
) -> None:
    facts = {"session": session, "turn_id": turn_id} if as_json else None
    done = f"Delivered the {kind} to turn {turn_id} of session {session}."

    def ask(client: "Client") -> Awaitable["Delivery"]:
        return request(client.turn(session, turn_id))

    deliver(pool, bootstrap, kafka_config, kind, ask, done, facts)


def deliver(
    pool: str,
    bootstrap: str | None,
    kafka_config: Path | None,
    kind: str,
    request: Callable[["Client"], Awaitable["Delivery"]],
    done: str,
    facts: dict[str, str] | None,
) -> None:
    """Print what became of a request: as JSON with the `facts`, if there are any."""
    import asyncio

    from drainline.client import Client
    from drainline.client.requests import PENDING

    async def run() -> "Delivery":
        async with Client(pool, bootstrap=bootstrap, kafka_config=kafka_config) as client:
            return await request(client)

    delivery = asyncio.run(run())
    if facts:
        output.print_json({**facts, **vars(delivery)})
    elif delivery.status == PENDING:
        why = delivery.reason or f"See whether one runs with `drainline status {pool}`."
        output.say(
            f"The {kind} is pending: it is sent and stays queued, but no worker was heard to "
            f"answer it. {why}"
        )
    elif delivery:
        output.say(done)
    if not delivery:
        raise DrainlineError(f"The {kind} was rejected. {delivery.reason}")
