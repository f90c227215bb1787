"""A ledger in a child process, where a handler that blocks its event loop cannot stall it."""

import asyncio
import sys
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import BinaryIO

from drainline.broker.process import GuardedGroup, Process
from drainline.cli import output
from drainline.cli.services import READY
from drainline.errors import DrainlineError

_POLL = 0.1
_GRACE = 15.0


async def run_beside_ledger(
    arguments: Sequence[str],
    work: Callable[[Callable[[], None]], Awaitable[None]],
    stop: asyncio.Event,
    on_ready: Callable[[], None],
) -> None:
    """Run `work(ready)` beside `drainline ledger ARGUMENTS`, and stop the ledger after it.

    `on_ready` is called once both are ready. A ledger that exits sets `stop`, and is an error.
    """
    unready = {"work", "ledger"}

    def ready(part: str) -> None:
        if unready == {part} and not stop.is_set():
            on_ready()
        unready.discard(part)

    async def watch(child: Process, log: BinaryIO) -> None:
        try:
            while True:
                exited = child.poll() is not None
                for line in _new_lines(log):
                    output.note(line)
                    if line.endswith(f"drainline.ledger: {READY}"):
                        ready("ledger")
                if exited:
                    raise DrainlineError(
                        f"The ledger exited with status {child.returncode}, so the worker was "
                        "stopped too. See the ledger's log above, then start again."
                    )
                await asyncio.sleep(_POLL)
        finally:
            stop.set()

    with tempfile.TemporaryDirectory(prefix="drainline-dev-") as scratch:
        log_path, data = Path(scratch, "ledger.log"), Path(scratch, "ledger")
        group = GuardedGroup(temporary=[Path(scratch)])
        try:
            command = [sys.executable, "-m", "drainline", "ledger", *arguments, f"--data={data}"]
            command.append("--log-format=text")
            child = group.spawn(command, Path.cwd(), log_path)
            with log_path.open("rb") as log:
                watcher = asyncio.create_task(watch(child, log))
                try:
                    await work(lambda: ready("work"))
                finally:
                    watcher.cancel()
                    await asyncio.wait([watcher])
                if not watcher.cancelled():
                    watcher.result()
        finally:
            await asyncio.to_thread(group.close, _GRACE)


def _new_lines(log: BinaryIO) -> list[str]:
    """The whole lines written since the last call."""
    *lines, unfinished = log.read().split(b"\n")
    log.seek(-len(unfinished), 1)
    return [line.decode(errors="replace") for line in lines]
