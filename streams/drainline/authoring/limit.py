"""Sharing a provider's quota, and waiting when it says so."""

import math
import re
import time
from contextlib import suppress
from dataclasses import dataclass, field
from email.utils import parsedate_to_datetime

from drainline.errors import InvalidInput
from drainline.protocol import durations, limits
from drainline.protocol.durations import Duration, to_ms
from drainline.protocol.quotas.gate import Terms

_RATE = re.compile(r"\s*(\d[\d_]*(?:\.\d+)?)\s*/\s*(\S.*)")
_WORDS = {"second": "s", "sec": "s", "minute": "m", "min": "m", "hour": "h", "day": "d"}
_LONGEST_HEADER_MS = 86_400_000
_DEEPEST_CAUSE = 8


@dataclass(frozen=True)
class Limit:
    """A quota that all workers of the pool share. Pass it to a step or an effect as `limit=`.

    `rate`, such as "500/1m", counts each call's `cost`. `concurrency` counts the calls that are
    running. Limits of one name are one limit.
    """

    name: str
    rate: str | None = field(default=None, kw_only=True)
    concurrency: int | None = field(default=None, kw_only=True)
    terms: Terms = field(init=False, repr=False, compare=False)

    def __post_init__(self) -> None:
        limits.check_id(self.name, "limit's name")
        if self.rate is None and self.concurrency is None:
            raise InvalidInput(
                f'Limit {self.name!r} limits nothing. Give rate="500/1m" or concurrency.'
            )
        if self.concurrency is not None and not (
            type(self.concurrency) is int and self.concurrency > 0
        ):
            raise InvalidInput(f"concurrency is {self.concurrency!r}. Give a whole number from 1.")
        amount, period_ms = (None, 0) if self.rate is None else _read_rate(self.rate)
        object.__setattr__(self, "terms", Terms(amount, period_ms, self.concurrency))


class RetryAfter(Exception):
    """Raise it from a step, to be tried again then. Until then its `limit` lets nobody pass.

    This uses up none of the step's `retry`, and needs none.
    """

    def __init__(self, duration: Duration) -> None:
        super().__init__(duration)
        self.ms = to_ms(duration, "RetryAfter's duration")

    def __str__(self) -> str:
        return f"try again in {durations.describe(self.ms)}"


def check_cost(limit: object, cost: object, call: str) -> None:
    if not isinstance(limit, Limit):
        raise InvalidInput(
            f"limit of {call!r} is {limit!r:.60}. Give drainline.Limit(name, rate=)."
        )
    if isinstance(cost, bool) or not isinstance(cost, int | float) or not 0 <= cost < math.inf:
        raise InvalidInput(f"cost of {call!r} is {cost!r:.60}. Give a number from 0.")
    if limit.terms.amount is not None and cost > limit.terms.amount:
        raise InvalidInput(
            f"{call!r} costs {cost:,}, which never fits limit {limit.name!r} of {limit.rate}. "
            "Split the call, or raise the rate."
        )


def asked_pause_ms(error: BaseException | None) -> int | None:
    """What an error, or one that caused it, asks for.

    Those of httpx, and so of the OpenAI and Anthropic clients, have the response's headers.
    """
    for _ in range(_DEEPEST_CAUSE):
        if isinstance(error, RetryAfter):
            return error.ms
        if error is None:
            break
        if (ms := _in_headers(error)) is not None:
            return ms
        error = error.__cause__
    return None


def _in_headers(error: BaseException) -> int | None:
    try:
        headers = error.response.headers  # type: ignore[attr-defined]
        if text := headers.get("retry-after-ms"):
            ms = float(text)
        elif (text := headers["retry-after"].strip())[:1].isalpha():
            ms = 1000 * (parsedate_to_datetime(text).timestamp() - time.time())
        else:
            ms = 1000 * float(text)
        return math.ceil(min(max(ms, 0), _LONGEST_HEADER_MS))
    except Exception:  # Any error comes here, and its attributes are users' code.
        return None


def _read_rate(text: object) -> tuple[float, int]:
    if found := _RATE.fullmatch(text.lower()) if isinstance(text, str) else None:
        period = re.sub(r"[a-z]+\s*$", lambda word: _unit(word[0].strip()), found[2])
        amount = float(found[1].replace("_", ""))
        with suppress(InvalidInput):
            period_ms = to_ms(period if period[0].isdigit() else f"1{period}")
            if period_ms and 0 < amount < math.inf:
                return amount, period_ms
    raise InvalidInput(f'rate is {text!r:.60}. Give an amount and a time, such as "500/1m".')


def _unit(word: str) -> str:
    return _WORDS.get(word.removesuffix("s"), word)
