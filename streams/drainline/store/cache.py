"""A write-through cache that drops what was least recently used."""

from collections import OrderedDict
from collections.abc import Iterator, Mapping

from drainline.ports import Store

_ENTRY_COST = 320
"""Python's own bytes for an entry, so that many small ones are bounded too."""


class CachedStore:
    """Also remembers that a key is absent."""

    def __init__(self, store: Store, capacity: int) -> None:
        self._store, self._capacity = store, capacity
        self._entries: OrderedDict[bytes, bytes | None] = OrderedDict()
        self._size = 0

    def get(self, key: bytes) -> bytes | None:
        if key in self._entries:
            self._entries.move_to_end(key)
            return self._entries[key]
        value = self._store.get(key)
        self._remember(key, value)
        return value

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        return self._store.scan(prefix, start)

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        self._store.write(changes)
        for key, value in changes.items():
            if key in self._entries:
                self._size -= _cost(key, self._entries.pop(key))
            if value is not None:
                self._remember(key, value)

    def _remember(self, key: bytes, value: bytes | None) -> None:
        cost = _cost(key, value)
        if cost <= self._capacity:
            self._entries[key] = value
            self._size += cost
            while self._size > self._capacity:
                self._size -= _cost(*self._entries.popitem(last=False))


def _cost(key: bytes, value: bytes | None) -> int:
    return _ENTRY_COST + len(key) + len(value or b"")
