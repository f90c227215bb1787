"""RocksDB, holding only bytes. It is a copy of the journal's fold, so damage costs only time."""

import logging
from collections.abc import Generator, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import cast
from weakref import WeakSet

from rocksdict import (
    BlockBasedOptions,
    Cache,
    DBCompressionType,
    Options,
    Rdict,
    ReadOptions,
    WriteBatch,
)

from drainline import locks
from drainline.errors import DrainlineError, StoreError
from drainline.protocol.limits import MIB

logger = logging.getLogger("drainline.store")

_LOCK = "drainline.lock"


def _options() -> Options:
    # Outside raw mode, rocksdict unpickles what it reads.
    options = Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_compression_type(DBCompressionType.lz4())
    options.set_write_buffer_size(8 * MIB)
    options.set_max_write_buffer_number(3)
    options.set_max_open_files(256)
    options.set_keep_log_file_num(2)
    options.set_max_log_file_size(MIB)
    table = BlockBasedOptions()
    table.set_bloom_filter(10, False)
    table.set_block_cache(Cache(32 * MIB))
    table.set_cache_index_and_filter_blocks(True)
    options.set_block_based_table_factory(table)
    return options


class RocksStore:
    """Writes are not synced. After a crash it holds the batches up to some point, each whole."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._damaged = False
        self._scans: WeakSet[Generator[tuple[bytes, bytes]]] = WeakSet()
        options = _options()
        # Without the column family, rocksdict would use the options that it finds on disk.
        self._db = Rdict(str(path), options, column_families={"default": options})

    def get(self, key: bytes) -> bytes | None:
        try:
            return cast(bytes | None, self._db.get(key))
        except Exception as error:
            raise self._failure(error) from error

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        scan = self._scan(prefix, start)
        self._scans.add(scan)
        return scan

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        batch = WriteBatch(raw_mode=True)
        for key, value in changes.items():
            if value is None:
                batch.delete(key)
            else:
                batch.put(key, value)
        try:
            self._db.write(batch)
        except Exception as error:
            raise self._failure(error) from error

    def close(self) -> None:
        for scan in list(self._scans):
            scan.close()  # An open iterator would keep the database open.
        with suppress(Exception):  # A failed flush loses nothing that the journal lacks.
            self._db.close()
        del self._db
        if self._damaged:
            with suppress(Exception):
                _destroy(self._path)

    def _scan(self, prefix: bytes, start: bytes) -> Generator[tuple[bytes, bytes]]:
        cursor = None
        try:
            options = ReadOptions()
            # Or each checkpoint would push out what turns read. The stub lacks the argument.
            options.fill_cache(False)  # type: ignore[call-arg]
            cursor = self._db.iter(options)
            cursor.seek(max(prefix, start))
            while cursor.valid() and (key := cursor.key()).startswith(prefix):
                yield key, cursor.value()
                cursor.next()
            cursor.status()  # Damage ends an iteration as if there were no more keys.
        except Exception as error:
            raise self._failure(error) from error
        finally:
            del cursor

    def _failure(self, error: Exception) -> DrainlineError:
        if "Corruption" in str(error):
            self._damaged = True
            remedy = "Restart, and it is rebuilt from the journal."
        else:
            remedy = "Check the disk and its free space, then restart."
        return StoreError(f"The local store in {self._path} failed ({error}). {remedy}")


@contextmanager
def open_rocks(path: Path) -> Iterator[RocksStore]:
    with ExitStack() as stack:
        try:
            # Unlike RocksDB's own lock, this one is also held while a damaged store is replaced.
            stack.enter_context(locks.hold(path / _LOCK))
        except BlockingIOError:
            raise StoreError(
                f"{path} is in use by another process. Give each its own --data directory."
            ) from None
        except OSError as error:
            raise _unusable(path, error.strerror) from None
        store = _open_or_replace(path)
        stack.callback(store.close)
        yield store


def _open_or_replace(path: Path) -> RocksStore:
    # rocksdict raises plain Exception for everything.
    try:
        return RocksStore(path)
    except Exception as error:
        damage = str(error)
    if damage.startswith("IO error") and "No such file" not in damage:
        raise _unusable(path, damage)
    logger.warning("The local store in %s is damaged (%s). Starting it empty.", path, damage)
    try:
        _destroy(path)
        return RocksStore(path)
    except Exception as error:
        raise _unusable(path, error) from None


def _destroy(path: Path) -> None:
    """RocksDB deletes its own files and no others."""
    Rdict.destroy(str(path), _options())


def _unusable(path: Path, reason: object) -> DrainlineError:
    return StoreError(
        f"{path} cannot hold the local store ({reason}). Give --data a directory that this user "
        "can write, with free space."
    )
