"""Choosing a Java, among scripts that answer `-version`."""

import cjdk
import pytest

from drainline.broker.cache import quiet
from drainline.broker.java import find_java
from drainline.errors import DrainlineError


def install(home, version):
    java = home / "bin" / "java"
    java.parent.mkdir(parents=True)
    answer = f"echo 'openjdk version \"{version}\" 2025-04-15' >&2" if version else "exit 1"
    java.write_text(f"#!/bin/sh\n{answer}\n")
    java.chmod(0o755)
    return home


@pytest.fixture(autouse=True)
def offline_machine(cache, tmp_path, monkeypatch):
    def refuse(**options):
        raise ConnectionError

    monkeypatch.setenv("JAVA_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("PATH", str(tmp_path / "path" / "bin"))
    monkeypatch.setattr(cjdk, "java_home", refuse)


@pytest.mark.parametrize(
    ("in_home", "on_path", "chosen"),
    [("17.0.15", "21", "home"), ("1.8.0_402", "25-ea", "path"), (None, "17", "path")],
)
def test_takes_the_first_that_is_new_enough(tmp_path, in_home, on_path, chosen):
    install(tmp_path / "home", in_home)
    install(tmp_path / "path", on_path)
    assert find_java(quiet) == tmp_path / chosen / "bin" / "java"


def test_downloads_one_once(monkeypatch):
    monkeypatch.setattr(cjdk, "java_home", lambda cache_dir, **_: install(cache_dir / "x", "17"))
    lines = []
    assert find_java(lines.append).is_file()
    assert find_java(lines.append).is_file()
    assert len(lines) == 1


@pytest.mark.parametrize(("version", "why"), [("1.8.0", "is Java 8"), (None, "there is none")])
def test_says_how_to_get_one(tmp_path, version, why):
    install(tmp_path / "path", version)
    with pytest.raises(DrainlineError, match=f"needs Java 17 or later, .*{why}.*apt install"):
        find_java(quiet)
