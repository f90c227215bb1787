"""The broker's data directory: its layout, its lock and its log."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from drainline import locks
from drainline.errors import DrainlineError

CONFIG = "server.properties"
LOG = "broker.log"
RECORDS = "kafka"

_LOCK = "drainline-broker.lock"
_HARMLESS = {"lost+found", ".DS_Store", ".gitignore", ".gitkeep"}
_EXCEPTION = re.compile(
    r'^(?:Caused by: |Exception in thread "[^"]*" )?([\w.$]+(?:Exception|Error)\b.*)', re.MULTILINE
)


@contextmanager
def claim(directory: Path) -> Iterator[None]:
    """Create or reopen a data directory, and keep other brokers out of it."""
    with ExitStack() as stack:
        try:
            directory.mkdir(parents=True, exist_ok=True)
            names = {path.name for path in directory.iterdir()} - _HARMLESS
            if names and _LOCK not in names:
                raise DrainlineError(
                    f"{directory} holds other files, such as {min(names)!r}. "
                    "Give the broker a new or empty directory."
                )
            stack.enter_context(locks.hold(directory / _LOCK))
            (directory / LOG).write_bytes(b"")
        except BlockingIOError:
            raise DrainlineError(
                f"Another broker is using {directory}. Stop it, or choose another directory."
            ) from None
        except OSError as error:
            reason = "it is a file" if isinstance(error, FileExistsError) else error.strerror
            raise DrainlineError(
                f"Cannot keep the broker's data in {directory}: {reason}. "
                "Choose a directory that you can write to."
            ) from error
        yield


def is_formatted(directory: Path) -> bool:
    return (directory / RECORDS / "meta.properties").exists()


def failure_cause(log: str) -> str:
    """The line of a broker's output that best says why it exited."""
    # Kafka logs on while it shuts down, so look at its first error and that error's trace.
    if error := re.search(r"\] ERROR (.*(?:\n(?!\d{4}-).*)*)", log):
        log = error[1]
        fallback = log.partition("\n")[0]
    else:
        log = re.split(r"(?m)^\d{4}-.*$", log)[-1]
        fallback = " ".join(log.split())[-300:]
    causes: list[str] = _EXCEPTION.findall(log)
    return (causes[-1] if causes else fallback).strip().rstrip(".") or "it logged no error"
