"""When a schedule runs next."""

from datetime import UTC, datetime, timedelta
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from drainline.errors import InvalidInput

_EPOCH = datetime.fromtimestamp(0, UTC)
_MS = timedelta(milliseconds=1)
_LONGEST = 256
_WORDS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
}


def check(line: object, tz: object) -> tuple[str, str]:
    if not isinstance(line, str) or len(line) > _LONGEST:
        raise _no_cron(line, f"It is not text of at most {_LONGEST} characters")
    line, tz = _WORDS.get(line.strip().lower(), " ".join(line.split())), str(tz).strip()
    tz = _zones().get(tz.lower(), tz)
    if following(line, tz, 0) is None:
        raise _no_cron(line, "It names no day that exists")
    return line, tz


def following(line: str, tz: str, after: int) -> int | None:
    """In epoch ms. None if it never runs again."""
    # `ZoneInfo` would take any text for a path, and a module to import.
    if _zones().get(tz.lower()) != tz:
        raise InvalidInput(
            f"There is no time zone {tz!r:.60}. Give a name such as UTC or Europe/Berlin."
        )
    zone = ZoneInfo(tz)
    try:
        # In the hour that a clock repeats, the first of these can lie in the past.
        times = map(epoch_ms, CronSim(line, (_EPOCH + after * _MS).astimezone(zone)))
        return next((at for at in times if at > after), None)
    except (CronSimError, ArithmeticError, LookupError, ValueError) as error:
        raise _no_cron(line, str(error)) from None


def run_id(name: str, due: int) -> str:
    return f"{name}@{_EPOCH + due * _MS:%Y-%m-%dT%H:%M:%SZ}"


def epoch_ms(moment: datetime) -> int:
    """Rounded up, so that nothing is early."""
    return -((_EPOCH - moment) // _MS)


@cache
def _zones() -> dict[str, str]:
    """By their names in lower case. The package's list, which is the same on every machine."""
    names = files("tzdata").joinpath("zones").read_text("ascii").split()
    return {name.lower(): name for name in names}


def _no_cron(line: object, why: str) -> InvalidInput:
    return InvalidInput(
        f"cron is {line!r:.80}. {why}. Give minute, hour, day, month and weekday, as in "
        '"0 9 * * MON-FRI".'
    )
