from datetime import datetime

import pytest

from drainline import InvalidInput
from drainline.protocol import cron


def ms(text):
    return cron.epoch_ms(datetime.fromisoformat(text))


@pytest.mark.parametrize(
    ("line", "after", "then"),
    [
        ("0 9 * * mon-fri", "2030-01-04T09:00+01:00", "2030-01-07T09:00+01:00"),
        # The clocks go forward past it, and then back over it.
        ("30 2 * * *", "2030-03-31T01:00+01:00", "2030-03-31T03:00+02:00"),
        ("30 2 * * *", "2030-10-27T02:00+02:00", "2030-10-27T02:30+02:00"),
        ("30 2 * * *", "2030-10-27T02:10+01:00", "2030-10-28T02:30+01:00"),
        ("*/30 * * * *", "2030-10-27T02:30+02:00", "2030-10-27T02:00+01:00"),
    ],
)
def test_the_next_run_goes_by_the_zones_clock(line, after, then):
    assert cron.following(line, "Europe/Berlin", ms(after)) == ms(then)


def test_spacing_and_letter_case_do_not_matter():
    assert cron.check(" 0\t9  * * *\r\n", " utc ") == ("0 9 * * *", "UTC")
    assert cron.check("@Daily", "europe/berlin") == ("0 0 * * *", "Europe/Berlin")


@pytest.mark.parametrize(
    "line",
    ["", "* * *", "61 * * * *", "0 0 30 2 *", "*/0 * * * *", "² * * * *", "1," * 200, None, 5],
)
def test_a_bad_line_is_refused(line):
    with pytest.raises(InvalidInput, match="Give minute, hour"):
        cron.check(line, "UTC")


@pytest.mark.parametrize(
    "tz",
    ["", "Mars/Olympus", "../UTC", "Europe", "__init__/x", "a/" * 600 + "b", "\0", "x" * 5000, 5],
)
def test_a_bad_zone_is_refused(tz):
    with pytest.raises(InvalidInput, match="no time zone"):
        cron.check("@daily", tz)
