"""Connecting, and running until a signal says stop."""

import asyncio
import gc
import itertools
import os
import signal
import socket
import threading
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import partial
from pathlib import Path

from drainline.ports import Log
from drainline.wire.names import Names

_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_YOUNG_OBJECTS = 20_000


def collect_less_often() -> None:
    """By default the collector walks a transaction's turns many times before any has ended."""
    gc.set_threshold(_YOUNG_OBJECTS)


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

    async def main() -> None:
        stop, loop = asyncio.Event(), asyncio.get_running_loop()
        with _heeding_signals(lambda: loop.call_soon_threadsafe(stop.set)):
            await serve(stop)

    asyncio.run(main())


@contextmanager
def _heeding_signals(on_first: Callable[[], object]) -> Iterator[None]:
    """Count signals twice, independently, because either way can miss some.

    Python's handlers wait for the main thread, which a signal that lands on another thread does not
    wake. The wake-up socket hears of all, unless users' code takes it with `add_signal_handler`.
    """

    def heed(count: Iterator[int], number: int, frame: object = None) -> None:
        if next(count):
            with suppress(OSError):
                os.write(2, b"Stopped at once by a second signal.\n")
            os._exit(128 + number)
        on_first()

    def listen(count: Iterator[int]) -> None:
        while heard := receiver.recv(1):
            if heard[0] in _STOP_SIGNALS:
                heed(count, heard[0])

    receiver, sender = socket.socketpair()
    sender.setblocking(False)
    listener = threading.Thread(target=listen, args=[itertools.count()], name="drainline-signals")
    handler = partial(heed, itertools.count())
    before = {number: signal.signal(number, handler) for number in _STOP_SIGNALS}
    signal.set_wakeup_fd(sender.fileno())
    # Ctrl-C reaches forked children too, and theirs must not count as this process's second.
    os.register_at_fork(after_in_child=lambda: signal.set_wakeup_fd(-1))
    listener.start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(-1)
        with receiver, sender:
            sender.shutdown(socket.SHUT_WR)
            listener.join()
        for number, previous in before.items():
            signal.signal(number, previous)
