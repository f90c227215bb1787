"""The thread of a librdkafka client, without one."""

import asyncio

from drainline.kafka.threads import ClientThread


async def test_a_wait_for_jobs_ends_though_its_time_was_over_before_it_began():
    """A thread that the system put aside for longer than its tick must go back to polling."""

    async def ends():
        def body():
            for _ in range(20_000):
                thread.wake()
                thread.serve(0)
                thread.serve(1e-9)

        thread = ClientThread("test", body)
        thread.start()
        await asyncio.wait([thread.ended], timeout=60)
        try:
            return thread.ended.done()
        finally:
            await thread.close()

    assert all(await asyncio.gather(*(ends() for _ in range(8))))
