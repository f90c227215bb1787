"""Run a ledger as a process of its own: launcher.py BOOTSTRAP POOL DATA."""

import asyncio
import logging
import signal
import sys
from pathlib import Path

from drainline.kafka import Connection
from drainline.ledger import run_ledger


async def main(bootstrap, pool, data):
    logging.basicConfig(level=logging.INFO, stream=sys.stdout, format="%(name)s: %(message)s")
    stop = asyncio.Event()
    asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, stop.set)
    await run_ledger(pool, Connection.resolve(bootstrap), data=Path(data), stop=stop)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
