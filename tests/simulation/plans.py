"""The durable calls that a turn makes. A plan is a list of stages, whose calls run together."""

import asyncio
from contextlib import contextmanager

from drainline import Limit, Retry, StepFailed
from tests.replay import programs
from tests.simulation.history import NEVER, Call
from tests.simulation.resources import BLIND, FENCED, IDEMPOTENT

SIGNAL = "approval"
"""Every wait has this name, so that a signal could answer the wrong one."""
FAILED = "failed"
"""The result of a call that failed or timed out, if the handler goes on."""

LIMITS = {"rate": Limit("rate", rate="1/1s"), "places": Limit("places", concurrency=1)}
_SLOW_STEP = {"kind": "step", "takes": 1.5, "timeout": None, "retry": False, "fatal": True}
QUEUE_FOR_A_PLACE = [{"c0a": _SLOW_STEP | {"limit": "places"}}]

_KINDS = {"step": 4, FENCED: 5, IDEMPOTENT: 2, BLIND: 2, "wait": 4, "sleep": 1, "send": 1}


def invent(dice, sessions, child=None, share=0, most=3):
    """`child` invents the call of a child, for that share of the calls."""

    def leaf():
        return child() if share and dice.random() < share else _invent_call(dice, _KINDS, sessions)

    widths = dice.choices([1, 2, 3], [6, 2, 1], k=dice.randint(1, most))
    return [{f"c{n}{branch}": leaf() for branch in "abc"[:width]} for n, width in enumerate(widths)]


def invent_program(dice, child=None, share=0):
    """Calls in races, under timeouts and so on."""
    kinds = {kind: weight for kind, weight in _KINDS.items() if kind != "send"}

    def leaf():
        spec = child() if share and dice.random() < share else _invent_call(dice, kinds, ())
        return spec | {"fatal": False}

    return programs.invent(dice, leaf, unit=0.2, cleans_up=False, depth=2)


def _invent_call(dice, kinds, sessions):
    kind = dice.choices([*kinds], [*kinds.values()])[0]
    options = {"fatal": dice.random() < 0.5}
    if kind == "send":
        options = {"to": dice.choice(sessions)}
    elif kind == "wait":
        options["timeout"] = dice.choice([None, None, 0, 1, 2.5])
    else:
        options["takes"] = round(dice.uniform(0, dice.choice([0.01, 0.3, 2])), 3)
        options["timeout"] = dice.choice([None, None, None, 0.5])
        options["retry"] = dice.random() < 0.3
        options["backoff"] = dice.choice([0.05, 0.05, 2.5])
        options["limit"] = dice.choice([None, None, None, *LIMITS])
    if kind == FENCED:
        options["reconciles"] = dice.random() < 0.9
    elif kind == IDEMPOTENT:
        options["window"] = dice.choice([0.5, 3600, 3600])
    return {"kind": kind, **options}


def calls_of(script):
    """By label."""
    planned = {label: spec for stage in script.get("plan", ()) for label, spec in stage.items()}
    return planned | {node["label"]: node for node in programs.calls_in(script.get("program", ()))}


class Performer:
    """Acts out a plan in one run of the handler, and reports each call of its functions."""

    def __init__(self, world, turn, run):
        self._world, self._turn, self._run = world, turn, run
        self.results = {}
        """What the handler got from each call, by its label."""
        self.program = programs.Run(lambda _, node: self._branch(node["label"], node))

    async def perform(self, script):
        for stage in script.get("program", ()):
            await self.program.act(self._turn, stage)
        for stage in script.get("plan", ()):
            await asyncio.gather(*(self._branch(label, spec) for label, spec in stage.items()))

    async def _branch(self, label, spec):
        try:
            self.results[label] = await self._call(self._turn.scope(label), label, spec)
        except (StepFailed, TimeoutError):
            if spec["fatal"]:
                raise
            self.results[label] = FAILED
        return self.results[label]

    async def _call(self, scope, label, spec):
        kind, resources, seen = spec["kind"], self._world.resources, list(self.program.seen)

        async def step():
            call = self._report("step", label)
            with self._taking_a_place(call, spec):
                await asyncio.sleep(spec["takes"])
            return f"value-{call.tick}"

        async def effect(handle):
            call = self._report("effect", label, handle.token, handle.key, seen)
            return await resources.perform(kind, call, spec["takes"])

        async def reconcile(handle):
            call = self._report("reconciler", label, handle.token, handle.key)
            if not spec["reconciles"]:
                raise ConnectionError("as scripted")
            return await resources.reconcile(call)

        if kind == "send":
            return self._turn.send(spec["to"], {"number": f"{self._run.number}{label}"})
        if kind == "child":
            script = spec["script"] | {"number": f"{self._run.number}{label}."}
            return (await scope.call(kind, spec["to"], script, timeout=spec["timeout"]))["run"]
        if kind == "wait":
            return await scope.wait_for(SIGNAL, timeout=spec["timeout"])
        if kind == "sleep":
            return await scope.sleep(spec["takes"])
        retry = Retry(2, backoff=spec.get("backoff", 0.05)) if spec["retry"] else None
        limit = LIMITS.get(spec.get("limit")) if self._run.level > 1 else None
        if kind == "step":
            return await scope.step(kind, step, retry=retry, timeout=spec["timeout"], limit=limit)
        return await scope.effect(
            kind,
            effect,
            reconcile=reconcile if kind == FENCED else None,
            idempotent_for=spec.get("window"),
            retry=retry,
            timeout=spec["timeout"],
            limit=limit,
        )

    @contextmanager
    def _taking_a_place(self, call, spec):
        """Workers that are cut off may each use the limit's one place, but none may use two."""
        history, run = self._world.history, self._run
        limited = spec.get("limit") == "places" and run.level > 1
        inside = history.placed.setdefault(run.process, []) if limited else []
        if others := [each.name for each in inside if each.run.ended == NEVER]:
            history.breach("limit exceeded", f"{run.process} runs {call.name} beside {others}.")
        inside.append(call)
        try:
            yield
        finally:
            inside.remove(call)

    def _report(self, role, label, token=None, key=None, seen=()):
        history = self._world.history
        tick = history.note(f"calls {role} {label} of input {self._run.number}, token {token}")
        history.calls.append(Call(tick, self._run, role, label, token, key, seen))
        return history.calls[-1]
