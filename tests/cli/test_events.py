import pytest

from drainline import Completion
from drainline.cli.events import describe


@pytest.mark.parametrize(
    ("outcome", "fields", "said"),
    [
        ("duplicate", {"duplicate_of": -2}, "duplicate  of a turn that is not yet due"),
        ("completed", {"annotations": {"taken_by": "first"}}, "completed  taken by turn first"),
    ],
)
def test_an_outcome_that_another_turn_has_says_so(outcome, fields, said):
    [line] = describe("p", Completion("e", "s", "t", outcome, 0, 1, 0, 1, "w", "v", **fields))
    assert line.endswith(said)
