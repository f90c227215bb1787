"""A real broker with a topic policy, a connection quota and SASL over TLS, as hosts have."""

import asyncio
import uuid
from contextlib import closing
from dataclasses import asdict

import pytest

from drainline.errors import ClusterError
from drainline.kafka import KafkaLog
from drainline.ops.doctor import diagnose
from drainline.ops.init import init_pool, plan
from drainline.worker import topics
from tests.security.rig import SecuredDeployment, SecuredPool
from tests.support.strict import LIKE_CONFLUENT_CLOUD, LIKE_MSK_SERVERLESS, strict_broker
from tests.system.deployment import PATIENCE, eventually

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def broker(tmp_path_factory):
    with strict_broker(tmp_path_factory.mktemp("strict")) as broker:
        yield broker


@pytest.fixture
def pool(broker):
    name = f"test-{uuid.uuid4().hex[:12]}"
    return SecuredPool(broker, name, map(asdict, plan(name).acls))


@pytest.fixture
async def log(pool):
    async with KafkaLog(pool.connection("operator"), pool.names) as log:
        yield log


async def init(pool, partitions=1):
    return await init_pool(pool.connection("operator"), pool.name, partitions=partitions)


async def test_a_pool_lives_there_and_init_says_what_it_does_without(pool, log, tmp_path):
    with closing(SecuredDeployment(tmp_path, pool, log, partitions=2)) as site:
        assert "can keep the guarantees" in await site.command("doctor", status=1)
        said = await site.command("init", "--partitions", "2")
        assert "has segment.ms=14400000, not 3600000. That is safe." in said
        assert "stays longer on the brokers' disks" in said and "unsafe" not in said
        assert "segment.ms" not in await site.command("init")

        _, w1, _ = await asyncio.gather(site.ledger(), site.worker("w1"), site.worker("w2"))
        session = site.session_on((await site.owners("w1", "w2")).index("w1"))
        async with pool.client() as client:
            assert (await client.ask(session, "hi")).worker == "w1"
            w1.kill()
            assert (await client.ask(session, "hi")).worker == "w2"
        await site.command("drain", "--all")
        await site.command("verify")
    assert (await diagnose(log, pool.names)).safe


@pytest.mark.parametrize(
    "rules",
    [
        LIKE_MSK_SERVERLESS,
        LIKE_MSK_SERVERLESS | {"terse": "yes"},
        LIKE_CONFLUENT_CLOUD | {"terse": "yes", "max.message.bytes": "0 to 2097164"},
        LIKE_MSK_SERVERLESS | {"retention.ms": "-1 or 604800000", "max.message.bytes": "none"},
    ],
)
async def test_wishes_give_way_and_needs_do_not(pool, log, rules):
    pool.broker.rule(pool.name, rules)
    report = await init(pool)
    assert len(report.created) == 11 and report.drift and not report.unsafe
    for config in (await log.admin().configs([pool.names.journal, pool.names.control])).values():
        assert (config["retention.ms"], config["retention.bytes"]) == ("-1", "-1")
    async with pool.running("worker"), pool.client() as client:
        assert (await client.ask("s", "x" * 500_000)).outcome == "completed"


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        ({"retention.ms": "0 to 604800000"}, "refuses retention.ms=-1 .* not safe without it"),
        ({"cleanup.policy": "delete"}, "refuses cleanup.policy=compact"),
        ({"message.timestamp.type": "CreateTime"}, "refuses message.timestamp.type=LogAppendTime"),
        ({"partitions": "1 to 4"}, "with 8 partitions.* --partitions"),
    ],
)
async def test_a_host_that_cannot_hold_a_pool_is_left_as_it_was(pool, log, rule, complaint):
    pool.broker.rule(pool.name, LIKE_CONFLUENT_CLOUD | rule)
    found = await diagnose(log, pool.names)
    assert found.safe is False and "cannot keep the guarantees" in found.verdict
    with pytest.raises(ClusterError, match=complaint):
        await init(pool, partitions=8)
    assert await log.admin().layouts([topic.name for topic in plan(pool.name).topics]) == {}


@pytest.mark.parametrize(
    ("topic", "setting", "value"),
    [
        ("journal", "retention.ms", 604_800_000),
        ("journal", "retention.bytes", 1 << 40),
        ("control", "cleanup.policy", "compact"),
    ],
)
async def test_a_worker_refuses_history_that_can_expire(pool, log, topic, setting, value):
    await init(pool)
    pool.broker.configure({setting: value}, topic := getattr(pool.names, topic))
    with pytest.raises(ClusterError, match=f"{topic} has {setting}={value}.*kafka-configs.sh"):
        async with pool.running("worker"):
            pass
    assert (await diagnose(log, pool.names)).unsafe == ["retention"]


async def test_a_running_worker_reports_expiry_and_stops_for_compaction(pool, monkeypatch, caplog):
    monkeypatch.setattr(topics, "_INTERVAL", 0.1)
    await init(pool)
    async with pool.running("worker") as worker, pool.client() as client:
        pool.broker.configure({"retention.ms": 604_800_000}, pool.names.journal)
        await eventually(lambda: "no other can start" in caplog.text, "the report")
        assert (await client.ask("s", "hi")).outcome == "completed"
        pool.broker.configure({"cleanup.policy": "compact"}, pool.names.journal)
        with pytest.raises(ClusterError, match=r"cleanup\.policy=compact"):
            await asyncio.wait_for(worker, PATIENCE)
