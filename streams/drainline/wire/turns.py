"""Records on the turns topic, which anyone may write in Avro or JSON."""

from collections.abc import Mapping
from typing import Any

from drainline.errors import InvalidInput
from drainline.ports import Headers
from drainline.protocol import durations, jsonvalue, limits
from drainline.protocol.events import Submission
from drainline.wire import avro

ORIGIN_HEADER = "drainline-origin"

_TURN = avro.Codec(avro.load("turn"))
_JSON_TEXT = ("input", "metadata")


class UnreadableTurn(InvalidInput):
    """Keeps the turn's id, if that much was readable, so that its sender can find the answer."""

    def __init__(self, reason: str, turn_id: str | None) -> None:
        super().__init__(reason)
        self.turn_id = turn_id


def read_session(key: bytes | None) -> str:
    if not key:
        raise InvalidInput("The record has no key. Set the key to the session id.")
    try:
        return limits.check_id(key.decode(), "session id")
    except UnicodeDecodeError:
        raise InvalidInput("The record's key is not UTF-8. Send the session id as text.") from None


def read_origin(headers: Headers) -> str | None:
    for name, value in headers:
        if name == ORIGIN_HEADER and value:
            return value[:40].decode("ascii", errors="replace")
    return None


def decode(value: bytes | None, limit: int = limits.MAX_RECORD) -> Submission:
    """Read and check a record's value, or raise `UnreadableTurn`."""
    fields: Mapping[str, Any] = {}
    try:
        # A record a little too large is still opened, so that the refusal can name its turn.
        if len(value or b"") > 8 * limits.MAX_RECORD:
            limits.check_size(len(value or b""), limit, "The record")
        fields = _open(value)
        limits.check_size(len(value or b""), limit, "The record")
        return check(fields)
    except InvalidInput as error:
        try:
            turn_id = limits.check_id(fields.get("turn_id"), "turn_id")
        except InvalidInput:
            turn_id = None
        raise UnreadableTurn(limits.clip(str(error)), turn_id) from None


def check(fields: Mapping[str, Any]) -> Submission:
    """Check the fields of a turn, given as plain values."""
    if unknown := fields.keys() - _TURN.fields:
        raise InvalidInput(
            f"A turn has no field {min(unknown)!r:.60}. Put your own data in `input` or "
            f"`metadata`; the fields are {', '.join(_TURN.fields)}."
        )
    kind, turn_id, ttl, traffic, metadata = map(
        fields.get, ("kind", "turn_id", "ttl", "traffic", "metadata")
    )
    if kind is not None and str(kind).lower() != "turn":
        raise InvalidInput(f"There is no kind of record {kind!r:.60}. Leave `kind` out.")
    if "input" not in fields:
        raise InvalidInput('The turn has no input. Send it as {"input": ...}.')
    if metadata is not None and not isinstance(metadata, Mapping):
        raise InvalidInput("The turn's metadata is not an object. Send it as {...}.")
    sent = Submission(
        jsonvalue.dumps(fields["input"], "The input"),
        None if turn_id is None else limits.check_id(turn_id, "turn_id"),
        jsonvalue.dumps(metadata, "The metadata") if metadata else "{}",
        None if ttl is None else durations.to_ms(ttl, "The ttl"),
        None if traffic is None else limits.check_name(traffic, "class of traffic").lower(),
    )
    limits.check_size(len(sent.metadata.encode()), limits.MAX_METADATA, "The metadata")
    return sent


def encode(sent: Submission, format: str) -> bytes:
    fields = {
        "turn_id": sent.turn_id,
        "input": sent.input,
        "metadata": None if sent.metadata == "{}" else sent.metadata,
        "ttl": None if sent.ttl_ms is None else sent.ttl_ms / 1000,
        "traffic": sent.traffic,
    }
    if format == "avro":
        data = _TURN.encode(fields)
    else:
        data = to_json({k: v for k, v in fields.items() if v is not None}, _JSON_TEXT)
    limits.check_size(len(data), limits.MAX_RECORD, "The turn")
    return data


def to_json(fields: Mapping[str, Any], json_text: tuple[str, ...]) -> bytes:
    """Write an object, splicing in the fields that already are JSON text."""
    parts = (
        f'"{name}":{value if name in json_text else jsonvalue.dumps(value)}'
        for name, value in fields.items()
    )
    return f"{{{','.join(parts)}}}".encode()


def _open(value: bytes | None) -> Mapping[str, Any]:
    if not value or value.isspace():
        raise InvalidInput('The record is empty. Send JSON such as {"input": ...}, or Avro.')
    if not value.startswith(avro.MAGIC):
        fields = jsonvalue.loads(value, "The record")
        if not isinstance(fields, dict):
            raise InvalidInput('The record is not a JSON object. Send it as {"input": ...}.')
        return fields
    given = {name: item for name, item in _TURN.decode(value).items() if item is not None}
    for name in given.keys() & _JSON_TEXT:
        given[name] = jsonvalue.loads(given[name], f"The {name}")
    return given
