"""The bulky part of the fold: inputs, state, history and seen ids, laid out as keys and values.

Each state key and each history item is a value of its own, so a turn costs what it touches.
"""

import json
import struct
from typing import NamedTuple, Protocol

from drainline.protocol.entries import Admit, Change, Finish
from drainline.protocol.events import REJECTED
from drainline.protocol.state import OpenTurn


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


class Head(NamedTuple):
    first: int = 0
    """Where history starts. It moves, so that trimming the front rewrites no item."""
    length: int = 0
    previous: bytes = b""


_LONG = struct.Struct(">q")
_HEAD = struct.Struct(">qq")
_SEEN = struct.Struct(">qqq")
_FOREVER = (1 << 63) - 1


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
        metadata, _, text = self._required(_input_key(turn)).decode().partition("\0")
        return text, metadata

    def admit(self, turn: OpenTurn, entry: Admit) -> None:
        self._cells.put(_input_key(turn), f"{entry.metadata}\0{entry.input}".encode())
        self._cells.put(
            _seen_key(turn.session, turn.turn_id), _SEEN.pack(turn.offset, entry.at, _FOREVER)
        )

    def finish(self, turn: OpenTurn, entry: Finish) -> None:
        self._cells.put(_input_key(turn), None)
        # A rejected turn did nothing, so its id stays free for a corrected one.
        seen = _SEEN.pack(turn.offset, entry.at, entry.remember_until)
        self._cells.put(
            _seen_key(turn.session, turn.turn_id), None if entry.outcome == REJECTED else seen
        )
        if entry.event:
            self._change_state(turn.session, entry.change)
            self._change_history(turn.session, entry.change, entry.event)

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


def _input_key(turn: OpenTurn) -> bytes:
    return session_prefix(turn.session) + b"i" + _LONG.pack(turn.offset)


def _seen_key(session: str, turn_id: str) -> bytes:
    return session_prefix(session) + b"d" + turn_id.encode()
