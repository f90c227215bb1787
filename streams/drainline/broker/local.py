"""One Kafka node on loopback, as a child of this process."""

import base64
import errno
import socket
import subprocess
import tempfile
import time
import uuid
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import Self, TypeVar

from drainline.broker import directory, jars, settings
from drainline.broker.cache import Progress, quiet
from drainline.broker.java import jvm
from drainline.broker.process import GuardedGroup, Process
from drainline.broker.readiness import START_TIMEOUT, wait_until_ready
from drainline.broker.settings import KAFKA_VERSION, LOOPBACK
from drainline.errors import ClusterError, DrainlineError, InvalidInput

T = TypeVar("T")

_SHUTDOWN_GRACE = 30.0
_BIND_ATTEMPTS = 3
_RESERVED = {*settings.local_wiring(0, 0, ""), "log.dir", "metadata.log.dir"}


class LocalBroker:
    """Apache Kafka in KRaft mode, reachable from this machine only.

        with LocalBroker() as broker:
            print(broker.bootstrap)

    Without `port` it takes a free one, and keeps it if started again. Without `data` its records
    are removed when it stops. `properties` override the broker's settings, and `on_progress` is
    given a line before each slow step.
    """

    def __init__(
        self,
        port: int | None = None,
        data: Path | None = None,
        *,
        version: str = KAFKA_VERSION,
        properties: Mapping[str, str] | None = None,
        on_progress: Progress | None = None,
    ) -> None:
        if port is not None and not 0 <= port <= 65535:
            raise InvalidInput(f"{port} is not a port. Choose one from 1024 to 65535.")
        self._properties = {name: str(value) for name, value in (properties or {}).items()}
        if reserved := _RESERVED & self._properties.keys():
            raise InvalidInput(
                f"The local broker sets {min(reserved)} itself. Use `port` and `data` instead."
            )
        self._port = port or None
        self._data = None if data is None else Path(data).expanduser().absolute()
        self._version = version
        self._progress = on_progress or quiet
        self._directory = self._data
        self._process: Process | None = None
        self._cleanup = ExitStack()

    @property
    def bootstrap(self) -> str:
        """The address for clients."""
        return f"{LOOPBACK}:{_once_started(self._port)}"

    @property
    def pid(self) -> int:
        """The JVM's process id."""
        return _once_started(self._process).pid

    @property
    def log_path(self) -> Path:
        """Kafka's log of the latest start."""
        return _once_started(self._directory) / directory.LOG

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *exc_info: object) -> None:
        self.stop()

    def start(self) -> Self:
        """Return once transactions and groups work. A failed start leaves nothing running."""
        if self._process is not None and self._process.poll() is None:
            return self
        self.stop()
        try:
            self._start()
        except BaseException:
            self.stop()
            raise
        return self

    def stop(self) -> None:
        """Shut the broker down, if it is running."""
        self._process = None
        self._cleanup.pop_all().close()

    def wait(self) -> None:
        """Block until `stop()` is called. Raise ClusterError if the broker exits by itself."""
        # Polled, so that a signal handler can call stop() meanwhile.
        while (process := self._process) is not None:
            if process.poll() is not None and self._process is process:
                raise self._exited("stopped unexpectedly", process)
            time.sleep(0.1)

    def _start(self) -> None:
        if self._port is not None:
            _require_free(self._port)
        home = self._directory = self._data or Path(
            self._cleanup.enter_context(tempfile.TemporaryDirectory(prefix="drainline-broker-"))
        )
        self._cleanup.enter_context(directory.claim(home))
        group = GuardedGroup(temporary=[] if self._data else [home])
        self._cleanup.callback(group.close, _SHUTDOWN_GRACE if self._data else 0)
        java = jvm(jars.SERVER, self._version, self._progress, log_level="info")
        self._progress(f"Starting Apache Kafka {self._version}")

        # Another program can take a free port in the seconds before the JVM binds it.
        for attempts_left in reversed(range(_BIND_ATTEMPTS)):
            try:
                self._port = self._launch(group, java, home)
                return
            except ClusterError:
                if "BindException" not in self._read_log():
                    raise
                if self._port is not None:
                    _require_free(self._port)
                if not attempts_left:
                    raise
                self.log_path.write_bytes(b"")

    def _launch(self, group: GuardedGroup, java: list[str], home: Path) -> int:
        spare_port, controller_port = _free_ports()
        port = self._port or spare_port
        # The path is relative because Kafka would split an absolute one at a comma.
        wiring = settings.local_wiring(port, controller_port, directory.RECORDS)
        config = settings.render({**settings.TUNING, **self._properties, **wiring})
        (home / directory.CONFIG).write_text(config, encoding="ascii")
        if not directory.is_formatted(home):
            self._format(group, java, home)
        server = group.spawn([*java, "kafka.Kafka", directory.CONFIG], home, self.log_path)

        def check_alive() -> None:
            if server.poll() is not None:
                raise self._exited("did not start", server)

        wait_until_ready(f"{LOOPBACK}:{port}", self._read_log, check_alive)
        self._process = server
        return port

    def _format(self, group: GuardedGroup, java: list[str], home: Path) -> None:
        cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
        arguments = ["format", f"--cluster-id={cluster_id}", f"--config={directory.CONFIG}"]
        tool = group.spawn([*java, "kafka.tools.StorageTool", *arguments], home, self.log_path)
        try:
            if tool.wait(START_TIMEOUT):
                raise self._exited("did not start", tool)
        except subprocess.TimeoutExpired:
            raise ClusterError(
                f"Kafka could not format {home} within {START_TIMEOUT:g} s. Check that disk."
            ) from None

    def _read_log(self) -> str:
        try:
            return self.log_path.read_text(encoding="utf-8", errors="replace")
        except FileNotFoundError:
            return ""

    def _exited(self, what: str, process: Process) -> ClusterError:
        status = process.returncode
        if status < 0 or status > 128:  # The JVM adds 128 to a signal that it handled.
            cause = f"it was ended by signal {abs(status) % 128}"
        else:
            cause = directory.failure_cause(self._read_log())
        where = f"See {self.log_path}" if self._data else "Give it a data directory to keep its log"
        return ClusterError(f"Kafka {what}: {cause}. {where}.")


def _once_started(value: T | None) -> T:
    if value is None:
        raise DrainlineError("The broker is not running. Call start() first, or use `with`.")
    return value


def _free_ports() -> tuple[int, int]:
    with socket.create_server((LOOPBACK, 0)) as one, socket.create_server((LOOPBACK, 0)) as two:
        return one.getsockname()[1], two.getsockname()[1]


def _require_free(port: int) -> None:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError as error:
        if error.errno == errno.EADDRINUSE:
            raise DrainlineError(
                f"Port {port} is in use, perhaps by another broker. Stop that program, or choose "
                "another port."
            ) from None
        raise DrainlineError(
            f"Cannot listen on {LOOPBACK}:{port}: {error.strerror}. Choose another port."
        ) from error
