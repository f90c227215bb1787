"""A pool's life that puts every kind of entry and outcome in the log."""

import asyncio
from functools import partial
from unittest.mock import patch

from drainline.ports import Outgoing
from drainline.protocol.decide import moves
from drainline.protocol.entries import Image, SeenId
from drainline.protocol.events import Schedule, Submission
from tests.verify.rig import NAMES, PARTITIONS, UnevenWriter, session_on


async def eventful_life(rig):
    """Ends with no worker and no restriction."""
    # Input that is deleted unread, and records that are no turns.
    await rig.send(session_on(0))
    rig.cluster.delete_records(NAMES.turns, 0, 1)
    for key, value in [(None, b"{}"), (b"\xff", b"{}"), (session_on(1).encode(), b"junk")]:
        await rig.log.append(Outgoing(NAMES.turns, 1, key, value))
    await rig.log.append(Outgoing(NAMES.control, 0, None, b"junk"))
    await rig.start("w1")
    for _ in range(2):
        await rig.send(session_on(0), "fail", turn_id="twice")
    await rig.load(20)
    await rig.idle()
    await rig.command("accept-loss", partition=0, through=1)
    await moves_and_checkpoints(rig)
    await waits_and_cancels(rig)
    await verdicts_and_retries(rig)
    await timers(rig)
    await children(rig)

    # A second worker joins, and the first keeps what it is running. Then it is drained.
    kept = [session_on(p, "kept") for p in range(PARTITIONS)]
    for session in kept:
        await rig.block(session)
        await rig.send(session)
    await rig.start("w2")
    await rig.until(lambda: any(state.keepers for state in rig.states))
    rig.cluster.fence(rig.workers["w1"][0].writers[-1])
    drain = await rig.command("drain", worker="w1", deadline="300ms")
    await rig.load(20)
    rig.gates[kept[0]].set()
    await rig.drained(drain)
    rig.gates[kept[1]].set()
    await rig.stop("w1")

    # The owner dies in a transaction, in a turn and in effects, which its successor adopts.
    hung = [await rig.hang(how) for how in ("hang", "hang_reconciled", "hang_idempotent")]
    await rig.block(adopted := session_on(0, "adopted"))
    await rig.crash("w2")
    await rig.start("w3")
    for session in (adopted, *hung):
        rig.gates[session].set()
    await rig.resolve(hung[0], "pay#1", happened=False)
    await rig.idle()

    # A keeper dies, and the owner fences it once its lease has run out.
    for session in (orphans := [session_on(p, "orphan") for p in range(PARTITIONS)]):
        await rig.block(session)
    await rig.start("w4")
    await rig.until(lambda: any(state.keepers and state.owner for state in rig.states))
    await rig.crash("w3")
    for session in orphans:
        rig.gates[session].set()
    await rig.idle()

    # Cordons hold and reject, and a held turn expires.
    await rig.command("cordon", partition=0, stage="traffic:batch")
    await rig.command("cordon", session=session_on(1, "shut"), reject=True)
    await rig.acknowledged()
    await rig.send(session_on(0, "batch"), traffic="batch")
    await rig.send(session_on(0, "batch"), ttl_ms=0)
    await rig.send(session_on(1, "shut"))
    await rig.idle()
    await rig.command("uncordon", partition=0)
    await rig.command("uncordon", session=session_on(1, "shut"))

    # The pool is drained in stages, and the deadline aborts a turn, ends a parked one, and cuts an
    # effect short, which holds the drain until it is resolved.
    await rig.block(session_on(1, "aborted"))
    await rig.send(parked := session_on(1, "parked"), "ask")
    await rig.reaches(parked, "waiting")
    await rig.send(cut := await rig.hang("hang", "cut"))
    drain = await rig.command("drain", all=True, deadline="300ms")
    await rig.load(10)
    await rig.resolve(cut, "pay#1", happened=True)
    await rig.drained(drain)
    await rig.load(10)
    await rig.command("uncordon", drain=drain)
    await rig.acknowledged()
    await rig.idle()
    await rollout(rig)
    await backlog_and_a_warm_move(rig)


async def waits_and_cancels(rig):
    # A wait is answered by name, by its id, and by a signal that came early.
    offset = await rig.send(asker := session_on(0, "asker"), "ask", turn_id="ask")
    await rig.reaches(asker, "waiting")
    signal = {"name": "ok/#%", "value": '{"by":"é"}'}
    for _ in range(2):
        await rig.request(
            asker, "signal", "ask", wait_id=f"review/ok%2F%23%25#1@{offset}", **signal
        )
    await rig.request(asker, "signal", "ask", name="unheard")
    await rig.request(asker, "signal", "ask", partition=1, **signal)
    await rig.request(asker, "signal", "ask", **signal)
    await rig.idle()

    # A parked turn is cancelled, retried, and interrupted with the turn behind it.
    await rig.send(asker, "ask", turn_id="again")
    await rig.reaches(asker, "waiting")
    await rig.request(asker, "cancel", "again")
    await rig.idle()
    await rig.request(asker, "retry", "again")
    await rig.reaches(asker, "waiting")
    await rig.send(asker)
    await rig.send(asker, if_busy="reject")
    await rig.send(asker, "nap", if_busy="interrupt")
    await rig.send("delegate", "delegate")
    await rig.idle()

    # Requests that change nothing.
    for kind in ("cancel", "retry"):
        await rig.request(asker, kind, "ask")
        await rig.request(asker, kind, "unknown")
    await rig.log.append(Outgoing(NAMES.turns, 0, asker.encode(), b'{"kind": " Signal"}'))


async def verdicts_and_retries(rig):
    # A turn that was sent without an id fails, and so does its first retry.
    offset = await rig.send(flaky := session_on(1, "flaky"), "flaky")
    for _ in range(2):
        await rig.idle()
        await rig.request(flaky, "retry", f"@1:{offset}")
    await rig.send(flaky, turn_id=f"@1:{offset}")
    await rig.send(flaky, "reconcile")
    await rig.idle()

    # Two effects are unknown at once. One verdict aborts the turn, and the retry does the rest.
    await rig.send(loser := session_on(0, "loser"), "lose", turn_id="lose")
    await rig.resolve(loser, "a/mail#1", happened=True, result='{"id": 1.0}', by="operator-1")
    await rig.resolve(loser, "b/mail#1", happened=False, then="abort")
    await rig.idle()
    await rig.request(loser, "retry", "lose")
    await rig.idle()


async def timers(rig):
    # One delayed turn is repeated and runs, and another is cancelled. A schedule runs once.
    session, state = session_on(0, "timed"), rig.states[0]
    for turn_id, delay_ms in (("soon", 300), ("soon", None), ("never", 3_600_000)):
        await rig.send(session, turn_id=turn_id, delay_ms=delay_ms)
    await rig.request(session, "cancel", "never")
    await rig.schedule(session, Schedule("often", Submission('"x"'), "* * * * * *", "UTC"))
    await asyncio.sleep(1.1)
    await rig.schedule(session, Schedule("often"))
    await rig.idle()
    await rig.until(lambda: not state.timers)


async def children(rig):
    # One child fails, so that the other is cancelled. A client asks for one that nobody calls.
    await rig.send(session_on(0, "parent"), "call")
    await rig.request(session_on(0, "parent"), "call", "nobody")
    await rig.idle()


async def moves_and_checkpoints(rig):
    # A session arrives with one id in its window and one past it, and is deleted again.
    session, now = session_on(0, "moved"), rig.clock.now()
    seen = [SeenId("kept", -1, now, now + 3_600_000, -1), SeenId("old", -1, 0, 1, -1)]
    image = Image(session, now, keys=["k"], values={"k": b"1"}, seen=seen)
    # The checkpoint looks for old ids on the disk, which has the import by the second answer.
    for order in (*2 * [("import", session, image)], ("checkpoint",), ("delete", session)):
        await rig.until(partial(_served, rig.states[0], await rig.order(0, *order)))
    for turn_id in ("kept", "old"):
        await rig.send(session, turn_id=turn_id)
    await rig.idle()


def _served(state, offset):
    return state.next_order > offset


async def rollout(rig):
    # A canary borrows, takes over a parked turn and pins sessions, and is rolled back and drained.
    await rig.send(moved := session_on(0, "replayed"), "ask", turn_id="moved")
    await rig.reaches(moved, "waiting")
    await rig.start("canary", "v2", _hook, pin="session", replays="*")
    await rig.until(lambda: len({state.owner for state in rig.states} - {None}) == PARTITIONS)
    await rig.command("ramp", version="v2", percent=100)
    await rig.acknowledged()
    await rig.request(moved, "cancel", "moved")
    for partition in range(PARTITIONS):
        await rig.send(session_on(partition, "pinned"))
    await rig.idle()
    await rig.until(lambda: all(state.owner for state in rig.states))
    [lender] = (state for state in rig.states if "canary" not in state.owner)
    # A borrower that is replacing its writer can miss the recall, and the order is then refused.
    while (lent := session_on(lender.partition, "pinned")) in lender.keepers:
        offset = await rig.order(lender.partition, "delete", lent)
        await rig.until(partial(_served, lender, offset))
    await rig.command("rollback")
    drain = await rig.command("drain", version="v2", deadline=0, on_deadline="abort")
    await rig.drained(drain)
    await rig.stop("canary")
    await rig.command("uncordon", drain=drain)
    await rig.acknowledged()


async def backlog_and_a_warm_move(rig):
    # A writer that ends in the middle of a move makes it a cold one, so none does.
    with patch.object(moves, "QUICK_TO_LOAD", 0), patch.object(UnevenWriter, "ends", 0):
        await rig.send(session_on(0))
        await rig.idle()  # By now the last writer that ended has been replaced.
        await rig.start("w5", concurrency=1)
        await rig.stop("w4")
    # Of the turns that have no slot, one is cancelled, one expires and one runs.
    await rig.block(busy := session_on(0, "busy"))
    for turn_id, ttl_ms in (("cancelled", None), ("expired", 50), ("runs", None)):
        await rig.send(session_on(0, "behind"), turn_id=turn_id, ttl_ms=ttl_ms)
    await rig.until(lambda: len(rig.states[0].backlog) >= 2)
    await rig.request(session_on(0, "behind"), "cancel", "cancelled")
    await rig.until(lambda: len(rig.states[0].backlog) == 1)
    rig.gates[busy].set()
    await rig.idle()
    await rig.stop("w5")


async def _hook(session):
    yield
