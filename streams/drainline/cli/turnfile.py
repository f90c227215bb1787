"""A file of turns: JSON Lines as people save them, pretty-printed objects, or a JSON array."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from drainline.errors import InvalidInput
from drainline.protocol import limits
from drainline.wire import turns

FIELDS = ("session", "input", "turn_id", "ttl", "traffic", "metadata", "if_busy")

_BY_SPELLING = {name.replace("_", ""): name for name in (*FIELDS, "kind")}
_EXAMPLE = '{"session": "s1", "input": ...}'
# Joined files leave byte order marks between values, and some editors an end-of-file mark.
_BETWEEN = re.compile("[\\s,\ufeff\x1a]*")
_NEWLINE = re.compile(r"\r\n?")
_DECODER = json.JSONDecoder()
_MINTED_ID = "0" * 32


@dataclass
class Line:
    number: int
    """Where the turn begins."""
    fields: dict[str, Any]
    """The arguments of `Client.submit`."""


def read(path: Path, defaults: Mapping[str, Any]) -> list[Line]:
    """Read and check every turn. `defaults` fill in the fields that a turn leaves out."""
    piped = str(path) == "-"
    try:
        return parse(sys.stdin.buffer.read() if piped else path.expanduser().read_bytes(), defaults)
    except OSError as error:
        raise InvalidInput(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except InvalidInput as error:
        raise InvalidInput(f"{'stdin' if piped else path}, {error} Nothing was sent.") from None


def parse(data: bytes, defaults: Mapping[str, Any]) -> list[Line]:
    lines = []
    for number, value in _values(_NEWLINE.sub("\n", _decode(data))):
        try:
            lines.append(Line(number, check({**defaults, **_name_fields(value)})))
        except InvalidInput as error:
            raise InvalidInput(f"line {number}: {error}") from None
    return lines


def check(fields: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse now what `Client.submit` would refuse later, and return its arguments."""
    if "session" not in fields:
        raise InvalidInput(f"The turn has no session. Write it as {_EXAMPLE}.")
    limits.check_id(fields["session"], "session id")
    sent = turns.check({name: value for name, value in fields.items() if name != "session"})
    sent.turn_id = sent.turn_id or _MINTED_ID
    turns.encode(sent, "json")  # The larger format, by a few bytes.
    return {name: fields[name] for name in FIELDS if name in fields}


def _decode(data: bytes) -> str:
    encoding = json.detect_encoding(data)
    try:
        return data.decode(encoding)
    except UnicodeDecodeError as error:
        before = error.object[: error.start].decode(error.encoding, errors="replace")
        number = _NEWLINE.sub("\n", before).count("\n") + 1
        raise InvalidInput(
            f"line {number}: This is not {error.encoding.upper()} text. Save the file as UTF-8."
        ) from None


def _values(text: str) -> Iterator[tuple[int, object]]:
    """Each value with its line. The items of an array at the top count as values."""
    at, line = 0, 1
    array_line: int | None = None
    while True:
        between = _BETWEEN.match(text, at)
        assert between is not None
        at, line = between.end(), line + between[0].count("\n")
        if at == len(text):
            break
        if text[at] == ("[" if array_line is None else "]"):
            at, array_line = at + 1, line if array_line is None else None
            continue
        try:
            value, end = _DECODER.raw_decode(text, at)
        except (ValueError, RecursionError) as error:
            raise InvalidInput(
                f"line {line}: This is not valid JSON ({_fault(error)}). "
                f"Write one object on each line, such as {_EXAMPLE}."
            ) from None
        yield line, value
        at, line = end, line + text.count("\n", at, end)
    if array_line is not None:
        raise InvalidInput(
            f"line {array_line}: The array that opens here never closes. Is the file cut short?"
        )


def _fault(error: Exception) -> str:
    if isinstance(error, json.JSONDecodeError):
        return f"{error.msg.removesuffix(' at')} at line {error.lineno}, column {error.colno}"
    return (
        "it is nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    )


def _name_fields(value: object) -> dict[str, Any]:
    if not isinstance(value, dict):
        raise InvalidInput(f"This is not a JSON object. Write each turn as {_EXAMPLE}.")
    fields: dict[str, Any] = {}
    for written, item in value.items():
        name = _BY_SPELLING.get(re.sub(r"[\s_-]", "", written.lower()))
        if name is None:
            raise InvalidInput(
                f"A turn has no field {written!r:.60}. Put your own data in `input` or "
                f"`metadata`; the fields are {', '.join(FIELDS)}."
            )
        if name in fields:
            raise InvalidInput(f"The field {name} is given twice. Keep one.")
        fields[name] = item
    return {name: item for name, item in fields.items() if item is not None or name == "input"}
