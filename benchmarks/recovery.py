"""python -m benchmarks.recovery

Does a worker with an empty disk take longer when the same live state has ten times the history?
"""

import asyncio
import random
import statistics
import time

from benchmarks.processes import Commands
from drainline import Client
from drainline.broker import LocalBroker

SESSIONS, KEYS, VALUE_BYTES = 1000, 5, 2000
HISTORY = 2 * SESSIONS * KEYS
ROUNDS = 7
WORKER = "worker", "benchmarks.agents:overwriting"


async def write(client: Client, numbers: range) -> None:
    async def turn(number: int) -> None:
        value = random.randbytes(VALUE_BYTES // 2).hex()
        done = await client.ask(f"s{number % SESSIONS}", {f"k{number // SESSIONS % KEYS}": value})
        assert done.outcome == "completed", done

    for start in range(0, len(numbers), 500):
        await asyncio.gather(*map(turn, numbers[start : start + 500]))


async def recover(commands: Commands, turns: int) -> float:
    """Seconds from a new worker's start to its first reply. It then adds these turns."""
    async with Client(commands.pool, bootstrap=commands.bootstrap) as client:
        began = time.perf_counter()
        async with commands.serving(*WORKER):
            await client.ask("s0", {}, timeout="10m")
            seconds = time.perf_counter() - began
            await write(client, range(turns))
    return seconds


async def compare(bootstrap: str) -> None:
    histories = {"empty": 0, "short": HISTORY, "long": 10 * HISTORY}
    times: dict[str, list[float]] = {name: [] for name in histories}
    for name, turns in histories.items():
        await Commands(bootstrap, name).run("init", name, "--partitions", "1")
        await recover(Commands(bootstrap, name), turns)
    for _ in range(ROUNDS):
        for name, turns in histories.items():
            # The rounds add up to about one cycle of checkpoints, so that luck evens out.
            more = SESSIONS * KEYS // ROUNDS if turns else 0
            times[name].append(await recover(Commands(bootstrap, name), more))
    empty, short, long = map(statistics.median, times.values())
    for name, seconds in times.items():
        spread = f"{min(seconds):.2f} to {max(seconds):.2f}"
        print(f"{histories[name]:>9,} turns: {statistics.median(seconds):.2f} s ({spread})")
    print(f"Ratio: {long / short:.2f}; without start-up: {(long - empty) / (short - empty):.2f}")


if __name__ == "__main__":
    with LocalBroker() as broker:
        asyncio.run(compare(broker.bootstrap))
