"""The broker's settings, and reading its log."""

import pytest
import yaml

from drainline.broker import settings
from drainline.broker.directory import failure_cause


def test_compose_runs_the_same_broker_on_loopback(pytestconfig):
    compose = yaml.safe_load((pytestconfig.rootpath / "docker-compose.kafka.yml").read_text())
    kafka = compose["services"]["kafka"]
    assert kafka["image"] == settings.IMAGE
    assert kafka["ports"] == ["127.0.0.1:9092:9092"]
    assert kafka["environment"] == settings.container_environment()


def test_a_value_cannot_become_another_property():
    rendered = settings.render({"a": "é😀\\\nb=c"})
    assert rendered == r"a=\u00e9\ud83d\ude00\\\u000ab\=c" + "\n"


@pytest.mark.parametrize(
    ("log", "cause"),
    [
        (
            "2026-01-01 [main] WARN Retrying\njava.io.IOException: harmless\n"
            "2026-01-01 [main] ERROR Fatal\njava.lang.RuntimeException: outer\n\tat Main\n"
            "Caused by: java.net.BindException: Address already in use\n\tat Net\n"
            "2026-01-01 [main] ERROR Closing\njava.lang.IllegalStateException: later\n",
            "java.net.BindException: Address already in use",
        ),
        ("2026-01-01 [main] ERROR All log dirs have failed.\n", "All log dirs have failed"),
        ("2026-01-01 [main] INFO Hello\nNo room\nfor the heap\n", "No room for the heap"),
        ("2026-01-01 [main] INFO Hello\n", "it logged no error"),
    ],
)
def test_finds_the_cause_in_a_log(log, cause):
    assert failure_cause(log) == cause
