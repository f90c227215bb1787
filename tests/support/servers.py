"""Throwaway PostgreSQL and Redis servers on loopback.

`python -m tests.support.servers` fetches whichever is missing into a cache directory. That needs
no privileges, installs nothing on the system and starts no service.
"""

import os
import pwd
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import platformdirs

ROOT = os.geteuid() == 0
# PostgreSQL refuses to run as root, and the account that it gets cannot enter root's home.
CACHE = Path("/var/cache" if ROOT else platformdirs.user_cache_dir()) / "drainline-test-servers"
PACKAGES = {"initdb": "postgresql", "redis-server": "redis-server"}


@contextmanager
def postgres_server():
    """Yield the URL of an empty database."""
    import psycopg

    initdb = _require("initdb").resolve()
    with tempfile.TemporaryDirectory(prefix="drainline-postgres-") as folder:
        account = {}
        if ROOT:
            nobody = pwd.getpwnam("nobody")
            os.chown(folder, nobody.pw_uid, nobody.pw_gid)
            account = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
        data, port = f"{folder}/data", _free_port()
        made = subprocess.run(
            [initdb, "-D", data, "-U", "test", "-A", "trust", "-E", "UTF8", "--locale=C", "-N"],
            cwd=folder,
            env=_environment(initdb),
            capture_output=True,
            text=True,
            **account,
        )
        if made.returncode:
            raise RuntimeError(f"initdb failed:\n{made.stderr}")

        url = f"postgresql://test@127.0.0.1:{port}/postgres"
        command = [initdb.with_name("postgres"), "-D", data, "-h", "127.0.0.1", "-p", str(port)]
        with _serving(
            [*command, "-k", "", "-c", "fsync=off"],
            folder,
            probe=lambda: psycopg.connect(url, connect_timeout=5).close(),
            not_yet=psycopg.OperationalError,
            **account,
        ):
            yield url


@contextmanager
def redis_server():
    """Yield the URL of an empty Redis."""
    import redis

    def probe():
        with redis.Redis.from_url(url) as client:
            client.ping()

    program, port = _require("redis-server"), _free_port()
    url = f"redis://127.0.0.1:{port}"
    command = [program, "--bind", "127.0.0.1", "--port", str(port), "--save", ""]
    with (
        tempfile.TemporaryDirectory(prefix="drainline-redis-") as folder,
        _serving(command, folder, probe=probe, not_yet=redis.ConnectionError),
    ):
        yield url


@contextmanager
def _serving(command, folder, *, probe, not_yet, **account):
    log = Path(folder, "log")
    with log.open("wb") as output:
        server = subprocess.Popen(
            command,
            cwd=folder,
            env=_environment(command[0]),
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            **account,
        )
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                probe()
                break
            except not_yet:
                if server.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start:\n{log.read_text()}") from None
                time.sleep(0.02)
        yield
    finally:
        # On SIGTERM, PostgreSQL would wait for its clients to leave.
        server.send_signal(signal.SIGINT)
        try:
            server.wait(30)
        except subprocess.TimeoutExpired:
            server.kill()
            server.wait()


def _free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def _environment(program):
    environment = {**os.environ, "LC_ALL": "C"}
    if program.is_relative_to(CACHE / "apt"):
        libraries = [*CACHE.glob("apt/usr/lib/*-linux-*"), *CACHE.glob("apt/lib/*-linux-*")]
        environment["LD_LIBRARY_PATH"] = os.pathsep.join(map(str, libraries))
    return environment


def _find(program):
    folders = [
        *os.get_exec_path(),
        *Path("/usr/lib/postgresql").glob("*/bin"),
        *CACHE.glob("apt/usr/lib/postgresql/*/bin"),
        CACHE / "apt/usr/bin",
        CACHE / "conda/bin",
    ]
    found = shutil.which(program, path=os.pathsep.join(map(str, folders)))
    return found and Path(found)


def _require(program):
    if found := _find(program):
        return found
    raise RuntimeError(_advice([PACKAGES[program]]))


def _advice(packages):
    return (
        f"The tests need {' and '.join(packages)}. `make servers` gets them through apt or "
        "conda-forge; or put `initdb` and `redis-server` on PATH (brew install postgresql redis)."
    )


def _missing():
    return [package for program, package in PACKAGES.items() if not _find(program)]


def _unpack_from_apt(packages):
    """Unpack the packages, and the libraries that this machine lacks, without installing them."""
    with tempfile.TemporaryDirectory(dir=CACHE) as folder:
        work = Path(folder)
        for part in ("lists/partial", "archives/partial"):
            (work / part).mkdir(parents=True)
        apt = [
            "apt-get",
            "-qq",
            "-o",
            f"Dir::State::Lists={work}/lists",
            "-o",
            f"Dir::Cache={work}",
        ]
        apt += ["-o", "Debug::NoLocking=1"]
        work.chmod(0o755)
        subprocess.run([*apt, "update"], check=True)
        download = ["install", "--download-only", "--no-install-recommends", "--yes"]
        subprocess.run([*apt, *download, *packages], check=True)
        for archive in work.glob("archives/*.deb"):
            # A newer C library would not match this machine's loader.
            if not archive.name.startswith("libc6_"):
                subprocess.run(["dpkg-deb", "--extract", archive, work / "files"], check=True)
        (work / "files").rename(CACHE / "apt")


def _fetch():
    if not _missing():
        return
    print(f"Fetching {' and '.join(_missing())} into {CACHE}", flush=True)
    os.umask(0o022)
    CACHE.mkdir(parents=True, exist_ok=True)
    conda = next(filter(None, map(shutil.which, ["micromamba", "mamba", "conda"])), None)
    if shutil.which("apt-get") and shutil.which("dpkg-deb"):
        shutil.rmtree(CACHE / "apt", ignore_errors=True)
        _unpack_from_apt(_missing())
    elif conda:
        create = [conda, "create", "-qy", "-p", CACHE / "conda", "--override-channels"]
        subprocess.run([*create, "-c", "conda-forge", *PACKAGES.values()], check=True)


if __name__ == "__main__":
    try:
        _fetch()
    except (OSError, subprocess.CalledProcessError) as error:
        print(error, file=sys.stderr)
    if _missing():
        sys.exit(_advice(_missing()))
