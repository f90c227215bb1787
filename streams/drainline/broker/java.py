"""Find or fetch a Java that can run Kafka, and build its command lines."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from drainline.broker import jars
from drainline.broker.cache import Progress, cache_entry, filling, quiet
from drainline.broker.settings import HEAP, KAFKA_VERSION
from drainline.errors import DrainlineError

MINIMUM_JAVA = 17

_QUICK_START = ("-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")


def java_command(
    main_class: str, *, version: str = KAFKA_VERSION, on_progress: Progress | None = None
) -> list[str]:
    """The command that runs one of Kafka's tools. Append the tool's arguments.

    For example, `java_command("org.apache.kafka.tools.ConsoleProducer")`. The jars of
    `kafka-tools` are downloaded when a class outside the server's `kafka` package first needs them.
    """
    artifact = jars.SERVER if main_class.startswith("kafka.") else jars.TOOLS
    return [*jvm(artifact, version, on_progress or quiet, log_level="warn"), main_class]


def jvm(artifact: str, version: str, progress: Progress, *, log_level: str) -> list[str]:
    """A command line up to the main class. Kafka will log to standard error."""
    return [
        str(find_java(progress)),
        *HEAP,
        *_QUICK_START,
        "-XX:+ExitOnOutOfMemoryError",
        "-Djava.awt.headless=true",
        f"-Dorg.slf4j.simpleLogger.defaultLogLevel={log_level}",
        "-Dorg.slf4j.simpleLogger.showDateTime=true",
        "-Dorg.slf4j.simpleLogger.dateTimeFormat=yyyy-MM-dd'T'HH:mm:ss.SSS",
        "-cp",
        jars.classpath(artifact, version, progress),
    ]


def find_java(progress: Progress) -> Path:
    """The first Java that is new enough: JAVA_HOME's, PATH's, then a downloaded one."""
    home = os.environ.get("JAVA_HOME")
    too_old = ""
    for candidate in (home and Path(home, "bin", "java"), shutil.which("java")):
        if candidate and (major := _major_version(Path(candidate))):
            if major >= MINIMUM_JAVA:
                return Path(candidate).absolute()
            too_old = f"{candidate} is Java {major}"
    return _downloaded_java(too_old or "there is none in JAVA_HOME or on PATH", progress)


def _major_version(java: Path) -> int:
    """Zero for what does not run, such as the placeholder that macOS ships."""
    try:
        answer = subprocess.run([java, "-version"], capture_output=True, timeout=30, check=True)
    except (OSError, subprocess.SubprocessError):
        return 0
    match = re.search(rb'version "(?:1\.)?(\d+)', answer.stderr + answer.stdout)
    return int(match[1]) if match else 0


def _downloaded_java(why: str, progress: Progress) -> Path:
    # cjdk refreshes its index daily. A link to its result keeps later starts off the network.
    link = cache_entry("java")
    java = link / "bin" / "java"
    if _major_version(java):
        return java
    with filling(link, progress):
        if not _major_version(java):
            progress(f"Downloading Java {MINIMUM_JAVA}, since {why} (first time only)")
            home = _fetch_java(cache_entry("jre"), why)
            link.unlink(missing_ok=True)
            link.symlink_to(home)
    if not _major_version(java):
        raise _no_java(why, "the downloaded one does not run here")
    return java


def _fetch_java(directory: Path, why: str) -> Path:
    import cjdk

    shutil.rmtree(directory, ignore_errors=True)  # Whatever an interrupted download left.
    try:
        return cjdk.java_home(
            vendor="temurin-jre", version=str(MINIMUM_JAVA), cache_dir=directory, progress=False
        )
    except Exception as error:  # cjdk lets the errors of its own dependencies through.
        raise _no_java(why, f"downloading one failed ({type(error).__name__})") from error


def _no_java(why: str, failure: str) -> DrainlineError:
    return DrainlineError(
        f"Kafka needs Java {MINIMUM_JAVA} or later, but {why}, and {failure}. Install one "
        "(`apt install default-jre-headless`, `brew install --cask temurin`) or set JAVA_HOME."
    )
