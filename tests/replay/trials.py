"""Generated handlers on the simulator's cluster, through crashes and handoffs."""

import asyncio
import logging
from collections import defaultdict
from contextlib import closing

from drainline.concurrency import background
from drainline.protocol.control.commands import Command
from drainline.reading.control import open_control
from drainline.testing.memory import MemoryLog
from drainline.verify import verify
from tests.replay.handlers import invent_case, make_pool
from tests.replay.people import STOPPED, People
from tests.simulation.history import History
from tests.simulation.loop import VirtualLoop
from tests.simulation.network import NAMES
from tests.simulation.world import Settings, World
from tests.support.levels import check_format_1

TOGETHER = 10
"""How many handlers share a cluster, and so its faults."""
FORMATS = ("2", "1", "upgraded")
"""The last begins at level 1, and is upgraded while its turns are under way."""
_LONGEST = 600


def trial(batch, format="2"):
    """The verdict on each handler of a batch, by its seed, and what else went wrong."""
    seeds = range(batch * TOGETHER, (batch + 1) * TOGETHER)
    logging.disable()
    try:
        with closing(VirtualLoop()) as loop:
            history = History(loop)
            verdicts = loop.run(_play(history, batch, seeds, format), budget=2_000_000)
            faults = [*map(str, history.breaches), *map(repr, loop.unheeded())]
            return {seed: verdicts[f"s{seed}"] for seed in seeds}, faults
    finally:
        logging.disable(logging.NOTSET)


async def _play(history, batch, seeds, format):
    fixed = {"partitions": 1, "workers": 1, "concurrency": 100, "hooks": False, "plans": 0}
    fixed |= {"max_attempts": 100, "format": "avro", "lease": 1.0, "skew_ms": 0, "upkeep": False}
    fixed |= {"graces_ms": (0, 100, 4000), "rollouts": False, "pin": "turn", "replays": False}
    fixed |= {"long_lists": False, "level": 2 if format == "2" else 1}
    fixed |= {"tenants": None, "cramped": False, "reads": False, "large": False}
    settings = Settings(batch, "replays", delay=(0.001, 0.01)[batch % 2], **fixed)
    dice, notes, mended, began = settings.dice("replays"), defaultdict(list), set(), asyncio.Event()

    def note(session, what, **facts):
        notes[session].append({"what": what, **facts})
        if what == "began":
            began.set()

    pool = make_pool(NAMES.pool, note, dice, mended.__contains__)
    world = World(settings, history, lambda *_: pool)

    async def strike():
        for _ in range(dice.choice([0, 2, 4, 6])):
            began.clear()
            await began.wait()
            await asyncio.sleep(dice.uniform(0, 0.15))
            for victim in [process for process in world.alive() if not process.stop.is_set()]:
                if dice.random() < 0.6:
                    world.crash(victim, dice)
                else:
                    world.start()
                    victim.stop.set()

    async def upgrade(control):
        await began.wait()
        await asyncio.sleep(dice.uniform(0, 2))
        (await control.send(Command("upgrade", level=2))).raise_if_refused()

    log, cases = MemoryLog(world.cluster), {f"s{seed}": invent_case(seed) for seed in seeds}
    async with open_control(log, NAMES, initialised=False) as control, background() as spawn:
        init = Command("init", pool_id="id", partition_count=1, format="avro", level=settings.level)
        await control.send(init)
        if format == "upgraded":
            spawn(upgrade(control))
        spawn(world.coordinate())
        spawn(strike())
        world.start()
        people = People(log, NAMES, control, dice, notes.__getitem__, mended.add)
        try:
            verdicts = await asyncio.wait_for(people.play(cases), _LONGEST)
        except TimeoutError:
            return dict.fromkeys(cases, (STOPPED, "one of its batch never ended"))
    if format == "1":
        check_format_1(world.cluster, NAMES)
    for violation in (await verify(log, NAMES.pool)).violations:
        history.breach(f"verify: {violation.check}", str(violation))
    return verdicts
