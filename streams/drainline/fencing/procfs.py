"""Linux processes, known by pid and start time so that a reused pid is never mistaken for one."""

import errno
import os
import signal
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Process:
    pid: int
    started: int
    """In clock ticks since boot."""
    group: int = field(default=0, compare=False)
    has_ended: bool = field(default=False, compare=False)

    @classmethod
    def find(cls, pid: int) -> "Process | None":
        try:
            # The name, in brackets, may hold anything.
            fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
        except (FileNotFoundError, ProcessLookupError, PermissionError):
            return None
        # A process whose first thread has exited looks like a zombie too.
        has_ended = fields[0] in (b"Z", b"X") and int(fields[17]) <= 1
        return cls(pid, int(fields[19]), int(fields[2]), has_ended)

    def is_in(self, group: int) -> bool:
        now = Process.find(self.pid)
        return now is not None and now == self and now.group == group

    def has_variable(self, name: str, value: str) -> bool:
        try:
            variables = Path(f"/proc/{self.pid}/environ").read_bytes().split(b"\0")
        except OSError:
            return False
        return f"{name}={value}".encode() in variables

    def signal(self, number: int) -> None:
        with suppress(ProcessLookupError):
            # Once the descriptor is open, the pid can be reused without harm.
            descriptor = _pidfd(self.pid)
            try:
                if Process.find(self.pid) != self:
                    return
                if descriptor is None:
                    os.kill(self.pid, number)
                else:
                    signal.pidfd_send_signal(descriptor, number)
            finally:
                if descriptor is not None:
                    os.close(descriptor)


def _pidfd(pid: int) -> int | None:
    try:
        return os.pidfd_open(pid) if hasattr(os, "pidfd_open") else None
    except OSError as error:
        if error.errno in (errno.ENOSYS, errno.EPERM, errno.EINVAL, errno.ENOENT):
            return None
        raise


def processes() -> list[Process]:
    found = (Process.find(int(name)) for name in os.listdir("/proc") if name.isdigit())
    return [process for process in found if process]


def boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid")
