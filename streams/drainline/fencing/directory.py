"""Marks and receipts in a directory that the processes of one host share.

Each session has a folder, named by a hash of its id. `flock` orders its users, so the lock of one
that dies is free at once.
"""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any, BinaryIO

from drainline.errors import FenceTimeout, OutcomeUnknown
from drainline.fencing.claims import Claim, Receipt, expired
from drainline.protocol.durations import Duration, to_seconds


class FenceDirectory:
    """The directory of a file, a delivery or a process fence."""

    def __init__(self, directory: str | os.PathLike[str], *, timeout: Duration = "30s") -> None:
        self.directory = Path(directory).expanduser().absolute()
        self.timeout = to_seconds(timeout, "The timeout")

    def prune(self, older_than: Duration) -> int:
        """Delete old keys, except those of each session's last attempt. Return how many."""
        before = time.time() - to_seconds(older_than, "older_than")
        count = 0
        for mark in self.directory.glob("*/mark"):
            folder = Folder(mark.parent)
            with folder.lock() as is_free:
                # A busy session waits for the next pruning.
                if is_free:
                    receipts = {p.name: Receipt(**load(p)) for p in folder.path.glob("key-*")}
                    for name in expired(receipts, before):
                        (folder.path / name).unlink()
                        count += 1
        return count

    def forget(self, session: str, key: str) -> None:
        """Delete one key, so that its action can run again."""
        with self._locked(session) as folder:
            folder.forget(key)

    def folder(self, session: str) -> "Folder":
        return Folder(self.directory / digest(session))

    def pauses(self, session: str, holder: str) -> Iterator[float]:
        """How long to sleep before each next try, until the timeout."""
        deadline, pause = time.monotonic() + self.timeout, 0.0
        while True:
            yield pause
            if time.monotonic() >= deadline:
                raise FenceTimeout(session, holder)
            pause = min(pause * 2 + 0.001, 0.05)

    @contextmanager
    def _locked(self, session: str, claim: Claim | None = None) -> Iterator["Folder"]:
        folder = self.folder(session)
        for pause in self.pauses(session, f"the holder of {folder.path / 'lock'}, the lock"):
            time.sleep(pause)
            with folder.lock() as is_free:
                if is_free:
                    yield folder
                    return
            if claim:
                folder.refuse_stale(claim)

    @contextmanager
    def _checked(self, claim: Claim) -> Iterator["Folder"]:
        with self._locked(claim.session, claim) as folder:
            folder.raise_mark(claim)
            yield folder


class Folder:
    """One session's files. Only the holder of its lock raises the mark or begins an action."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def lock(self) -> Iterator[bool]:
        """Try once, and yield whether the lock was free."""
        _make(self.path)
        held = try_lock(self.path / "lock")
        try:
            yield held is not None
        finally:
            if held:
                unlock(held)

    def refuse_stale(self, claim: Claim) -> int | None:
        """Return the highest token. It never falls, so a refusal needs no lock."""
        mark = load(self.path / "mark")
        if mark is None:
            return None
        highest: int = mark["token"]
        claim.against(highest)
        return highest

    def raise_mark(self, claim: Claim) -> None:
        if self.refuse_stale(claim) != claim.token:
            save(self.path / "mark", {"session": claim.session, "token": claim.token})

    def receipt_path(self, key: str) -> Path:
        return self.path / f"key-{digest(key)}"

    def receipt(self, key: str | None) -> Receipt | None:
        stored = None if key is None else load(self.receipt_path(key))
        return Receipt(**stored) if stored else None

    def keep(self, claim: Claim, result: str | None) -> None:
        if claim.key is not None:
            save(self.receipt_path(claim.key), asdict(Receipt(claim.token, time.time(), result)))

    def forget(self, key: str) -> None:
        self.receipt_path(key).unlink(missing_ok=True)
        sync(self.path)


def digest(text: str) -> str:
    """A name that no file system shortens, folds or reads as a path."""
    return hashlib.sha256(text.encode()).hexdigest()


def try_lock(path: Path) -> BinaryIO | None:
    file = path.open("ab")
    try:
        fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        file.close()
        return None
    return file


def unlock(file: BinaryIO) -> None:
    # Closing is not enough: a child that was forked meanwhile shares the lock.
    with file:
        fcntl.flock(file, fcntl.LOCK_UN)


def load(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except FileNotFoundError:
        return None
    except ValueError as error:
        raise OutcomeUnknown(
            f"The fence's record {path} is damaged ({error}), so nothing was done. Restore it, or "
            "delete it once no earlier worker can be alive and no turn needs reconciliation."
        ) from None


def save(path: Path, value: object) -> None:
    """Replace a record, whole and durably."""
    draft = path.with_name(f".{path.name}")
    with draft.open("w") as file:
        json.dump(value, file)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)
    sync(path.parent)


def sync(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _make(directory: Path) -> None:
    if not directory.is_dir():
        _make(directory.parent)
        directory.mkdir(exist_ok=True)
        sync(directory.parent)
