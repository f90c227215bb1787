"""Durations as people write them."""

import math
import re
from datetime import timedelta

from drainline.errors import InvalidInput

Duration = float | timedelta | str

_UNITS = {"ms": 1, "s": 1000, "m": 60_000, "h": 3_600_000, "d": 86_400_000}
_NUMBER = r"(?:\d+\.?\d*|\.\d+)"
_PART = re.compile(rf"({_NUMBER})\s*(ms|s|m|h|d)\s*")
_LONGEST = 36_500 * _UNITS["d"]


def to_ms(value: Duration, what: str = "The duration") -> int:
    """Read seconds, a timedelta, or text such as `500ms` or `1h30m`."""
    ms = _read(value)
    if ms is None or not 0 <= ms <= _LONGEST:
        raise InvalidInput(
            f"{what} is {value!r:.60}. Give seconds, or text such as 500ms, 30s, 10m, 2h or 1d, "
            "from zero to 100 years."
        )
    return math.ceil(round(ms, 3))


def to_seconds(value: Duration, what: str = "The duration") -> float:
    return to_ms(value, what) / 1000


def describe(ms: float) -> str:
    """A short form for messages, rounded to a tenth of its unit."""
    for unit, size in reversed(_UNITS.items()):
        if ms >= size:
            return f"{round(ms / size, 1):g}{unit}"
    return "0s"


def _read(value: object) -> float | None:
    if isinstance(value, timedelta):
        return value.total_seconds() * 1000
    if isinstance(value, int | float) and not isinstance(value, bool):
        return value * 1000
    if not isinstance(value, str) or len(value) > 64:
        return None
    text = value.strip().lower()
    if re.fullmatch(_NUMBER, text):
        return float(text) * 1000
    if not text or _PART.sub("", text):
        return None
    return sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
