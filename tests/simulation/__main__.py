"""Run many seeds, and show the first that fails."""

import argparse
import sys
from collections import Counter

from tests.simulation.scenario import simulate


def main():
    parser = argparse.ArgumentParser("python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", type=int, default=1000, help="how many seeds to run")
    parser.add_argument("--start", type=int, default=0, help="the first seed")
    parser.add_argument("--trace", action="store_true", help="print passing seeds' traces too")
    options = parser.parse_args()
    if options.seeds < 1:
        parser.error("--seeds must be at least 1")
    counts = Counter()
    for seed in range(options.start, options.start + options.seeds):
        history = simulate(seed)
        counts += history.counts
        if history.breaches or options.trace:
            print(*history.trace(), sep="\n")
        if history.breaches:
            print(*(f"\n{rule}: {detail}" for rule, detail in history.breaches), sep="")
            print(f"\nSeed {seed} failed. Repeat it with: {parser.prog} --seeds 1 --start {seed}")
            return 1
    print(*(f"{count:9,} {kind}" for kind, count in sorted(counts.items())), sep="\n")
    print(f"{options.seeds:,} seeds passed.")
    return 0


sys.exit(main())
