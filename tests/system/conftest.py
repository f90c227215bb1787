from contextlib import AsyncExitStack

import pytest

from drainline import Client
from drainline.kafka import Connection, KafkaLog
from drainline.ops.init import init_pool
from drainline.wire.names import Names
from tests.system.deployment import Deployment


@pytest.fixture
async def deploy(tmp_path, bootstrap, pool_name):
    """Creates the pool. Every process that the test starts is killed afterwards."""
    async with AsyncExitStack() as stack:

        async def deploy(partitions=4, **settings):
            connection, names = Connection.resolve(bootstrap, {}), Names(pool_name)
            await init_pool(connection, pool_name, partitions=partitions, **settings)
            log = await stack.enter_async_context(KafkaLog(connection, names))
            client = await stack.enter_async_context(Client.on_log(log, pool_name))
            deployment = Deployment(tmp_path, bootstrap, names, log, client, partitions)
            stack.callback(deployment.close)
            return deployment

        yield deploy
