"""Cordons, settings, `why` and `audit`, with the real runtime on the in-memory cluster."""

import asyncio

import pytest

from drainline import DrainlineError, InvalidInput, Operator, StaleControlVersion, UnknownPool
from drainline.ports import Outgoing
from drainline.protocol.entries import Batch, Beat, Claim, Inherit, Release
from drainline.protocol.policy import Policy
from drainline.wire.journal import encode_batch


async def told(site, session):
    found = await site.operator.why(session)
    return found.state, " ".join(found.sentences)


async def test_an_operator_must_be_open_and_its_pool_must_exist(site):
    with pytest.raises(DrainlineError, match=r"async with Operator\('p'\)"):
        await Operator.on_log(site.log, "p").status()
    with pytest.raises(UnknownPool):
        await Operator.on_log(site.log, "other").__aenter__()
    with pytest.raises(TypeError, match="'partition'"):
        await site.operator.cordon(partition=0)


async def test_of_two_commands_with_one_version_one_applies_and_both_are_on_record(site):
    version = (await site.operator.status()).control_version
    racing = (site.operator.config(min_workers=n, if_control_version=version) for n in (2, 3))
    won, lost = await asyncio.gather(*racing, return_exceptions=True)
    assert (won.min_workers, type(lost), lost.exit_code) == (2, StaleControlVersion, 6)
    assert (await site.operator.config()).min_workers == 2
    assert [each.command.min_workers for each in (await site.operator.status()).refused] == [3]


async def test_a_cordon_holds_or_rejects_until_it_is_lifted(running):
    operator, client = running.operator, running.client
    await client.ask("s", "hi")
    receipt = await operator.cordon(session="s", by="ops", reason="runaway loop")
    assert [(each.id, each.stage) for each in receipt.in_force] == [(receipt.id, "new-turns")]
    assert not (await operator.cordon(session="s")).changed
    await running.acknowledged()
    held = [await client.submit("s", "hi", turn_id=name) for name in "ab"]
    await running.until_turn("b", "held")
    state, story = await told(running, "s")
    assert state == "held"
    assert "Turn 'a' and 1 more are held" in story
    assert f"Cordon {receipt.id} on session 's', set by ops (runaway loop) holds" in story
    assert f"`drainline uncordon p --drain {receipt.id}`" in story

    await operator.cordon(session="s", reject=True)
    await running.acknowledged()
    assert (await client.ask("s", "hi")).outcome == "rejected"
    assert (await operator.uncordon(session="s")).in_force == []
    assert [(await turn.result()).output for turn in held] == [2, 3]


async def test_a_session_is_known_by_unread_input_and_any_cordon_can_be_lifted(site):
    with pytest.raises(InvalidInput, match="None is on record"):
        await site.operator.uncordon(session="s")
    await site.client.submit("s", "hi")
    assert (await site.operator.cordon(session="s")).changed
    plain = b'{"action": "cordon", "session": "ghost"}'
    await site.log.append(Outgoing(site.names.control, 0, None, plain))
    assert (await site.operator.uncordon(session="ghost")).changed


async def test_why_follows_a_session_from_unknown_to_idle_without_a_ledger(site):
    assert (await told(site, "s"))[0] == "unknown"
    await site.client.submit("s", {"gate": "slow"}, turn_id="slow")
    state, story = await told(site, "s")
    assert (state, "no worker is serving" in story) == ("unread", True)

    await site.start("w1")
    last = await site.client.submit("s", "fail", turn_id="last")
    await site.until_turn("slow", "running")
    await site.until_turn("last", "queued")
    state, story = await told(site, "s")
    assert state == "running"
    assert story.startswith("Turn 'slow' is running on w1, since ")
    assert story.endswith("Turn 'last' is queued behind it: a session runs one turn at a time.")

    site.gates["slow"].set()
    await last.result()
    state, story = await told(site, "s")
    assert (state, "'last', ended as failed" in story) == ("idle", True)
    assert story.endswith(
        "no luck Within the dedup window, `drainline retry p s last` runs it again."
    )
    for topic in site.cluster.topics[site.names.completions]:
        topic.start = len(topic.slots)
    assert await told(site, "s") == (
        "idle",
        "The session is idle. Retention has deleted its outcomes.",
    )


async def test_why_names_a_departing_keeper_and_then_the_missing_owner(running):
    await running.block("s")
    await running.operator.cordon(worker="w1", ignore_budget=True)
    await running.owners(None)
    assert "w1 has given up partition" in (await told(running, "s"))[1]
    await running.workers[0].stop()
    story = (await told(running, "s"))[1]
    assert "was interrupted, and waits for a worker" in story
    assert "has no owner, and no worker is serving" in story


async def test_audit_marks_void_claims_and_keeps_each_logs_order_whatever_the_clocks(site):
    now = site.clock.now()

    def claim(epoch, worker, fenced=None):
        return Claim(epoch, worker, worker, "v", fenced, Policy())

    for writer, at, entry in [
        ("a", now - 9_000_000, claim(1, "a")),
        ("b", now + 9000, claim(1, "b")),
        ("b", now + 8000, Beat()),
        ("b", now + 7000, claim(2, "b", fenced="a")),
        ("c", now + 6000, Inherit(["b"], [])),
    ]:
        value = encode_batch(Batch(writer, 0, at, [entry]))
        await site.log.append(Outgoing(site.names.journal, 0, None, value))
    value = encode_batch(Batch("d", 0, now + 5000, [claim(1, "d"), Release([])]))
    await site.log.append(Outgoing(site.names.journal, 1, None, value))
    await site.log.append(Outgoing(site.names.control, 0, None, b"junk"))

    events = await site.operator.audit()
    assert [(event.kind, event.by, event.result) for event in events] == [
        ("claim", "a", "applied"),
        ("command", None, "applied"),
        ("command", None, "invalid"),
        ("claim", "d", "applied"),
        ("release", "d", "applied"),
        ("claim", "b", "void"),
        ("claim", "b", "applied"),
        ("inherit", "c", "applied"),
    ]
    assert events[-2].detail.endswith("having fenced a.")
    assert await site.operator.audit(since="1h") == events[1:]
