"""Connecting, and running until a signal says stop."""

import asyncio
import os
import signal
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path

from drainline.ports import Log
from drainline.wire.names import Names

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)


@asynccontextmanager
async def open_log(
    pool: str, bootstrap: str | None, kafka_config: Path | None
) -> AsyncIterator[tuple[Log, Names]]:
    from drainline.kafka import Connection, KafkaLog

    names = Names(pool)
    async with KafkaLog(Connection.resolve(bootstrap, kafka_config), names) as log:
        yield log, names


def run_until_stopped(serve: Callable[[asyncio.Event], Awaitable[None]]) -> None:
    """Run `serve(stop)`. SIGTERM or SIGINT sets `stop`, and a second one exits at once."""
    signalled = False

    def on_signal(number: int, frame: object) -> None:
        nonlocal signalled
        if signalled:
            with suppress(OSError):
                os.write(2, b"Stopped at once by a second signal.\n")
            os._exit(128 + number)
        signalled = True

    async def main() -> None:
        stop = asyncio.Event()
        for number in _STOP_SIGNALS:
            # The loop hears of signals through its wake-up socket. They are counted outside it,
            # so that the second works even while a handler blocks the loop.
            asyncio.get_running_loop().add_signal_handler(number, stop.set)
            signal.signal(number, on_signal)
        await serve(stop)

    asyncio.run(main())
