"""One partition's keys: changes in memory, on top of what the store has."""

from collections.abc import Iterator

from drainline.ports import Store

Layer = dict[bytes, bytes | None]


class Overlay:
    """The store gets a layer only once the journal has every entry that went into it."""

    def __init__(self, store: Store, partition: int) -> None:
        self._store, self._prefix = store, partition.to_bytes(2)
        self._fresh: Layer = {}
        self._sealed: Layer = {}

    def get(self, key: bytes) -> bytes | None:
        key = self._prefix + key
        if key in self._fresh:
            return self._fresh[key]
        if key in self._sealed:
            return self._sealed[key]
        return self._store.get(key)

    def put(self, key: bytes, value: bytes | None) -> None:
        self._fresh[self._prefix + key] = value

    def stored(self, prefix: bytes) -> Iterator[bytes]:
        return (value for _, value in self._store.scan(self._prefix + prefix))

    def seal(self) -> None:
        assert not self._sealed, "one transaction at a time"
        self._sealed, self._fresh = self._fresh, {}

    def flush(self) -> None:
        self._store.write(self._sealed)
        self._sealed = {}
