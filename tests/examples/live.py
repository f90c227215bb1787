"""python -m tests.examples.live

Run the support agent against the real model that OPENAI_BASE_URL and MODEL name, and kill its
worker in the middle of a reply.
"""

import asyncio
import os
import sys
import tempfile
from contextlib import closing
from pathlib import Path

from drainline import Client, Transcript
from drainline.broker import LocalBroker
from drainline.kafka import Connection, KafkaLog
from drainline.ops.init import init_pool
from drainline.wire.names import Names
from tests.system.deployment import Deployment

AGENT = f"{Path(__file__).parents[2]}/examples/support.py:pool"
QUESTION = "Write three sentences that welcome a new customer to the shop."


async def converse(pool):
    pool.env |= {"POOL": pool.pool, "SHOP_DATABASE": str(pool.folder / "shop.db")}
    first = await pool.worker("w1", agent=AGENT)
    sent, transcript, withdrawn = (
        await pool.client.submit("s", {"text": QUESTION}),
        Transcript(),
        "",
    )
    async for chunk in sent.stream():
        withdrawn = transcript.text if chunk.reset else withdrawn
        transcript.add(chunk)
        if len(transcript.chunks) == 5 and first.process.poll() is None:
            first.kill()
            await pool.worker("w2", agent=AGENT)
    done = (await sent.result()).raise_for_outcome()
    print(f"Withdrawn: {withdrawn!r}\nAttempt {done.attempt} on {done.worker}: {done.output!r}")
    assert (done.worker, transcript.text) == ("w2", done.output) and withdrawn
    history = (await pool.client.session("s")).history
    assert [message["content"] for message in history] == [QUESTION, done.output]


async def main(bootstrap, folder):
    names, connection = Names("live"), Connection(bootstrap)
    await init_pool(connection, names.pool, partitions=1)
    async with KafkaLog(connection, names) as log, Client.on_log(log, names.pool) as client:
        with closing(Deployment(folder, bootstrap, names, log, client, 1)) as pool:
            await converse(pool)


if __name__ == "__main__":
    if not {"OPENAI_BASE_URL", "OPENAI_API_KEY", "MODEL"} <= os.environ.keys():
        sys.exit("Set OPENAI_BASE_URL, OPENAI_API_KEY and MODEL.")
    with LocalBroker() as broker, tempfile.TemporaryDirectory() as folder:
        asyncio.run(main(broker.bootstrap, Path(folder)))
