"""The store port: RocksDB behind a bounded cache."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from drainline.ports import Store
from drainline.protocol.limits import MIB
from drainline.store.cache import CachedStore
from drainline.store.rocks import open_rocks

__all__ = ["open_store"]


@contextmanager
def open_store(path: Path | str, cache_bytes: int = 64 * MIB) -> Iterator[Store]:
    """Open the store in this directory, which only one process may use at a time."""
    with open_rocks(Path(path)) as rocks:
        yield CachedStore(rocks, cache_bytes)
