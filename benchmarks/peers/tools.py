"""Peers' programs: installed into the user's cache, and run as children that leave nothing."""

import asyncio
import shutil
import socket
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from drainline.broker.cache import cache_entry, filling
from drainline.broker.process import GuardedGroup
from drainline.broker.settings import LOOPBACK

ROOT = Path(__file__).parents[2]
PACKAGES = "restate-sdk[serve]==1.5.5", "uvloop==0.24.0", "dbos==3.9.0"
RESTATE = "@restatedev/restate-server@1.8.1"


def python() -> Path:
    """An interpreter with the peers' packages, which are no dependencies of the project."""

    def install(folder: Path) -> None:
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([folder / "bin/pip", "install", "--quiet", *PACKAGES], check=True)

    return _installed("peers-python", PACKAGES, install) / "bin/python"


def restate_server() -> Path:
    def install(folder: Path) -> None:
        options = ["--ignore-scripts", "--no-audit", "--no-fund", "--silent", "--prefix", folder]
        subprocess.run([require("npm", "Restate"), "install", *options, RESTATE], check=True)

    folder = _installed("peers-restate", [RESTATE], install)
    return next(folder.glob("node_modules/@restatedev/restate-server-*/bin/restate-server"))


def require(program: str, peer: str) -> str:
    if found := shutil.which(program):
        return found
    raise SystemExit(f"{peer} needs {program}. Install it, or leave that peer out with --peers.")


def _installed(name: str, wanted: Sequence[str], install: Callable[[Path], None]) -> Path:
    folder, text = cache_entry(name), " ".join(wanted)
    with filling(folder, print):
        if not (stamp := folder / "installed").exists() or stamp.read_text() != text:
            print(f"Installing {text} into {folder}", file=sys.stderr)
            shutil.rmtree(folder, ignore_errors=True)
            install(folder)
            stamp.write_text(text)
    return folder


class Children:
    def __init__(self, folder: Path, group: GuardedGroup) -> None:
        self.folder, self._group = folder, group

    def spawn(self, *command: object) -> None:
        self._group.spawn([str(part) for part in command], ROOT, self.folder / "log")

    async def await_port(self, port: int) -> None:
        async with asyncio.timeout(60):
            while True:
                with socket.socket() as probe:
                    if not probe.connect_ex((LOOPBACK, port)):
                        return
                await asyncio.sleep(0.1)


@contextmanager
def children() -> Iterator[Children]:
    with tempfile.TemporaryDirectory(prefix="drainline-bench-") as folder:
        group = GuardedGroup(temporary=[Path(folder)])
        try:
            yield Children(Path(folder), group)
        except Exception as error:
            error.add_note(Path(folder, "log").read_text(errors="replace")[-3000:])
            raise
        finally:
            group.close(0)


def free_ports(count: int) -> list[int]:
    sockets = [socket.create_server((LOOPBACK, 0)) for _ in range(count)]
    ports = [each.getsockname()[1] for each in sockets]
    for each in sockets:
        each.close()
    return ports
