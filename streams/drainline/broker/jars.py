"""Apache's jars: downloaded from Maven once, then read from the cache."""

import json
import os
import re
import shutil
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from drainline.broker.cache import Progress, cache_entry, filling
from drainline.errors import DrainlineError, InvalidInput

SERVER = "kafka_2.13"
TOOLS = "kafka-tools"
MIRROR_VARIABLE = "DRAINLINE_MAVEN_MIRROR"

# Kafka's artifacts bring the SLF4J API alone, and log nothing without a binding.
_LOGGER = "org.slf4j:slf4j-simple:1.7.36"
_MANIFEST = "sizes.json"


def classpath(artifact: str, version: str, progress: Progress) -> str:
    """The class path of a Kafka artifact and all that it needs."""
    if not re.fullmatch(r"\d+\.\d+\.\d+", version):
        raise InvalidInput(f"{version!r} is not a Kafka version. Give three numbers, like 3.9.1.")
    entry = cache_entry(f"{artifact}-{version}")
    if not _complete(entry):
        with filling(entry, progress):
            if not _complete(entry):
                progress(f"Downloading {artifact} {version} to {entry.parent} (first time only)")
                _fill(entry, f"org.apache.kafka:{artifact}:{version}")
    return str(entry / "*")


def _sizes(directory: Path) -> dict[str, int]:
    return {jar.name: jar.stat().st_size for jar in directory.glob("*.jar")}


def _complete(entry: Path) -> bool:
    try:
        return bool(json.loads((entry / _MANIFEST).read_bytes()) == _sizes(entry))
    except (OSError, ValueError):
        return False


def _fill(entry: Path, coordinate: str) -> None:
    # jgo trusts any file that it finds, so it gets an empty repository each time.
    shutil.rmtree(entry, ignore_errors=True)
    repository = entry / "partial"
    repository.mkdir(parents=True)
    try:
        try:
            jars = _download([coordinate, _LOGGER], repository)
        except Exception as error:  # jgo has no exception type of its own.
            raise DrainlineError(
                f"Could not download {coordinate}: {without_passwords(error)}. Check the version "
                f"and the network, or set {MIRROR_VARIABLE} to a Maven repository that you can "
                "reach."
            ) from None
        for jar in jars:
            jar.rename(entry / jar.name)
        shutil.rmtree(repository)
        # Written last: an entry without a whole manifest is fetched again.
        (entry / _MANIFEST).write_text(json.dumps(_sizes(entry)))
    except BaseException:
        shutil.rmtree(entry, ignore_errors=True)
        raise


def _download(coordinates: list[str], repository: Path) -> list[Path]:
    from jgo.maven import MavenContext
    from jgo.parse import Coordinate

    mirror = os.environ.get(MIRROR_VARIABLE, "").strip().rstrip("/")
    maven = MavenContext(
        repo_cache=repository,
        local_repos=[],
        remote_repos={"mirror": mirror} if mirror else None,
        timeout=30,
    )
    wanted, transitive = maven.resolver.resolve(
        [maven.create_dependency(Coordinate.parse(name)) for name in coordinates]
    )
    needed = wanted + [each for each in transitive if each.scope in ("compile", "runtime")]
    artifacts = {each.artifact.filename: each.artifact for each in needed if each.type == "jar"}
    with ThreadPoolExecutor(4) as threads:
        return list(threads.map(lambda each: _checked(each.resolve()), artifacts.values()))


def _checked(jar: Path) -> Path:
    try:
        with zipfile.ZipFile(jar) as archive:
            if archive.testzip() is None:
                return jar
    except zipfile.BadZipFile:
        pass
    raise ValueError(f"{jar.name} arrived damaged")


def without_passwords(error: Exception) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", " ".join(str(error).split())).rstrip(".")
