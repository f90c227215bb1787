"""python -m tests.chaos --seed 1 2 3 --minutes 10"""

import argparse
import asyncio
import logging
import math
import os
import random
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from tests.chaos.run import LANES, ROUTES, run
from tests.support.cluster import three_brokers

say = partial(print, flush=True)


def main():
    parser = argparse.ArgumentParser(
        prog="python -m tests.chaos", description="Run seeded faults on three real brokers."
    )
    any_seed = [random.randrange(10**6)]
    parser.add_argument("--seed", type=int, nargs="+", default=any_seed, help="default: any one")
    parser.add_argument("--minutes", type=float, default=5, help="for each seed; default: 5")
    parser.add_argument("--only", nargs="+", choices=LANES, default=LANES, help="these faults")
    options = parser.parse_args()
    if not 0 < options.minutes < math.inf:
        parser.error("--minutes must be above 0")
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job starts without it.
    signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    os.environ.pop("DRAINLINE_KAFKA_CONFIG", None)  # Those are another cluster's.
    faults, totals = Counter(), Counter()
    try:
        for seed in options.seed:
            result = _run(seed, options.minutes, dict.fromkeys(options.only))
            faults.update(result.faults)
            totals.update(_figures(result))
            if result.problems:
                break
    except KeyboardInterrupt:
        return 130
    for name, count in [*sorted(faults.items()), *totals.items()]:
        say(f"{count:>9,}  {name}")
    return 1 if result.problems else 0


def _run(seed, minutes, lanes):
    folder = Path(tempfile.mkdtemp(prefix=f"drainline-chaos-{seed}-"))
    say(f"Seed {seed}, {minutes:g} minutes. Starting three brokers in {folder}.")
    logging.basicConfig(
        filename=folder / "client.log", format="%(asctime)s %(message)s", force=True
    )
    try:
        with three_brokers(folder, ROUTES) as cluster:
            result = asyncio.run(run(cluster, folder / "pool", seed, 60 * minutes, lanes, say))
    except BaseException:
        say(f"Seed {seed} did not finish. Its logs and data are in {folder}.")
        raise
    for what in result.evidence.unchecked:
        say(f"verify did not check: {what}")
    if result.problems:
        say(*result.problems[:50], sep="\n")
        say(f"Seed {seed} FAILED. Its logs and data are in {folder}.")
    else:
        shutil.rmtree(folder)
        say(f"Seed {seed} passed: nothing lost, doubled, reordered or falsely drained.")
    return result


def _figures(result):
    return {
        "faults in all": result.faults.total(),
        "drains that said drained": result.drains.total(),
        "turns": len(result.evidence.heard),
        "turns on the second version": sum(d.version == "v2" for d in result.evidence.completions),
        "effects": len(result.evidence.payments),
        "reruns of the handler": result.evidence.reruns,
        "problems": len(result.problems),
    }


if __name__ == "__main__":
    sys.exit(main())
