"""The user's cache of downloads, shared safely between processes."""

import fcntl
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from platformdirs import user_cache_path

from drainline.errors import DrainlineError

Progress = Callable[[str], None]


def quiet(message: str) -> None:
    """Report no progress."""


def cache_entry(name: str) -> Path:
    return user_cache_path("drainline").absolute() / name


@contextmanager
def filling(entry: Path, progress: Progress) -> Iterator[None]:
    """Be the only process that writes `entry`. The lock dies with its holder."""
    try:
        entry.parent.mkdir(parents=True, exist_ok=True)
        with entry.with_name(f"{entry.name}.lock").open("a") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                progress(f"Waiting for another process to download {entry.name}")
                fcntl.flock(lock, fcntl.LOCK_EX)
            yield
    except OSError as error:
        raise DrainlineError(
            f"Cannot write to the cache {entry.parent}: {error.strerror or error}. "
            "Set XDG_CACHE_HOME to a writable directory with free space."
        ) from error
