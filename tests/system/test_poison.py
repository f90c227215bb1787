"""A turn that blocks a real worker."""

from drainline.protocol.entries import Start
from drainline.worker.watchdog import BLOCKED
from tests.system.deployment import eventually


async def test_a_turn_that_blocks_its_worker_is_named_and_then_aborted(deploy):
    pool = await deploy(partitions=1)
    pool.env["TEST_MAX_ATTEMPTS"] = "2"
    neighbour = await pool.client.submit("neighbour", {"gate": "go"})
    poison = await pool.client.submit("s", {"gate": "block", "block": 600}, turn_id="poison")

    async def both_started():
        return sum(isinstance(entry, Start) for _, _, entry in await pool.journal()) >= 2

    for _ in range(2):
        worker = await pool.worker("w", "--lease", "1s")
        await eventually(both_started, "the starts to commit, so that every crash counts")
        pool.open_gate("block")
        assert await worker.exit_code() == BLOCKED
        assert "Turn 'poison' of session 's' has blocked the event loop for 1s" in worker.output
        pool.open_gate("go")
    await pool.worker("w")
    outcomes = [(await turn.result("90s")).outcome for turn in (poison, neighbour)]
    assert outcomes == ["aborted", "completed"]
    await pool.command("verify")
