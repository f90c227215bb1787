"""One writer after another."""

from tests.verify.repeatable import repeatable
from tests.verify.rig import running, session_on


@repeatable
async def test_a_run_of_failed_writers_never_costs_the_lease():
    async with running() as rig:
        await rig.start("w1")
        writers, pauses = rig.workers["w1"][0].writers, []
        for _ in range(10):
            await rig.send(session_on(0))
            await rig.idle()
            failed, began = writers[-1], rig.clock.now()
            rig.cluster.fence(failed)
            await rig.send(session_on(0))
            await rig.until(lambda failed=failed: writers[-1] != failed)
            pauses.append(rig.clock.now() - began)
    assert pauses[0] < 50 < max(pauses) < 200  # The rig's lease is 400 ms.
