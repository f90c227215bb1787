import pytest

from drainline.kafka import Connection, KafkaLog
from drainline.ops.init import init_pool
from drainline.wire.names import Names
from tests.ledger.rig import PARTITIONS, Rig


@pytest.fixture
async def rig(request, bootstrap, pool_name, tmp_path):
    connection, names = Connection.resolve(bootstrap), Names(pool_name)
    format = getattr(request, "param", "avro")
    await init_pool(connection, pool_name, partitions=PARTITIONS, format=format)
    async with KafkaLog(connection, names) as log:
        rig = Rig(connection, names, log, tmp_path)
        yield rig
    for ledger in rig.processes:
        ledger.kill()
        print(ledger.output)
