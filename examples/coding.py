"""A coding agent. Each session owns a folder, and a shell that lasts from turn to turn.

The shell runs what the model says, as the worker's user, so run this only in a container. Workers
must share a machine, because a successor ends its predecessor's shell.
"""

import asyncio
import hashlib
import json
import os
import shlex
import shutil
import subprocess
from collections.abc import AsyncIterator
from contextlib import suppress
from pathlib import Path

from chat import complete, function_tool
from openai import AsyncOpenAI

from drainline import Effect, Pool, Session, StaleToken, Turn
from drainline.fencing import ProcessFence

MODEL = os.environ.get("MODEL", "gpt-4o-mini")
ROOT = Path(os.environ.get("WORKSPACES", "workspaces")).absolute()
TOOLS = [function_tool("shell", "Run a command in your folder.", command="string")]
MOST_ROUNDS, MOST_OUTPUT = 30, 10_000

pool = Pool(os.environ.get("POOL", "coding"), lifespan=AsyncOpenAI())
processes = ProcessFence(ROOT / ".processes")


@pool.session(idle="10m")
async def workspace(session: Session) -> AsyncIterator[subprocess.Popen[str]]:
    # Hashed, because a session's id is a user's text and no safe name for a folder.
    folder = ROOT / hashlib.sha256(session.id.encode()).hexdigest()[:32]
    folder.mkdir(parents=True, exist_ok=True)
    await asyncio.to_thread(processes.stop, session)  # Whatever a dead or frozen worker left.
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    place = {"cwd": folder, "env": {"PATH": os.environ["PATH"]}, "errors": "replace"}
    yield await asyncio.to_thread(processes.start, session, ["bash"], **pipes, **place)
    with suppress(StaleToken):  # The successor has seen to it.
        await asyncio.to_thread(processes.stop, session)
    if session.exit_reason == "deleted":
        await asyncio.to_thread(shutil.rmtree, folder)


def run(effect: Effect, shell: subprocess.Popen[str], command: str) -> str:
    """An effect with no reconciler: if a crash cuts it short, an operator says what happened."""
    assert shell.stdin and shell.stdout
    if shell.poll() is not None:
        return "The shell has exited. A new one starts once the session has been idle."
    shell.stdin.write(f"eval {shlex.quote(command)} </dev/null; printf '\\n%s\\n' {effect.key}\n")
    shell.stdin.flush()
    output = ""
    while (line := shell.stdout.readline()) not in ("", f"{effect.key}\n"):
        output = (output + line)[-MOST_OUTPUT:]
    return output.strip()


@pool.handler
async def code(turn: Turn) -> str:
    turn.history.append({"role": "user", "content": turn.input["text"]})
    for _ in range(MOST_ROUNDS):
        reply = await turn.step("model", complete, turn, MODEL, list(turn.history), TOOLS)
        turn.history.append(reply)
        if not reply.get("tool_calls"):
            return str(reply["content"])
        for call in reply["tool_calls"]:
            command = json.loads(call["function"]["arguments"])["command"]
            output = await turn.effect("shell", run, turn.local, command, timeout="10m")
            turn.history.append({"role": "tool", "tool_call_id": call["id"], "content": output})
    raise RuntimeError(f"The model was still calling tools after {MOST_ROUNDS} rounds.")
