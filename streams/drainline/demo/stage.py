"""The demo's processes, and ways to wait for what they do."""

import asyncio
import signal
import sys
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import TypeVar

from drainline.broker.process import GuardedGroup, Process
from drainline.demo import agent
from drainline.errors import DrainlineError

T = TypeVar("T")

_PATIENCE = 120.0


class Stage:
    def __init__(self, folder: Path, pool: str, flags: Sequence[str]) -> None:
        self.folder, self._pool, self._flags = folder, pool, flags
        self._group = GuardedGroup(temporary=[folder])
        self._processes: dict[str, Process] = {}
        source = f"from drainline.demo.agent import build\n\npool = build({pool!r})\n"
        (folder / "demo_agent.py").write_text(source)
        agent.open_bank(folder)

    def start_ledger(self) -> int:
        return self._start("ledger", "ledger", self._pool)

    def start_worker(self, name: str, lease: str) -> int:
        return self._start(name, "worker", "demo_agent:pool", "--name", name, "--lease", lease)

    def freeze(self, name: str) -> None:
        self._processes[name].send_signal(signal.SIGSTOP)

    def thaw(self, name: str) -> None:
        self._processes[name].send_signal(signal.SIGCONT)

    def is_calling(self, name: str, order: str) -> bool:
        return (self.folder / f"{order}.{self._processes[name].pid}.calling").exists()

    def answer(self, order: str) -> None:
        (self.folder / order).touch()

    def name_of(self, pid: int) -> str:
        return next(name for name, process in self._processes.items() if process.pid == pid)

    def log_of(self, name: str) -> list[str]:
        return (self.folder / f"{name}.log").read_text(errors="replace").split("\n")[:-1]

    async def until(self, what: str, probe: Callable[[], Awaitable[T | None]]) -> T:
        """The probe's first answer. A process that exits or a long silence is an error."""
        try:
            async with asyncio.timeout(_PATIENCE):
                while not (answer := await probe()):
                    self._check_alive()
                    await asyncio.sleep(0.1)
        except TimeoutError:
            self._check_alive()
            raise DrainlineError(
                f"The demo waited {_PATIENCE:.0f}s for {what}. If this machine is overloaded, "
                "try again when it is not."
            ) from None
        return answer

    def close(self) -> None:
        for process in self._processes.values():
            process.kill()  # They have nothing to hand over, and nobody to hand it to.
        self._group.close(grace=0)

    def _start(self, name: str, *arguments: str) -> int:
        data = ["--data", str(self.folder / name)]
        command = [sys.executable, "-m", "drainline", *arguments, *data, *self._flags]
        self._processes[name] = self._group.spawn(command, self.folder, self.folder / f"{name}.log")
        return self._processes[name].pid

    def _check_alive(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                last = "".join(self.log_of(name)[-1:])
                raise DrainlineError(f"The demo's {name} exited with {process.returncode}: {last}")
