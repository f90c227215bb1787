import pytest

from drainline.kafka import Connection, KafkaLog, settings
from drainline.kafka.admin import Layout
from drainline.wire.names import Names
from tests.kafka.common import MAX_RECORD
from tests.support.proxy import Proxy


@pytest.fixture
def short_patience(monkeypatch):
    monkeypatch.setattr(settings, "PATIENCE", 2.0)


@pytest.fixture
def names(pool_name):
    return Names(pool_name)


@pytest.fixture
async def log(bootstrap, names):
    async with KafkaLog(Connection.resolve(bootstrap), names) as log:
        yield log


@pytest.fixture
async def topic(log, names):
    """Two partitions."""
    await log.admin().create(names.turns, Layout(2, 1), {"max.message.bytes": str(MAX_RECORD)})
    await log.extents(names.turns, [0, 1])
    return names.turns


@pytest.fixture
def proxy(bootstrap):
    with Proxy(bootstrap) as proxy:
        yield proxy


@pytest.fixture
async def proxied(proxy, names):
    """A second log on the same cluster, behind the proxy."""
    async with KafkaLog(Connection.resolve(proxy.address), names) as log:
        yield log
