"""`schedule` and `unschedule`: turns that recur."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from drainline.cli.options import AsJson, Bootstrap, Handler, KafkaConfig, PoolName, SessionId
from drainline.cli.requests import Timeout, deliver
from drainline.cli.send import read_json

if TYPE_CHECKING:
    from drainline.client import Client, Delivery

Name = Annotated[str, typer.Argument(metavar="NAME", help="The schedule's name in its session.")]


def schedule(
    pool: PoolName,
    session: SessionId,
    name: Name,
    input: Annotated[str, typer.Argument(metavar="JSON", help="The input of each run.")],
    cron: Annotated[str, typer.Option(metavar="LINE", help='Such as "0 9 * * MON-FRI".')],
    tz: Annotated[str, typer.Option(metavar="ZONE", help="Such as Europe/Berlin.")] = "UTC",
    handler: Handler = None,
    timeout: Timeout = "5s",
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Send a session a turn at each time of a cron line. Setting a name again replaces it."""
    value = read_json(input, "The input")

    def request(client: "Client") -> Awaitable["Delivery"]:
        return client.schedule(
            session, name, value, cron=cron, tz=tz, handler=handler, timeout=timeout
        )

    _ask(pool, session, name, as_json, bootstrap, kafka_config, request, "Set")


def unschedule(
    pool: PoolName,
    session: SessionId,
    name: Name,
    timeout: Timeout = "5s",
    as_json: AsJson = False,
    bootstrap: Bootstrap = None,
    kafka_config: KafkaConfig = None,
) -> None:
    """Remove a schedule. A run that has been sent goes on."""

    def request(client: "Client") -> Awaitable["Delivery"]:
        return client.unschedule(session, name, timeout=timeout)

    _ask(pool, session, name, as_json, bootstrap, kafka_config, request, "Removed")


def _ask(
    pool: str,
    session: str,
    name: str,
    as_json: bool,
    bootstrap: str | None,
    kafka_config: Path | None,
    request: Callable[["Client"], Awaitable["Delivery"]],
    verb: str,
) -> None:
    facts = {"session": session, "name": name} if as_json else None
    done = f"{verb} the schedule {name} of session {session}."
    deliver(pool, bootstrap, kafka_config, "request", request, done, facts)
