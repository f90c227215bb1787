"""A bar chart with one panel for each workload, as SVG."""

import statistics
from collections.abc import Mapping
from html import escape

from benchmarks.report import Samples, number

_PANEL, _LABELS, _BAR, _LINE = 420, 105, 250, 22


def draw(panels: Mapping[str, Mapping[str, Samples]]) -> str:
    """Bars are medians, and whiskers run from the lowest sample to the highest."""
    height, shapes = _LINE * (2 + max(map(len, panels.values()))), []
    for index, (title, bars) in enumerate(panels.items()):
        left, y = 15 + index % 2 * _PANEL, 25 + index // 2 * height
        x, scale = left + _LABELS, _BAR / max(map(max, bars.values()))
        shapes.append(f'<text x="{left}" y="{y}" font-weight="bold">{escape(title)}</text>')
        for name, samples in bars.items():
            y += _LINE
            median, low, high = statistics.median(samples), min(samples), max(samples)
            length = round(median * scale)
            fill = "#2563eb" if name == "Drainline" else "#b6bdc9"
            shapes += [
                f'<text x="{left}" y="{y}">{escape(name)}</text>',
                f'<rect x="{x}" y="{y - 13}" width="{length}" height="16" fill="{fill}"/>',
                f'<path d="M{x + low * scale:.0f} {y - 5}H{x + high * scale:.0f}" stroke="black"/>',
                f'<text x="{x + high * scale + 6:.0f}" y="{y}">{number(median)}</text>',
            ]
    size = f'width="{2 * _PANEL + 15}" height="{(len(panels) + 1) // 2 * height}"'
    svg = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([svg, f'<rect {size} fill="white"/>', *shapes, "</svg>\n"])
