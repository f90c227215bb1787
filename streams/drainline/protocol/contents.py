"""The bulky part of the fold: inputs, traces, state, history and seen ids, as keys and values.

Each state key and each history item is a value of its own, so a turn costs what it touches.
"""

import json
import struct
from typing import Any, NamedTuple, Protocol, get_args

from drainline.protocol.entries import Admit, Change, Finish, Mark, Signal
from drainline.protocol.events import COMPLETED, REJECTED
from drainline.protocol.state import OpenTurn
from drainline.protocol.trace import Trace, carried_into_retry


class Cells(Protocol):
    def get(self, key: bytes, /) -> bytes | None: ...
    def put(self, key: bytes, value: bytes | None, /) -> None:
        """Set a value, or delete it with None."""


class Seen(NamedTuple):
    """The turn that first used an id."""

    offset: int
    at: int
    """No completion of that turn is older than this."""
    until: int
    root: int = -1
    """If the turn can be retried: where it was first sent. Otherwise -1."""


class Head(NamedTuple):
    first: int = 0
    """Where history starts. It moves, so that trimming the front rewrites no item."""
    length: int = 0
    previous: bytes = b""


_LONG = struct.Struct(">q")
_HEAD = struct.Struct(">qq")
_SEEN = struct.Struct(">qqqq")
_FOREVER = (1 << 63) - 1
_INPUT, _MARKS, _SIGNALS, _ANNOTATIONS = b"i", b"m", b"s", b"a"
_LISTED = {kind.__name__: kind for kind in (*get_args(Mark), Signal)}


def session_prefix(session: str) -> bytes:
    """What every key of this session starts with."""
    name = session.encode()
    return b"s%b%b" % (len(name).to_bytes(2), name)


class Contents:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def head(self, session: str) -> Head | None:
        """None for a session in which no turn has run to its end."""
        data = self._cells.get(session_prefix(session) + b"h")
        return None if data is None else Head._make((*_HEAD.unpack_from(data), data[_HEAD.size :]))

    def keys(self, session: str) -> list[str]:
        data = self._cells.get(session_prefix(session) + b"k")
        return json.loads(data) if data else []

    def value(self, session: str, key: str) -> bytes | None:
        return self._cells.get(session_prefix(session) + b"v" + key.encode())

    def item(self, session: str, place: int) -> bytes:
        """The history item at `Head.first` plus its index."""
        return self._required(session_prefix(session) + b"l" + _LONG.pack(place))

    def seen(self, session: str, turn_id: str, now: int) -> Seen | None:
        data = self._cells.get(_seen_key(session, turn_id))
        seen = None if data is None else Seen._make(_SEEN.unpack(data))
        return seen if seen and now < seen.until else None

    def input(self, turn: OpenTurn) -> tuple[str, str]:
        """The input and the metadata of an open turn, as JSON text."""
        data = self._required(_turn_key(turn.session, turn.offset, _INPUT))
        metadata, _, text = data.decode().partition("\0")
        return text, metadata

    def count_marks(self, turn: OpenTurn) -> int:
        return self._count(_turn_key(turn.session, turn.offset, _MARKS))

    def trace(self, turn: OpenTurn) -> Trace:
        return Trace(self._entries(_turn_key(turn.session, turn.offset, _MARKS)))

    def signals(self, turn: OpenTurn) -> list[Signal]:
        return self._entries(_turn_key(turn.session, turn.offset, _SIGNALS))

    def annotations(self, turn: OpenTurn) -> str | None:
        """As of when the turn last stopped without ending."""
        data = self._cells.get(_turn_key(turn.session, turn.offset, _ANNOTATIONS))
        return None if data is None else data.decode()

    def admit(self, turn: OpenTurn, entry: Admit) -> None:
        session, data = turn.session, f"{entry.metadata}\0{entry.input}".encode()
        if entry.retry_of is not None:
            data = self._required(_turn_key(session, entry.retry_of, _INPUT))
            old = self._entries(_turn_key(session, entry.retry_of, _MARKS))
            for mark in carried_into_retry(old, turn.offset):
                self.mark(turn, mark)
            self._forget(session, entry.retry_of, (_INPUT, _MARKS))
        self._cells.put(_turn_key(session, turn.offset, _INPUT), data)
        seen = _SEEN.pack(turn.offset, entry.at, _FOREVER, -1)
        self._cells.put(_seen_key(session, turn.turn_id), seen)

    def mark(self, turn: OpenTurn, entry: Mark) -> None:
        self._append(_turn_key(turn.session, turn.offset, _MARKS), entry)

    def signal(self, turn: OpenTurn, entry: Signal) -> None:
        self._append(_turn_key(turn.session, turn.offset, _SIGNALS), entry)

    def annotate(self, turn: OpenTurn, annotations: str) -> None:
        self._cells.put(_turn_key(turn.session, turn.offset, _ANNOTATIONS), annotations.encode())

    def finish(self, turn: OpenTurn, entry: Finish) -> None:
        # A rejected turn did nothing, so its id stays free for a corrected one. Not so a rejected
        # retry, whose earlier effects still stand.
        free = entry.outcome == REJECTED and turn.retry_of is None and not turn.attempt
        retriable = entry.outcome != COMPLETED and not free
        parts = (_SIGNALS, _ANNOTATIONS) if retriable else (_SIGNALS, _ANNOTATIONS, _INPUT, _MARKS)
        self._forget(turn.session, turn.offset, parts)
        root = turn.first_offset if retriable else -1
        seen = _SEEN.pack(turn.offset, entry.at, entry.remember_until, root)
        self._cells.put(_seen_key(turn.session, turn.turn_id), None if free else seen)
        if entry.event:
            self._change_state(turn.session, entry.change)
            self._change_history(turn.session, entry.change, entry.event)

    def _count(self, key: bytes) -> int:
        return int(self._cells.get(key) or 0)

    def _append(self, key: bytes, entry: Mark | Signal) -> None:
        count = self._count(key)
        data = json.dumps([type(entry).__name__, vars(entry)]).encode()
        self._cells.put(key + _LONG.pack(count), data)
        self._cells.put(key, b"%d" % (count + 1))

    def _entries(self, key: bytes) -> list[Any]:
        stored = (json.loads(self._required(key + _LONG.pack(n))) for n in range(self._count(key)))
        return [_LISTED[kind](**fields) for kind, fields in stored]

    def _forget(self, session: str, offset: int, parts: tuple[bytes, ...]) -> None:
        prefix = _turn_key(session, offset, b"")
        for part in parts:
            if (data := self._cells.get(prefix + part)) is not None:
                self._cells.put(prefix + part, None)
                for number in range(int(data) if part in (_MARKS, _SIGNALS) else 0):
                    self._cells.put(prefix + part + _LONG.pack(number), None)

    def _change_state(self, session: str, change: Change) -> None:
        prefix = session_prefix(session)
        if change.removed or any(self.value(session, key) is None for key in change.put):
            removed = set(change.removed)
            kept = [key for key in self.keys(session) if key not in removed]
            self._cells.put(
                prefix + b"k", json.dumps([*dict.fromkeys([*kept, *change.put])]).encode()
            )
        for key in change.removed:
            self._cells.put(prefix + b"v" + key.encode(), None)
        for key, value in change.put.items():
            self._cells.put(prefix + b"v" + key.encode(), value)

    def _change_history(self, session: str, change: Change, event: bytes) -> None:
        prefix = session_prefix(session)
        old = self.head(session) or Head()
        first, length = old.first + change.shift, old.length + change.growth
        old_end = old.first + old.length
        before = range(old.first, min(first, old_end))
        after = range(max(first + length, old.first), old_end)
        for place in (*before, *after):
            self._cells.put(prefix + b"l" + _LONG.pack(place), None)
        for index, item in zip(change.indexes, change.items, strict=True):
            self._cells.put(prefix + b"l" + _LONG.pack(first + index), item)
        self._cells.put(prefix + b"h", _HEAD.pack(first, length) + event)

    def _required(self, key: bytes) -> bytes:
        data = self._cells.get(key)
        if data is None:
            raise LookupError(f"The fold has no value at {key!r}.")
        return data


def _turn_key(session: str, offset: int, part: bytes) -> bytes:
    return session_prefix(session) + b"t" + _LONG.pack(offset) + part


def _seen_key(session: str, turn_id: str) -> bytes:
    return session_prefix(session) + b"d" + turn_id.encode()
