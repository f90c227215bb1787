"""The exceptions that Drainline raises. Each message names the cause and the remedy."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from drainline.protocol.events import Completion


class DrainlineError(Exception):
    """The base of every error that a user can act on."""

    exit_code = 1
    """The exit status of a command that this error ends."""


class InvalidInput(DrainlineError, ValueError):
    """A name, option or value cannot be used. Nothing was sent or changed."""


class ClusterError(DrainlineError):
    """Kafka could not be reached, or refused a request."""


class UnknownPool(DrainlineError):
    """No pool of this name was initialised on the cluster."""

    def __init__(self, pool: str) -> None:
        self.pool = pool
        super().__init__(
            f"There is no pool {pool!r} on this cluster. Check the name and the bootstrap "
            f"address, or create it with `drainline init {pool}`."
        )


class UnreadableLog(DrainlineError):
    """A topic that only Drainline writes holds something that this version cannot use."""


class StoreError(DrainlineError):
    """The local copy of the journal's fold cannot be opened, read or written."""


class TurnFailed(DrainlineError):
    """A turn ended with an outcome other than `completed`."""

    def __init__(self, completion: "Completion") -> None:
        self.completion = completion
        super().__init__(
            f"Turn {completion.turn_id!r} of session {completion.session!r} ended as "
            f"{completion.outcome}" + (f": {completion.error}" if completion.error else ".")
        )


class ResultTimeout(DrainlineError, TimeoutError):
    """The wait for a turn's outcome ended. The turn did not."""

    def __init__(self, pool: str, session: str, turn_id: str) -> None:
        self.pool, self.session, self.turn_id = pool, session, turn_id
        super().__init__(
            f"Turn {turn_id!r} of session {session!r} has no outcome yet. Nothing was cancelled, "
            f"and the turn goes on. Wait again with `client.turn({session!r}, {turn_id!r})"
            f".result()`, or see whether a worker runs with `drainline status {pool}`."
        )


class OutcomeDeleted(DrainlineError):
    """Retention removed a turn's outcome before it was read."""


class ClientClosed(DrainlineError):
    """A client was used, or still waited on, after it was closed."""

    def __init__(self) -> None:
        super().__init__(
            "The client is closed. Turns that were sent go on: open a new client, and find them "
            "with `client.turn(session, turn_id)`."
        )


class StaleControlVersion(DrainlineError):
    """A command expected another control version, so it changed nothing."""

    exit_code = 6


class OverBudget(DrainlineError):
    """A command would leave fewer workers than `min_workers`, so it changed nothing."""

    exit_code = 5
