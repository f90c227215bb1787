"""An owner serves on while its successor loads."""

from drainline.protocol.decide import moves
from drainline.protocol.entries import Release, Relieve, Yield
from drainline.wire.journal import decode_batch
from tests.support.memory_site import open_site


async def test_a_worker_that_gets_a_partition_back_yields_it_again(monkeypatch):
    monkeypatch.setattr(moves, "QUICK_TO_LOAD", 0)
    async with open_site(1) as site:
        site.ledger()
        await site.start("w1")
        await site.block("s")  # So that w1 keeps its replica between the moves.
        [w2] = await site.start("w2")
        for _ in range(2):
            await site.owners("w1")
            w2.line.lag[site.names.journal] = 0.2
            draining = site.spawn(site.operator.drain(worker="w1"))
            await site.owners("w2")
            w2.line.lag.clear()
            draining.cancel()
            records = filter(None, site.cluster.topics[site.names.journal][0].slots)
            kinds = [type(entry) for each in records for entry in decode_batch(0, each).entries]
            moving = [kind for kind in kinds if kind in (Yield, Relieve, Release)]
            assert moving[-3:] == [Yield, Relieve, Release]
            await site.operator.uncordon(worker="w1")
            await site.operator.cordon(worker="w2")
            await site.owners("w1")
            await site.operator.uncordon(worker="w2")
