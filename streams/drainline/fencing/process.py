"""A fenced kill: a host's registry of the process groups that sessions keep."""

import logging
import os
import signal
import subprocess
import time
import uuid
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from drainline.errors import InvalidInput
from drainline.fencing.claims import Claim, Credential
from drainline.fencing.directory import FenceDirectory, load, save
from drainline.fencing.procfs import Process, boot_id, pid_namespace, processes
from drainline.protocol.durations import Duration, to_seconds

log = logging.getLogger("drainline.fencing")

_LABEL = "DRAINLINE_PROCESS"
"""A variable that identifies a group whose leader is gone, or was never recorded."""


@dataclass(frozen=True)
class _Entry:
    pid: int | None
    """The group's leader, or None while it is being started."""
    started: int
    """When the leader started, or a time before it did."""
    label: str = field(default_factory=lambda: uuid.uuid4().hex)
    boot: str = field(default_factory=boot_id)
    namespace: str = field(default_factory=pid_namespace)

    def path(self, folder: Path) -> Path:
        return folder / f"process-{self.label}"


class ProcessFence(FenceDirectory):
    """Keeps its registry in `directory`, which the workers of a Linux host share."""

    def __init__(self, directory: str | os.PathLike[str], *, timeout: Duration = "30s") -> None:
        if not os.path.exists("/proc/self/ns/pid"):
            raise InvalidInput("ProcessFence tells processes apart through /proc. Run it on Linux.")
        super().__init__(directory, timeout=timeout)

    def start(
        self, credential: Credential, command: Sequence[str | os.PathLike[str]], **options: Any
    ) -> "subprocess.Popen[Any]":
        """Check, then start `command` in a new process group. The options are those of `Popen`."""
        with self._checked(Claim.of(credential)) as folder:
            # Recorded first, so that a crash here leaves no process that a successor cannot find.
            entry = _Entry(None, _leader(os.getpid()).started)
            path = entry.path(folder.path)
            save(path, asdict(entry))
            given = options.pop("env", None)
            environment = {**(os.environ if given is None else given), _LABEL: entry.label}
            try:
                child = subprocess.Popen(
                    command, **{**options, "env": environment, "start_new_session": True}
                )
            except Exception:
                path.unlink()
                raise
            if leader := Process.find(child.pid):
                save(path, asdict(replace(entry, pid=leader.pid, started=leader.started)))
            return child

    def register(self, credential: Credential, pid: int) -> None:
        """Check, then record a process that was started elsewhere as the leader of a new group."""
        claim, leader = Claim.of(credential), _leader(pid)
        if leader.group != pid or pid == os.getpgrp():
            raise InvalidInput(
                f"Process {pid} does not lead a process group of its own, so stopping it would "
                "hit others. Start it with start_new_session=True."
            )
        with self._checked(claim) as folder:
            entry = _Entry(pid, leader.started)
            save(entry.path(folder.path), asdict(entry))

    def stop(self, credential: Credential, *, grace: Duration = "5s") -> list[int]:
        """Check, then end the session's groups, whoever started them. Return the pids signalled.

        They get SIGTERM, and SIGKILL after `grace`. This returns once they have ended.
        """
        claim, seconds = Claim.of(credential), to_seconds(grace, "The grace period")
        with self._checked(claim) as folder:
            groups = {}
            for path in list(folder.path.glob("process-*")):
                entry = _Entry(**load(path))
                if entry.boot != boot_id():
                    path.unlink()
                elif entry.namespace != pid_namespace():
                    log.warning("Cannot stop %s: it is in another pid namespace.", path)
                else:
                    groups[path] = _Group(entry)
            signalled = self._end(claim.session, list(groups.values()), seconds)
            for path in groups:
                path.unlink()
            return sorted(process.pid for process in signalled)

    def _end(self, session: str, groups: list["_Group"], grace: float) -> set[Process]:
        def running() -> set[Process]:
            return {process for group in groups for process in group.running()}

        signalled = running()
        for process in signalled:
            process.signal(signal.SIGTERM)
            process.signal(signal.SIGCONT)
        deadline = time.monotonic() + grace
        while running() and time.monotonic() < deadline:
            time.sleep(0.02)
        for pause in self.pauses(session, "a killed process"):
            time.sleep(pause)
            if not (left := running()):
                break
            for process in left:
                process.signal(signal.SIGKILL)
            signalled |= left
        return signalled


class _Group:
    """A group's number is reused like a pid, so it counts only while a known member is in it."""

    def __init__(self, entry: _Entry) -> None:
        self._entry = entry
        self._number = entry.pid
        self._known = set() if entry.pid is None else {Process(entry.pid, entry.started)}

    def running(self) -> list[Process]:
        entry = self._entry
        candidates = [process for process in processes() if process.started >= entry.started]
        if self._number is None:
            # The oldest with the label is the leader, or what it left behind.
            candidates.sort(key=lambda process: (process.started, process.pid))
            labelled = (it.group for it in candidates if it.has_variable(_LABEL, entry.label))
            self._number = next(labelled, None)
        if self._number is None:
            return []
        members = [process for process in candidates if process.group == self._number]
        # Asked after the listing, so that the group was ours all through it.
        if any(process.is_in(self._number) for process in self._known) or any(
            process.has_variable(_LABEL, entry.label) for process in members
        ):
            self._known.update(members)
        return [process for process in members if process in self._known and not process.has_ended]


def _leader(pid: int) -> Process:
    process = Process.find(pid) if type(pid) is int else None
    if process is None:
        raise InvalidInput(f"There is no process {pid!r:.40}. Pass the pid of one that runs.")
    return process
