"""What the watchdog's own thread cannot notice."""

import subprocess
import sys
import textwrap

import pytest

PROGRAM = """
import asyncio, ctypes, os, re, sys, time
from drainline.worker import watchdog

watchdog._LATER = 1

def fork():
    if not (child := os.fork()):
        sys.exit(3)
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 3

async def serve():
    with watchdog.watch_loop({fatal}):
{body}

asyncio.run(serve())
time.sleep({linger})
"""
DEADLOCK = "ctypes.PyDLL(None).sleep(600)"


def run(body, fatal=2, linger=0):
    program = PROGRAM.format(body=textwrap.indent(body, " " * 8), fatal=fatal, linger=linger)
    command = [sys.executable, "-c", program]
    return subprocess.run(command, timeout=60, capture_output=True, text=True)


@pytest.mark.parametrize(
    "body",
    [
        f"await asyncio.to_thread(lambda: {DEADLOCK})",
        "re.match('(a+)+$', 'a' * 99 + 'b')",
        f"fork(); {DEADLOCK}",
    ],
)
def test_a_process_whose_gil_is_held_exits_with_its_stacks(body):
    ended = run(body)
    assert ended.returncode == 1
    assert "Timeout (0:00:03)!" in ended.stderr
    assert 'File "<string>", line 14' in ended.stderr


def test_a_loop_that_turns_is_left_alone_and_so_is_its_process_afterwards():
    ended = run("await asyncio.sleep(4)", linger=4)
    assert (ended.returncode, ended.stderr) == (0, "")


def test_a_watch_that_only_warns_never_exits():
    assert run("ctypes.PyDLL(None).sleep(2)", fatal=None).returncode == 0
