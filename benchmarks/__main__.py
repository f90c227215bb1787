"""Measure Drainline beside its peers and against itself, and print the tables as Markdown."""

import argparse
import asyncio
import resource
import sys
from pathlib import Path

from benchmarks import chart, compare, operations, scaling
from benchmarks.deployment import open_site
from benchmarks.load import Workload
from benchmarks.report import Row, table
from drainline.broker import LocalBroker

_OWN = [
    *(scaling.history, scaling.parked, scaling.partitions, scaling.workers, operations.ledger),
    *(operations.drain, operations.takeover, operations.startup, operations.replicated),
    scaling.memory,
]
BENCHMARKS = {benchmark.__name__: benchmark for benchmark in _OWN}
PEERS = [name for name in compare.CONTENDERS if name != "drainline"]


async def run(bootstrap: str, options: argparse.Namespace) -> None:
    rows: list[Row] = []
    print("Warming the broker up.", file=sys.stderr)
    async with open_site(bootstrap) as site:
        await site.measure(Workload(64, warm=15, seconds=1))
    for name in options.only:
        if name == "peers":
            figures = await compare.compare(bootstrap, options.peers, options.rounds)
            print(compare.side_by_side(figures), end="\n\n", flush=True)
            if options.chart:
                del (panels := dict(figures))[compare.EFFECTS]
                options.chart.write_text(chart.draw(panels), encoding="utf-8")
            new = compare.targets(figures)
        else:
            new = await BENCHMARKS[name](bootstrap, options.rounds)
        print(*(" | ".join(row.cells()) for row in new), sep="\n", file=sys.stderr)
        rows += new
    print(table(["", "Measured", "Against", "Ratio", "Target"], (row.cells() for row in rows)))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    names = ["peers", *BENCHMARKS]
    parser.add_argument("--only", nargs="+", type=str.lower, choices=names, default=names)
    parser.add_argument("--peers", nargs="*", type=str.lower, choices=PEERS, default=PEERS)
    parser.add_argument("--rounds", type=int, default=3, help="samples behind each median")
    parser.add_argument("--chart", type=Path, help="an SVG file for the comparison with the peers")
    options = parser.parse_args()
    if options.rounds < 1:
        parser.error("--rounds must be at least 1")
    if options.chart and not options.chart.parent.is_dir():
        parser.error(f"--chart: there is no folder {options.chart.parent}")
    # Restate's client has a connection for each session.
    most = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    with LocalBroker() as broker:
        asyncio.run(run(broker.bootstrap, options))


if __name__ == "__main__":
    main()
