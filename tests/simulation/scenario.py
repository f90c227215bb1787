"""One seed's run: choose the settings, let things happen, let them settle, then check."""

import asyncio
import logging
import math
import random
import traceback
from contextlib import ExitStack, closing, contextmanager
from copy import copy
from dataclasses import replace
from types import SimpleNamespace
from unittest.mock import patch

from drainline.protocol import limits
from drainline.protocol.control.commands import Command
from drainline.protocol.decide import moves, ownership
from drainline.protocol.engine import commits
from drainline.reading import clock
from drainline.reading import control as following
from drainline.reading.control import open_control
from drainline.reading.journal import Journal
from drainline.runtime import recovery, writer_io
from drainline.testing.memory import MemoryLog
from drainline.vault.vault import Vault
from drainline.verify import verify
from tests.simulation import checks
from tests.simulation.callers import Callers
from tests.simulation.clients import Clients
from tests.simulation.clockwork import Clockwork
from tests.simulation.erasers import Erasers
from tests.simulation.faults import Faults
from tests.simulation.growers import Growers
from tests.simulation.history import History
from tests.simulation.janitor import tidy
from tests.simulation.layout import SPAN
from tests.simulation.loop import HOST, VirtualLoop
from tests.simulation.network import NAMES, Log
from tests.simulation.operators import Operators
from tests.simulation.readers import Readers
from tests.simulation.responders import Responders
from tests.simulation.retention import Retention
from tests.simulation.senders import Senders
from tests.simulation.store import URL
from tests.simulation.store_faults import StoreFaults
from tests.simulation.trees import Trees
from tests.simulation.upgrades import upgrade
from tests.simulation.workload import SLOW_LOAD, make_pool
from tests.simulation.world import Settings, World

WEATHERS = ("storm", "calm", "storm", "replacements", "storm", "stalls", "storm", "storm")
WEATHERS += ("storm", "poison")
_CALLBACKS = 250_000
_TIME_TO_SETTLE = 300
STORE_SHARE, GROWTH_SHARE = 0.2, 0.1


def simulate(seed):
    """Return the run's history, with the breaches that it holds."""
    loop = VirtualLoop()
    history = History(loop)
    world = World(settings := choose(seed), history, make_pool)
    history.note(str(world.settings))
    violations = []
    with _logging_to(history), closing(loop), _sizes_of(world):
        try:
            violations = loop.run(
                _play(world), _CALLBACKS * (1 + settings.store) * (1 + settings.grows)
            )
        except Exception as error:
            history.breach("run failed", "".join(traceback.format_exception(error)))
        for error in loop.unheeded():
            history.breach("task died", "".join(traceback.format_exception(error)))
        checks.check(world, finished=not history.breaches)
        for violation in violations:
            history.breach(f"verify: {violation.check}", str(violation))
        # A copy, because unwinding the tasks is no part of the run.
        return History(**{name: copy(value) for name, value in vars(history).items()})


def choose(seed):
    dice, weather = random.Random(seed), WEATHERS[seed % len(WEATHERS)]
    storm = weather == "storm"
    roomy = weather == "calm" and seed % 30 != 1
    settings = Settings(
        seed,
        weather,
        partitions=dice.choice([1, 2, 2, 3, 4]),
        workers=dice.randint(1, 3),
        concurrency=100
        if roomy
        else dice.choice([1, 3] if weather == "calm" else [1, 3, 100, 100]),
        hooks=dice.random() < 0.5,
        plans=dice.choice([0, 0.5, 0.9]),
        max_attempts=dice.choice([2, 3, 5]),
        format=dice.choice(["avro", "json"]),
        lease=dice.choice([2.0, 4.0]) if storm else 4.0,
        delay=dice.choice([0.001, 0.01, 0.04] if storm else [0.001, 0.01]),
        skew_ms=dice.choice([0, 0, 5000]) if storm else 0,
        # Two seconds are too few for a stubborn handler, so they can end in a fence.
        graces_ms=(2_000, 6_000, 25_000) if storm else (6_000, 25_000),
        upkeep=dice.random() < 0.4,
        rollouts=dice.random() < 0.4,
        pin=dice.choice(["turn", "turn", "session"]),
        replays=dice.random() < 0.5,
        long_lists=dice.random() < 0.3,
        level=(level := 1 if dice.random() < 0.2 else 2),
        tenants=None if roomy else dice.choice([None, None, 1, 2]),
        cramped=dice.random() < 0.25 and level > 1 and not roomy,
        reads=dice.random() < 0.3,
        large=dice.random() < 0.4,
        timers=dice.random() < 0.3 and level > 1,
        trees=dice.random() < 0.35,
    )
    crowded = storm and level > 1 and settings.dice("crowd").random() < 0.1
    return _with_growth(_with_store(replace(settings, crowded=crowded)))


def _with_growth(settings):
    dice = settings.dice("growth")
    if dice.random() >= GROWTH_SHARE or settings.level == 1:
        return settings
    choices = {1: [(2,), (3,), (4,), (2, 4), (2, 4), (2, 6)], 2: [(4,), (4,), (6,), (4, 8)]}
    growths = dice.choice(choices.get(settings.partitions, [(2 * settings.partitions,)]))
    return replace(settings, grows=True, growths=growths)


def _with_store(settings):
    dice = settings.dice("store")
    if dice.random() >= STORE_SHARE or settings.level == 1:
        return settings
    return replace(
        settings,
        store=True,
        encrypted=(encrypted := dice.random() < 0.6),
        inline=dice.choice([9, 40, 40, 200]),
        grace_ms=dice.choice([2000, 4000]) + dice.choice([0, 2 * settings.skew_ms]),
        key_life=dice.choice([1.0, 3.0]),
        folder=dice.random() < 0.3,
        erasures=encrypted and dice.random() < 0.8,
    )


@contextmanager
def _sizes_of(world):
    settings = world.settings
    with ExitStack() as stack:
        if settings.store:
            stack.enter_context(world.store.scaled_down())
        stack.enter_context(patch.object(following, "SNAPSHOT_EVERY", 8))
        lag = settings.dice("disk").choice([0, 10_000, 1 << 20])
        stack.enter_context(patch.object(commits, "_UNSTORED", lag))
        if settings.grows:  # The command and the client go by this machine's time.
            now = SimpleNamespace(time_ns=lambda: world.cluster.now() * 1_000_000)
            stack.enter_context(patch.object(clock, "time", now))
        if settings.long_lists:  # As if two session ids filled a record.
            stack.enter_context(patch.object(ownership, "_size", lambda _: 5 << 20))
        if settings.cramped:
            few = {"MAX_WAITING_IN_PARTITION": 6, "MAX_LENT_WAITING": 2, "ROOM_FOR_CHILDREN": 1}
            stack.enter_context(patch.multiple(limits, **few))
        if settings.large:
            stack.enter_context(patch.object(moves, "QUICK_TO_LOAD", 0))
            stack.enter_context(patch.object(writer_io, "recover", _slowly(world.history)))
        yield


def _slowly(history):
    """Only a successor is slow to load, and only where an owner can serve on meanwhile."""

    async def recover(store, checkpoints, partition, abandon):
        disk = await recovery.recover(store, checkpoints, partition, abandon)
        if abandon is None and (await _fold(checkpoints)).yielding:
            history.slow_loads.append((HOST.get().name, checkpoints.partition, history.loop.time()))
            await asyncio.sleep(SLOW_LOAD)
        return disk

    return recover


async def _fold(checkpoints):
    journal = Journal(MemoryLog(checkpoints.log.cluster), NAMES, checkpoints.partition)
    await journal.fold_to((await checkpoints.extent()).stable, checkpoints.reader)
    return journal.state


async def _play(world):
    settings, history = world.settings, world.history

    def observe(decision):
        history.decisions[decision.offset] = decision
        history.counts["snapshot"] += getattr(decision.command, "action", None) == "snapshot"

    async with open_control(MemoryLog(world.cluster), NAMES, observe, initialised=False) as control:
        clients = Clients(world, Senders(world, control) if settings.store else None)
        operators = Operators(world, clients, control)
        init = Command("init", pool_id="id", level=2 if settings.level > 1 else None)
        init.partition_count, init.format = settings.partitions, settings.format
        if settings.store:
            init.blobs, init.encrypt = URL, settings.encrypted or None
        await operators.send(init)
        if settings.store:
            world.store.add_master()
            await Vault(Log(world.link("init"), "init"), control.state.settings).prepare()
        faults = Faults(world, clients, operators)
        world.loop.create_task(world.coordinate())
        responding = world.loop.create_task(Responders(world, clients, operators).run())
        for _ in range(settings.workers + settings.rollouts):
            world.start()
        aside = tidy(world), operators.roll_out(), upgrade(world, operators)
        if settings.reads:
            aside += (Readers(world, clients).run(control),)
        if settings.trees:
            aside += (Trees(world, clients, operators).run(control),)
        clockwork = Clockwork(world, clients)
        if settings.timers:
            aside += (clockwork.run(),)
        retention, erasers = Retention(world), Erasers(world, clients)
        if settings.store:
            world.loop.create_task(retention.run())
            aside += (StoreFaults(world).run(),)
        # An erasure may wait for a worker, and so for the faults to stop.
        erasing = world.loop.create_task(erasers.run()) if settings.erasures else None
        callers, calling = Callers(world), None
        if settings.grows:
            growing = world.loop.create_task(Growers(world, operators, faults).run())
            calling = world.loop.create_task(callers.run(growing))
        await asyncio.gather(clients.run(), _direct(world, faults, operators), *aside)
        faults.disarm()
        world.older_share = 0
        unanswered = checks.Unanswered(history, settings.layout)

        def left():
            if erasing and not erasing.done():
                return "An operator is at work."
            if settings.store and (busy := clients.senders.unsent() or erasers.unfinished()):
                return busy
            return (settings.timers and clockwork.left()) or unanswered() or callers.unheard()

        await _settle(world, operators, responding, left, retention, calling)
        if settings.grows:
            await callers.close()
    return await _verify(world.cluster, history)


async def _verify(cluster, history):
    """From the checkpoints, if there were trims, and then from the very beginning."""
    violations = (await verify(MemoryLog(cluster), NAMES.pool)).violations
    if trimmed := [journal for journal in cluster.topics[NAMES.journal] if journal.start]:
        for journal in trimmed:
            journal.start = 0
        for partition in (*cluster.topics[NAMES.turns], *cluster.topics[NAMES.completions]):
            deleted = (to for _, number, to in history.deletions if number == partition.number)
            partition.start = (
                max(deleted, default=0) % SPAN if partition.topic == NAMES.turns else 0
            )
        violations += (await verify(MemoryLog(cluster), NAMES.pool)).violations
    return violations


async def _direct(world, faults, operators):
    settings, dice = world.settings, world.settings.dice("director")
    routine = [faults.join, faults.stop, operators.drain, operators.drain, operators.cordon]
    routine += [operators.uncordon, operators.change_of_mind, operators.race]
    if settings.weather == "storm":
        # A few kinds at a time get further into each other's corners than all at once.
        kinds = [faults.freeze, faults.freeze, faults.crash, faults.fail_commit, faults.fail_commit]
        kinds += [faults.lose_assignment, faults.double_assignment, faults.cut_off, faults.stall]
        kinds += [faults.slow_feeds, faults.delete_input, faults.slow_ledger, faults.replace_ledger]
        kinds += [faults.drain_a_claimant, faults.poison, operators.fence]
        events = 2 * dice.sample(kinds, dice.randint(2, 7))
        events += dice.sample([*routine, operators.accept_losses], dice.randint(2, 6))
        rest, mean = 0, dice.choice([0.5, 1.5])
    elif settings.weather == "calm":
        faults.spared = operators.spared = {"w0", "w1"} if settings.rollouts else {"w0"}
        events, rest, mean = routine, 0, 1.5
    elif settings.weather == "replacements":
        events, rest, mean = [faults.join, faults.fail_over, *3 * [faults.replace_writer]], 2.5, 0.5
    elif settings.weather == "poison":
        # One culprit, and no other cause of death, so that any other turn's abort is wrong.
        await asyncio.sleep(dice.uniform(1, 8))
        await faults.poison()
        events, rest, mean = [faults.join], 0, 6
    else:
        operators.spared = {"w0"}
        events, rest, mean = [faults.stall_on_keepers, faults.stall], 2.5, 0.5
    while world.loop.time() < settings.duration:
        # Resting keeps events apart, so that what follows one is its doing alone.
        stall = max(world.cluster.stalled_until - world.loop.time(), 0) if rest else 0
        await asyncio.sleep(stall + rest + dice.expovariate(1 / mean))
        await dice.choice(events)()


async def _settle(world, operators, responding, left, retention, growing):
    async def eventually(what, missing, rule="never finished"):
        # One slot can take minutes over a backlog, so the time counts from the last progress.
        fewest, waited = math.inf, 0
        while waited < _TIME_TO_SETTLE:
            if world.history.breaches or not (rest := missing()):
                return
            waited += 1
            if isinstance(rest, list) and len(rest) < fewest:
                fewest, waited = len(rest), 0
            await asyncio.sleep(1)
            for version in () if world.stopping else operators.unserved():
                world.start(version=version)
            if world.history.deletions:
                await operators.accept_losses()
        world.history.breach(rule, f"{what}: {missing()}")

    def troubled():
        links = [process.log.link for process in world.alive()]
        frozen = [process.id for process in world.alive() if process.host.frozen]
        return frozen or any(link.outage > 0 for link in links)

    await asyncio.sleep(3)  # Crashed workers restart.
    await eventually("The faults go on", troubled)
    if growing is not None:
        await eventually("The pool", lambda: not growing.done() and "is still growing")
    await operators.give_up_pins()
    await eventually("Drains are incomplete", operators.open_drains)
    await operators.lift_all()
    await eventually("Input has no outcome", left)
    responding.cancel()
    if world.settings.store:
        await eventually("The store has", retention.uncollected, "garbage stays")
        await eventually("Input has no outcome", left)
    world.stopping = True
    for process in world.alive():
        process.stop.set()
    await eventually("Workers do not stop", lambda: [process.id for process in world.alive()])


@contextmanager
def _logging_to(history):
    class ToTrace(logging.Handler):
        def emit(self, record):
            tick = history.note(f"logs: {record.getMessage()}")
            if record.msg.startswith("Loading partition"):
                history.counts["loaded checkpoint"] += 1
                history.loads.append((tick, history.events[tick][2], record.args[0]))

    logger = logging.getLogger("drainline")
    before = logger.handlers, logger.propagate, logger.level
    logger.handlers, logger.propagate = [ToTrace()], False
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers, logger.propagate, level = before
        logger.setLevel(level)
