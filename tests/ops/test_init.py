import asyncio
import dataclasses
import json

import pytest

from drainline.errors import InvalidInput
from drainline.kafka import Connection, KafkaLog
from drainline.kafka.admin import Admin, Layout
from drainline.ops.init import init_pool, plan
from drainline.ports import Outgoing, Unavailable
from drainline.wire.names import Names
from tests.support.proxy import dead_address


@pytest.fixture
def connection(bootstrap):
    return Connection(bootstrap)


@pytest.fixture
def names(pool_name):
    return Names(pool_name)


@pytest.fixture
async def log(connection, names):
    async with KafkaLog(connection, names) as log:
        yield log


def topics_of(n):
    public = [n.turns, n.completions, n.control, n.frontiers, n.chunks]
    return sorted([*public, n.journal, n.changelog, n.maintenance, n.queries, n.replies, n.limits])


async def precreate(log, names, partitions, configs=None):
    for topic in plan(names.pool, partitions, replication=1).topics:
        config = topic.config | (configs or {}).get(topic.name, {})
        await log.admin().create(topic.name, Layout(topic.partitions, 1), config)
    for topic in topics_of(names):
        await log.extents(topic, [0])


def test_the_plan_lists_topics_and_least_rights():
    names, listed = Names("p"), plan("p", 4)
    topics = {topic.name: topic for topic in listed.topics}
    assert {name: topic.partitions for name, topic in topics.items()} == {
        name: 1 if name in (names.control, names.limits) else 4 for name in topics_of(names)
    }
    for name in (names.journal, names.control):
        config = topics[name].config
        assert (config["retention.ms"], config["retention.bytes"]) == ("-1", "-1")
    assert topics[names.control].config["message.timestamp.type"] == "LogAppendTime"
    assert {topic.config["min.insync.replicas"] for topic in listed.topics} == {"2"}

    def may_write(role):
        return {a.name for a in listed.acls if a.role == role and "Write" in a.operations}

    assert may_write("client") == {names.turns, names.queries}
    assert may_write("ledger") == {names.frontiers, names.changelog, names.control}
    assert may_write("operator") == {
        *(names.control, names.turns, names.maintenance, names.queries),
        names.writer_prefix,
    }
    assert may_write("worker") == {
        *(names.turns, names.journal, names.completions, names.control, names.chunks),
        *(names.replies, names.limits),
        names.writer_prefix,
    }


async def test_a_new_pool_is_usable_and_a_second_run_changes_nothing(connection, log, names):
    report = await init_pool(connection, names.pool)
    assert (report.settings.partitions, report.settings.format) == (8, "avro")
    assert (sorted(report.created), report.replication, report.drift) == (topics_of(names), 1, [])
    assert await log.append(Outgoing(names.turns, 7, b"k", b"v")) == 0
    assert json.loads(json.dumps(dataclasses.asdict(report)))["settings"]["min_workers"] == 1

    again = await init_pool(connection, names.pool, partitions=2, format="JSON", min_workers=3)
    assert (again.settings, again.created, again.unsafe) == (report.settings, [], [])
    partitions, format, min_workers = again.drift
    assert "8 partitions, not 2" in partitions and "avro, not json" in format
    assert f"drainline config {names.pool} --min-workers 3" in min_workers
    assert (await log.extents(names.control, [0]))[0].end == 1


async def test_runs_that_overlap_agree(connection, log, names):
    reports = await asyncio.gather(
        *(init_pool(connection, names.pool, partitions=count) for count in (1, 2, 3))
    )
    settings = reports[0].settings
    assert [report.settings for report in reports] == [settings] * 3
    assert sorted(name for report in reports for name in report.created) == topics_of(names)
    assert sorted(len(report.drift) for report in reports) == [0, 1, 1]
    assert (await log.topic(names.journal)).partitions == settings.partitions


@pytest.mark.parametrize("dies_at", ["control", "journal"])
async def test_a_run_finishes_one_that_died(monkeypatch, connection, log, names, dies_at):
    create = Admin.create

    async def dying(self, topic, *rest):
        if topic == names.journal:
            raise Unavailable("Gone.")
        created = await create(self, topic, *rest)
        if dies_at == "control":
            raise Unavailable("Gone.")
        return created

    with monkeypatch.context() as patch, pytest.raises(Unavailable):
        patch.setattr(Admin, "create", dying)
        await init_pool(connection, names.pool, partitions=2)
    report = await init_pool(connection, names.pool, partitions=3)
    expected = 3 if dies_at == "control" else 2
    assert names.journal in report.created and report.unsafe == []
    assert report.settings.partitions == (await log.topic(names.journal)).partitions == expected


async def test_topics_that_an_admin_made_set_the_count(connection, log, names):
    await precreate(log, names, 2)
    with pytest.raises(InvalidInput, match="exists with 2 partitions"):
        await init_pool(connection, names.pool, partitions=4)
    report = await init_pool(connection, names.pool)
    assert (report.settings.partitions, report.created, report.drift) == (2, [], [])


async def test_unsafe_drift_is_told_from_harmless_and_is_left_alone(connection, log, names):
    configs = {
        names.turns: {"retention.ms": "-1"},
        names.frontiers: {"segment.ms": "86400000"},
        names.journal: {"retention.ms": "999999999999"},
        names.control: {"message.timestamp.type": "CreateTime"},
    }
    await precreate(log, names, 1, configs)
    report = await init_pool(connection, names.pool)
    assert [sentence.split()[0] for sentence in report.drift] == [
        *(names.control, names.journal, names.frontiers, names.turns)
    ]
    assert all("That is safe." in sentence for sentence in report.drift[2:])
    assert report.unsafe == report.drift[:2]
    assert "--add-config retention.ms=-1" in report.unsafe[1]
    assert (await init_pool(connection, names.pool)).drift == report.unsafe  # Costs are said once.


async def test_extra_partitions_are_unsafe(connection, log, names):
    (control,) = (t for t in plan(names.pool, replication=1).topics if t.name == names.control)
    await log.admin().create(names.control, Layout(2, 1), control.config)
    await log.extents(names.control, [0])
    report = await init_pool(connection, names.pool, partitions=1)
    assert f"{names.control} has 2 partitions, not 1" in report.unsafe[0]


@pytest.mark.parametrize(
    "arguments",
    [
        {"pool": "a.b"},
        {"partitions": 0},
        {"partitions": 5000},
        {"partitions": "4"},
        {"format": "xml"},
        {"min_workers": -1},
    ],
)
async def test_bad_arguments_are_refused_before_any_contact(arguments):
    with dead_address() as address, pytest.raises(InvalidInput):
        await init_pool(Connection(address), **{"pool": "p", **arguments})
