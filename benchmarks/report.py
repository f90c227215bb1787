"""Samples, their ratios, and how they are printed."""

import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

Samples = Sequence[float]


@dataclass
class Row:
    """The median of `samples`, or its ratio to that of `base`, against a target such as ≤ 1.5."""

    what: str
    samples: Samples
    base: Samples | None = None
    target: str = ""

    @property
    def value(self) -> float:
        return statistics.median(self.samples) / statistics.median(self.base or [1])

    @property
    def met(self) -> bool:
        limit = float(self.target[1:])
        if self.target.startswith("±"):
            return abs(self.value - 1) <= limit
        return self.value <= limit if self.target.startswith("≤") else self.value >= limit

    def cells(self) -> list[str]:
        against = [spread(self.base), f"{self.value:.2f}"] if self.base else ["", ""]
        verdict = self.target and f"{self.target}: {'met' if self.met else '**missed**'}"
        return [self.what, spread(self.samples), *against, verdict]


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 1 else f"{value:.2f}"


def spread(samples: Samples) -> str:
    median = number(statistics.median(samples))
    return (
        median
        if len(samples) == 1
        else f"{median} ({number(min(samples))} to {number(max(samples))})"
    )


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [f"| {' | '.join(cells)} |" for cells in (header, *rows)]
    return "\n".join([lines[0], "|" + "---|" * len(header), *lines[1:]])
