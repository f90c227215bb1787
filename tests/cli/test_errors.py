import logging
import socket
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.metadata import version

import pytest

from drainline.cli import output
from drainline.kafka import Connection, KafkaLog
from drainline.ports import Outgoing
from drainline.wire.names import Names
from tests.support import newer


def commands(pool):
    return [
        ["status", pool],
        ["tail", pool],
        ["send", pool, "s", "1"],
        ["ledger", pool],
        ["worker", "agent:pool"],
    ]


def test_an_unreachable_broker_is_one_line(shell):
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))  # Bound and not listening, so connections are refused.
        address = f"127.0.0.1:{held.getsockname()[1]}"
        every = [*commands(shell.pool), ["init", shell.pool], ["dev", "agent:pool"]]
        with ThreadPoolExecutor(len(every)) as threads:
            lines = list(threads.map(lambda c: shell.fails(*c, "--bootstrap", address), every))
    assert [line for line in lines if address not in line] == []


def test_an_unknown_pool_is_one_line(shell):
    for command in commands(shell.pool):
        assert f"drainline init {shell.pool}" in shell.fails(*command)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["worker", "agent"], "MODULE:POOL"),
        (["worker", "absent:pool"], "absent"),
        (["dev", "agent:absent"], "absent"),
        (["status", "a.b"], "cannot name a pool"),
        (["status", "p", "--kafka-config", "absent.properties"], "absent.properties"),
        (["send", "p", "s", "{text: hi}"], "Quote it for the shell"),
        (["send", "p", "--file", "absent.jsonl"], "Cannot read absent.jsonl"),
    ],
)
def test_bad_input_is_one_line(shell, arguments, cause):
    assert cause in shell.fails(*arguments)


@pytest.mark.parametrize(
    "arguments",
    [
        ["frobnicate"],
        ["send", "p", "s"],
        ["send", "p", "s", "1", "--file", "-"],
        ["worker", "agent:pool", "--grace", "soon"],
        ["dev", "agent:pool", "--port", "0"],
    ],
)
def test_wrong_usage_exits_2(shell, arguments):
    assert "Usage" in shell.run(*arguments, status=2).stderr


def test_version(shell):
    assert shell.run("--version").stdout == f"drainline {version('drainline')}\n"


def test_help_loads_no_driver():
    command = [sys.executable, "-X", "importtime", "-m", "drainline", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in loaded
    assert not loaded & {"confluent_kafka", "faust", "rocksdict"}


def test_logged_text_cannot_pose_as_a_record_or_drive_the_terminal():
    text = "a\nERROR forged\x1b[2J\x9b\u202e"
    error = (ValueError, ValueError(text), None)
    record = logging.LogRecord("x", logging.INFO, "", 0, "saw %s", (text,), error)
    assert output.InertFormatter("%(message)s").format(record).split("\n") == [
        r"saw a\nERROR forged\u001b[2J\u009b\u202e",
        "  ValueError: a",
        r"  ERROR forged\u001b[2J\u009b\u202e",
    ]


async def test_tail_stops_at_a_newer_format(shell, pool):
    names = Names(pool)
    async with KafkaLog(Connection.resolve(shell.bootstrap, {}), names) as log:
        await log.append(Outgoing(names.completions, 0, b"s", newer.AVRO))
    error = shell.run("tail", pool, "--from-start", status=1).stderr.splitlines()[-1]
    assert error.startswith(f"error: A Completion record {newer.MESSAGE}")
