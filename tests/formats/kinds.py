"""Each kind of record: the product's codec for it, and examples that cover its schema."""

import dataclasses
import json
import zlib
from collections.abc import Callable
from typing import NamedTuple

from drainline.ports import Record
from drainline.protocol.control import commands
from drainline.protocol.events import Request, Schedule, Submission
from drainline.wire import (
    avro,
    chunks,
    control,
    events,
    formats,
    journal,
    orders,
    queries,
    reports,
    turns,
)

# As a registry would hold them, each under its version as the id.
_TURN_SCHEMAS = {
    schema["version"]: json.dumps(schema)
    for schema in (*formats.released(), avro.load("turn"))
    if schema["name"] == "Turn"
}


class Kind(NamedTuple):
    decode: Callable
    encodings: dict[str, Callable]
    examples: Callable | None = None
    """By default they are made from the schema."""


def _public(encode, schema_id=7):
    return {
        "avro": lambda value: encode(value, "avro"),
        "json": lambda value: encode(value, "json"),
        "registry": lambda value: encode(value, "avro", schema_id),
    }


def _commands():
    schema = avro.load("control")
    filled = _Filler(schema, full=True).fill(formats.body(schema), "")
    for action, (needed, optional) in commands._FIELDS.items():
        fields = {name: filled[name] for name in needed | optional | commands._COMMON}
        yield action, commands.Command(**fields | {"action": action})


def _turns():
    yield "bare", Submission("1")
    yield "full", Submission('{"é":[1]}', "t1", '{"user":7}', 1500, "batch", "interrupt")
    yield "signal", Request("signal", "t1", "approval", "true", "approval#1@0")
    yield "cancel", Request("cancel", "t1")
    yield "retry", Request("retry", "t1")
    yield "delayed", Submission("1", "t1", handler="research", delay_ms=1500)
    yield "timed", Submission("1", at=1_900_000_000_000)
    yield "schedule", Schedule("digest", Submission("1", traffic="batch"), "0 9 * * *", "UTC")
    yield "unschedule", Schedule("digest")


KINDS = {
    "journal": Kind(
        lambda data: journal.decode_batch(0, Record(0, None, data, 0)),
        {"avro": journal.encode_batch},
    ),
    "partition": Kind(journal.decode_state, {"avro": journal.encode_state}),
    "order": Kind(orders.decode_order, {"avro": orders.encode_order}),
    "query": Kind(queries.decode_query, {"avro": queries.encode_query}),
    "reply": Kind(queries.decode_reply, {"avro": queries.encode_reply}),
    "report": Kind(reports.decode_report, {"avro": reports.encode_report}),
    "completion": Kind(events.decode_completion, _public(events.encode_completion)),
    "frontier": Kind(events.decode_frontier, _public(events.encode_frontier)),
    "chunks": Kind(chunks.decode, _public(chunks.encode)),
    "control": Kind(control.decode, {"json": control.encode}, _commands),
    "turn": Kind(
        lambda data: turns.decode(data, schemas=_TURN_SCHEMAS),
        _public(turns.encode, sorted(_TURN_SCHEMAS)),
        _turns,
    ),
}
PARTS = {"policy"}
"""Schemas that are only ever inside another."""


def examples(name):
    """With every field set, and with every optional one empty. A journal has each entry alone."""
    kind, schema = KINDS[name], avro.load(name)
    if kind.examples:
        yield from kind.examples()
        return
    for label, full in (("full", True), ("bare", False)):
        plain = _Filler(schema, full).fill(formats.body(schema), "")
        cases = {label: plain}
        if name == "journal":
            cases = {f"{e[0]} {label}": plain | {"entries": [e]} for e in plain["entries"]}
        for about, case in cases.items():
            yield about.removeprefix("drainline."), kind.decode(formats.Format(schema).write(case))


def described(value):
    """A decoded value as JSON data."""
    if dataclasses.is_dataclass(value):
        return {"is": type(value).__name__, **described(vars(value))}
    if isinstance(value, dict):
        return {str(key): described(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [described(item) for item in value]
    return value.decode("latin-1") if isinstance(value, bytes) else value


class _Filler:
    """Each value comes from its field's name, so fields that change places are noticed."""

    def __init__(self, schema, full):
        self._schema, self._full = schema, full

    def fill(self, schema, name):
        if isinstance(schema, list):
            if "null" in schema and not self._full:
                return None
            return self._branch(next(branch for branch in schema if branch != "null"), name)
        if isinstance(schema, str):
            number, text = zlib.crc32(name.encode()), f'"{name} é"'  # Valid as JSON text too.
            simple = {"string": text, "bytes": text.encode(), "boolean": self._full}
            simple |= {"int": number >> 16, "long": number << 8, "double": number / 4}
            return simple[schema] if schema in simple else self.fill(self._named(schema), name)
        if schema["type"] == "record":
            return {f["name"]: self.fill(f["type"], f["name"]) for f in schema["fields"]}
        if schema["type"] == "map":
            return {name: self.fill(schema["values"], name)} if self._full else {}
        if name == "backlog":
            return [[3, 5], [8, 9]] if self._full else []
        if isinstance(schema["items"], list):
            return [self._branch(branch, name) for branch in schema["items"]]
        return [self.fill(schema["items"], name)] if self._full else []

    def _branch(self, schema, name):
        value = self.fill(schema, name)
        if isinstance(schema, str) and isinstance(value, dict):
            schema = self._named(schema)
        is_record = isinstance(schema, dict) and schema["type"] == "record"
        return (f"drainline.{schema['name']}", value) if is_record else value

    def _named(self, name):
        return avro.part(self._schema, name.removeprefix("drainline."))
