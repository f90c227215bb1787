"""What a run leaves behind: what was sent, what Kafka and the resource hold, and what ran."""

import json
import math
import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from drainline.reading.control import open_control
from drainline.verify import verify
from tests.chaos import resource

_FENCED = re.compile(r"^(\S+ \S+) .* Fenced writer \S+\.writer\.(\S+)\.\d+\.$", re.MULTILINE)


@dataclass
class Run:
    """One call of the handler or of the effect, as its own process noted it."""

    id: str
    what: str
    session: str
    turn: str
    worker: str
    pid: int
    began: float
    ended: float
    process: str


@dataclass
class Evidence:
    sent: dict
    heard: dict
    verdicts: list
    violations: list
    """Those that `verify` found."""
    unchecked: list
    completions: list
    payments: list
    runs: list
    fences: dict
    """When each process had a writer fenced by another."""

    @property
    def reruns(self):
        """Calls of the handler beyond one for each turn, and one for each wake."""
        wakes = sum(map(_wakes, self.completions))
        return sum(run.what == "turn" for run in self.runs) - len(self.heard) - wakes

    @property
    def interrupted(self):
        """The turns that had to start again although their start was committed."""
        return [done for done in self.completions if done.attempt > 1 + _wakes(done)]


def _wakes(done):
    """A parent parks for its child."""
    return sum(effect["name"] == "delegate" for effect in done.effects)


async def collect(pool, load, workers, verdicts=()):
    report = await verify(pool.log, pool.pool)
    deaths = {pid: at for post in workers for pid, at in post.deaths.items()}
    return Evidence(
        sent=load.sent,
        heard=load.heard,
        verdicts=list(verdicts),
        violations=[str(violation) for violation in report.violations],
        unchecked=list(report.unchecked),
        completions=await pool.completions(),
        payments=resource.payments(pool.folder),
        runs=_runs(pool.folder, deaths, await hellos(pool)),
        fences=_fences(pool),
    )


async def hellos(pool):
    """Each writer's announcement, oldest first."""
    decisions = []
    async with open_control(pool.log, pool.names, decisions.append):
        return [each for each in decisions if each.command.action == "hello"]


def _runs(folder, deaths, hellos):
    runs = {}
    for path in folder.glob("runs-*.jsonl"):
        process = None
        for note in map(json.loads, path.read_text().split("\n")[:-1]):
            if "ended" in note:
                runs[note["id"]].ended = note["ended"]
                continue
            process = process or next(
                hello.command.process
                for hello in reversed(hellos)
                if hello.command.worker == note["worker"] and hello.at <= 1000 * note["began"]
            )
            runs[note["id"]] = Run(**note, ended=deaths.get(note["pid"], math.inf), process=process)
    return list(runs.values())


def _fences(pool):
    """From the workers' logs, because the journal may have been trimmed."""
    fences = defaultdict(list)
    for service in pool.services:
        for at, process in _FENCED.findall(service.output):
            fences[process].append(datetime.fromisoformat(at).timestamp())
    return dict(fences)
