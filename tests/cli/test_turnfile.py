import json

import pytest

from drainline.cli import turnfile
from drainline.errors import InvalidInput

TURNS = [
    {"session": "zoë", "input": {"Text": "one\u2028two\x85three"}, "turn_id": "t1"},
    {"session": "s2", "input": None},
]
LINES = "".join(json.dumps(turn, ensure_ascii=False) + "\n" for turn in TURNS)

FORMS = {
    "plain": LINES.encode(),
    "byte order mark": LINES.encode("utf-8-sig"),
    "UTF-16": LINES.encode("utf-16"),
    "UTF-16 without a mark": LINES.encode("utf-16-be"),
    "CRLF": LINES.replace("\n", "\r\n").encode(),
    "CR": LINES.replace("\n", "\r").encode(),
    "blank lines": ("\n \n" + LINES.replace("\n", "\n\t\n")).encode(),
    "no final newline": LINES.rstrip().encode(),
    "joined files": LINES.replace("\n", "\n\ufeff").encode(),
    "letter case": LINES.replace("session", "SESSION").replace("turn_id", "turnId").encode(),
    "null fields": LINES.replace('"s2"', '"s2", "turn_id": null').encode(),
    "array": json.dumps(TURNS, indent=2).encode(),
    "pretty": "\n".join(json.dumps(turn, indent=2) for turn in TURNS).encode(),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_turns(form):
    assert [line.fields for line in turnfile.parse(FORMS[form], {})] == TURNS


@pytest.mark.parametrize("newline", [b"\n", b"\r\n", b"\r"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (b'{"session": "s", "input": 1', "not valid JSON"),
        (b"{'session': 's', 'input': 1}", "not valid JSON"),
        (b'{"session": "s", "input": ' + b"[" * 100_000, "nested too deeply"),
        (b'{"session": "s", "input": ' + b"9" * 5000 + b"}", "too long"),
        (b'{"session": "s", "input": NaN}', "not JSON"),
        (b'{"session": "caf\xe9", "input": 1}', "Save the file as UTF-8"),
        (b'"text"', "not a JSON object"),
        (b'{"input": 1}', "no session"),
        (b'{"session": 7, "input": 1}', "must be text"),
        (b'{"session": "s"}', "no input"),
        (b'{"session": "s", "input": 1, "tll": 5}', "no field 'tll'"),
        (b'{"session": "s", "Session": "z", "input": 1}', "given twice"),
        (b'{"session": "s", "input": 1, "ttl": "soon"}', "The ttl"),
        (b'{"session": "s", "input": "' + b"x" * 2**20 + b'"}', "too large"),
        (b'[{"session": "s", "input": 1},', "never closes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_line_is_named(bad, cause, newline):
    good = '{"session": "s", "input": "a\u2028b"}'.encode()
    with pytest.raises(InvalidInput, match=f"^line 3: .*{cause}"):
        turnfile.parse(newline.join([good, b"", bad, good]), {})


def test_a_line_overrides_the_command_line():
    data = b'{"session": "a", "input": 1, "ttl": 5}\n{"session": "b", "input": 2}'
    assert [line.fields["ttl"] for line in turnfile.parse(data, {"ttl": "1m"})] == [5, "1m"]
