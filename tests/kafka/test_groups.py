"""Questions about a group whose coordinator is late, which can make librdkafka abort."""

import asyncio
import subprocess
import sys
import threading
import time

import pytest

from drainline.errors import ClusterError
from drainline.ports import Unavailable
from tests.kafka.common import until
from tests.support.proxy import FIND_COORDINATOR

ASKER = """
import asyncio, sys
from drainline.kafka import Connection, KafkaLog, admin
from drainline.wire.names import Names

async def main(address, pool, question):
    async with KafkaLog(Connection.resolve(address), Names(pool)) as log:
        await log.admin().require_contact()
        admin._ATTEMPT = 0.5
        print(await getattr(log.admin(), question)(pool))

asyncio.run(main(*sys.argv[1:]))
"""


@pytest.mark.parametrize(("question", "answer"), [("members", "[]"), ("may_join", "True")])
async def test_a_coordinator_that_is_found_after_an_attempt_has_ended_answers(
    log, proxy, names, question, answer
):
    await log.require_groups()
    asked = []

    def late(frame):
        asked.append(time.monotonic())
        time.sleep(max(0, asked[0] + 2 - time.monotonic()))
        return frame

    proxy.edit_replies(FIND_COORDINATOR, late)
    command = [sys.executable, "-c", ASKER, proxy.address, names.pool, question]
    done = await asyncio.to_thread(
        subprocess.run, command, capture_output=True, text=True, timeout=60
    )
    assert (done.returncode, done.stderr, done.stdout.strip()) == (0, "", answer)
    assert len(asked) > 1


async def test_a_question_that_is_given_up_leaves_no_client_behind(
    short_patience, proxy, proxied, names
):
    """Its request would time out in the end, and the coordinator could then still be found."""
    await proxied.admin().require_contact()
    before = set(threading.enumerate())
    proxy.cut()
    with pytest.raises(Unavailable):
        await proxied.admin().members(names.pool)
    async with asyncio.timeout(30):
        await until(
            lambda: all(t in before for t in threading.enumerate() if "drainline" in t.name)
        )


async def test_closing_the_log_ends_a_question_in_flight(proxy, proxied, names):
    await proxied.admin().require_contact()
    proxy.cut()
    question = asyncio.create_task(proxied.admin().members(names.pool))
    await asyncio.sleep(0.2)
    await proxied.close()
    with pytest.raises(ClusterError, match="was closed"):
        await question
