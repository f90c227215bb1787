"""A pool that is deployed for years: what its control fold forgets, and snapshots of the rest."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drainline.ports import Outgoing, Record
from drainline.protocol.control import fold, forgetting
from drainline.protocol.control.commands import Command
from drainline.protocol.control.state import ControlState
from drainline.reading import control as following
from drainline.reading.control import open_control
from drainline.verify import control as verified
from drainline.wire import control as codec
from drainline.wire import snapshots
from tests.support.memory_site import Line, open_site


def hello(worker, process, version="v"):
    who = {"worker": worker, "process": process, "writer": process, "version": version}
    return Command("hello", reason="reads-format-2", **who)


def goodbye(process, reason=None):
    return Command("goodbye", reason=reason, process=process, writer=process)


class Pool:
    """The product's fold, one that is restored from a snapshot before each record, and verify's."""

    def __init__(self, level=2):
        self.state, self.checker = ControlState(), verified.ControlLog()
        init = Command("init", pool_id="id", partition_count=1, format="avro", min_workers=0)
        init.level = level
        self.send(init)

    def send(self, command):
        state, value = self.state, codec.encode(command)
        restored = state.recorded and snapshots.state_of(snapshots.command_of(state))
        self.checker.read(Record(state.offset, None, value, 0))
        decision = fold.apply(state, state.offset, 0, codec.decode(value))
        if restored:
            assert fold.apply(restored, restored.offset, 0, codec.decode(value)) == decision
            assert (restored, restored.policy()) == (state, state.policy())
        assert self.checker.version == state.version
        return decision

    def drain(self, **scope):
        if id := self.send(Command("drain", **scope)).restriction:
            self.send(Command("drained", drain=id, evidence=[0]))

    def restart(self, worker, process, version="v"):
        self.send(hello(worker, process, version))
        self.drain(worker=worker)
        self.send(goodbye(process))


@pytest.fixture(autouse=True, scope="module")
def short_memory():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(forgetting, "REMEMBERED", 2)
        patch.setattr(verified, "REMEMBERED", 2)
        yield


@pytest.mark.parametrize("name", ["w", "w{}"])
def test_drained_restarts_leave_only_the_newest_behind(name):
    pool = Pool()
    for number in range(30):
        pool.restart(name.format(number), f"p{number}")
    assert list(pool.state.processes) == ["p28", "p29"]
    assert len(pool.state.restrictions) == 2


def test_a_process_that_may_only_be_frozen_stays_drained_whatever_is_forgotten():
    pool = Pool()
    pool.send(hello("w", "frozen"))
    pool.send(goodbye("frozen", "fenced"))
    for number in range(30):
        pool.restart("w", f"p{number}")
    assert len(pool.state.restrictions) == 2
    pool.send(hello("w", "frozen"))
    assert pool.state.policy().bars("w", "frozen")


def test_drained_versions_are_forgotten_and_others_are_not():
    pool = Pool()
    pool.restart("w", "first", "never-drained")
    for number in range(12):
        pool.send(hello(f"w{number}", f"p{number}", f"v{number}"))
        pool.send(Command("promote", version=f"v{number}"))
        if number:
            pool.drain(version=f"v{number - 1}")
            pool.send(goodbye(f"p{number - 1}"))
    assert list(pool.state.versions) == ["never-drained", "v9", "v10", "v11"]


def test_level_1_forgets_nothing_until_it_is_upgraded():
    pool = Pool(level=1)
    for number in range(5):
        pool.restart("w", f"p{number}")
    assert len(pool.state.processes) == 5
    pool.send(Command("upgrade", level=2))
    assert len(pool.state.processes) == 2


_ACTIONS = 3 * ["hello"] + 2 * ["goodbye"]
_ACTIONS += ["crash", "drain", "retire", "cordon", "lift", "fence", "promote"]


@given(st.lists(st.tuples(st.sampled_from(_ACTIONS), st.integers(0, 11)), min_size=30, max_size=80))
def test_a_snapshot_and_verify_agree_with_the_fold_after_any_history(steps):
    pool = Pool()
    for action, n in steps:
        worker, process, version = f"w{n % 3}", f"p{n}", f"v{n % 4}"
        present = [each.process for each in pool.state.present()] or [process]
        commands = {
            "hello": hello(worker, process, version),
            "goodbye": goodbye(present[n % len(present)]),
            "crash": goodbye(process, "fenced"),
            "cordon": Command("cordon", worker=worker),
            "lift": Command("uncordon", worker=worker),
            "fence": Command("fence", worker=worker),
            "promote": Command("promote", version=version),
        }
        if action in commands:
            pool.send(commands[action])
        else:
            pool.drain(**{"worker": worker} if action == "drain" else {"version": version})
        assert pool.checker._in_force.keys() == pool.state.restrictions.keys()


@pytest.mark.parametrize("damage", [None, "junk"])
async def test_a_reader_starts_from_the_newest_snapshot_that_it_can_read(damage):
    async with open_site() as site, open_control(site.log, site.names, lambda _: None) as whole:
        for number in range(2 * following.SNAPSHOT_EVERY):
            await whole.send(hello("w", f"p{number}"))
            await whole.send(goodbye(f"p{number}"))
        await whole.send(Command("cordon", session="s"))
        if damage:
            value = codec.encode(Command("snapshot", offset=whole.state.offset, state=damage))
            await site.log.append(Outgoing(site.names.control, 0, snapshots.KEY, value))
        async with open_control(line := Line(site.cluster), site.names) as control:
            assert control.state == await whole.refresh()
        assert [offset > 0 for _, offset in line.followed] == [True]
        assert len(await site.operator.audit()) == 4 * following.SNAPSHOT_EVERY + 2


async def churn(control, prefix, count):
    for n in range(count):
        await control.send(hello(f"{prefix}{n}", f"{prefix}{n}"))
        await control.send(goodbye(f"{prefix}{n}"))


async def test_a_reader_from_a_snapshot_agrees_with_one_from_the_start():
    async with open_site(1) as site, open_control(site.log, site.names) as old:

        async def send(command):
            (await old.send(command)).raise_if_refused()

        await send(hello("other", "other"))
        await send(hello("w", "p1"))
        await send(Command("cordon", worker="w"))
        await send(goodbye("p1"))
        await churn(old, "a", 201)  # p1 is spared for its cordon, and leaves `departed`.
        await send(Command("uncordon", worker="w"))
        await send(hello("w", "p2"))
        await send(goodbye("p2"))
        await churn(old, "b", 320)  # p2 is forgotten, and the name with it. p1 stays.
        async with open_control(site.log, site.names) as new:
            await new.send(Command("cordon", worker="w"))
            await old.refresh()
            assert (new.state.version, list(new.state.restrictions)) == (
                old.state.version,
                list(old.state.restrictions),
            )


async def test_a_drain_is_followed_although_one_of_its_processes_is_forgotten():
    async with open_site(1) as site, open_control(site.log, site.names) as control:
        site.ledger(paced=False)
        send = control.send
        await send(hello("other", "other"))
        await send(hello("w", "p1"))
        await send(hello("w", "p2"))
        (await send(Command("drain", worker="w"))).raise_if_refused()
        await send(goodbye("p1"))
        await churn(control, "a", 201)
        assert "p1" not in control.state.processes
        assert (await site.operator.drain(worker="w", dry_run=True)).result == "planned"
