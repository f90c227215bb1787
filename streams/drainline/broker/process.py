"""Child processes that miss the terminal's Ctrl-C, yet never outlive this process."""

import os
import signal
import subprocess
import sys
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

Process = subprocess.Popen[bytes]


class GuardedGroup:
    """A process group led by `guard.py`. The guard starts first, so no member is ever unguarded."""

    def __init__(self, temporary: Sequence[Path]) -> None:
        script = Path(__file__).with_name("guard.py")
        self._members: list[Process] = []
        self._guard = subprocess.Popen(
            [sys.executable, "-I", "-S", script, str(os.getpid()), *temporary],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            process_group=0,
        )
        assert self._guard.stdout is not None
        with self._guard.stdout as on_duty:
            on_duty.read()

    def spawn(self, command: Sequence[str], cwd: Path, log: Path) -> Process:
        with log.open("ab") as output:
            member = subprocess.Popen(
                command,
                cwd=cwd,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                process_group=self._guard.pid,
            )
        self._members.append(member)
        return member

    def close(self, grace: float) -> None:
        """Give each member `grace` seconds to shut down, then kill the group."""
        try:
            for member in self._members:
                member.terminate()
                member.send_signal(signal.SIGCONT)
                with suppress(subprocess.TimeoutExpired):
                    member.wait(grace)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._guard.pid, signal.SIGKILL)
            for process in (*self._members, self._guard):
                process.wait()
