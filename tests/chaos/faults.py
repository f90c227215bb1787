"""The faults. Each heals what it broke before it returns, and returns False if it found no mark."""

import asyncio
import signal
from contextlib import suppress
from functools import partial

from tests.support.proxy import ADD_PARTITIONS_TO_TXN, END_TXN, FETCH, PRODUCE

_LONGEST = 12
"""Seconds. Longer than a lease and than a broker's session, so that both can run out."""


async def restart(post, random, *, how=signal.SIGKILL, wipe=False):
    await post.end(how, wipe=wipe)
    await asyncio.sleep(random.uniform(0, 4))
    await post.start()


async def freeze(post, random):
    await _freeze(post.service.process, random)


async def cut(post, random):
    await _block(post, random, "cut")


async def stall(post, random):
    await _block(post, random, "freeze")


async def delay_request(post, random):
    api, seconds = random.choice([PRODUCE, FETCH, ADD_PARTITIONS_TO_TXN]), random.uniform(0.5, 6)
    struck = await _strike(post, lambda proxy: proxy.delay(api, seconds), patience=seconds + 3)
    return struck is not None


async def lose_reply(post, random):
    api = random.choice([PRODUCE, END_TXN])
    return await _strike(post, lambda proxy: proxy.lose_reply(api)) is not None


async def delay_end_txn(post, random):
    """The client repeats its commit, and the first copy arrives during a later transaction."""
    seconds = random.uniform(0.2, 3)
    if (fault := await _strike(post, lambda proxy: proxy.hold(END_TXN))) is None:
        return False
    await asyncio.sleep(seconds)
    pipe, frame = fault.kept
    try:
        pipe.broker.sendall(frame)
    except OSError:  # That broker has been killed meanwhile.
        return False
    return True


async def restart_broker(cluster, random, *, how=signal.SIGKILL):
    node = random.choice(list(cluster.nodes.values()))
    await node.end(how)
    await asyncio.sleep(random.uniform(0, _LONGEST if how == signal.SIGKILL else 0))
    node.start()
    await cluster.whole()


async def freeze_broker(cluster, random):
    await _freeze(random.choice(list(cluster.nodes.values())).process, random)
    await cluster.whole()


async def _freeze(process, random):
    process.send_signal(signal.SIGSTOP)
    await asyncio.sleep(random.uniform(1, _LONGEST))
    process.send_signal(signal.SIGCONT)


async def _block(post, random, how):
    """Part a process from one broker, or from all."""
    proxies = random.sample(post.route, random.choice([1, len(post.route)]))
    for proxy in proxies:
        getattr(proxy, how)()
    await asyncio.sleep(random.uniform(0.2, _LONGEST))
    for proxy in proxies:
        proxy.heal()


async def _strike(post, arm, patience=3):
    """Lie in wait at every broker, and return the first fault that strikes."""
    faults = [arm(proxy) for proxy in post.route]
    with suppress(TimeoutError):
        async with asyncio.timeout(patience):
            while not any(fault.struck.is_set() for fault in faults):
                await asyncio.sleep(0.02)
    for proxy in post.route:
        proxy.disarm()
    return next((fault for fault in faults if fault.struck.is_set()), None)


PROCESS = {
    "kill": restart,
    "kill and wipe": partial(restart, wipe=True),
    "terminate": partial(restart, how=signal.SIGTERM),
    "freeze": freeze,
}
CONNECTION = {"cut off": cut, "stall": stall, "delay a request of": delay_request}
COMMIT = {"lose a reply to": lose_reply, "delay an EndTxn of": delay_end_txn}
BROKER = {
    "kill": restart_broker,
    "terminate": partial(restart_broker, how=signal.SIGTERM),
    "freeze": freeze_broker,
}
