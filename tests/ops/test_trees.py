"""What an operator sees of parents and children, and drains across them."""

import asyncio
import io
import shlex

import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from drainline import InvalidInput, Pool
from drainline.cli.progress import print_report
from drainline.ops import holdups, replaying, trees
from drainline.ops.operator import desk_of
from drainline.ops.timeline import Timeline
from drainline.verify import verify
from tests.ops.watched import Watched
from tests.support.memory_site import eventually


class Trees:
    """A turn acts out its input. `calls` has pairs of a session and the child's input."""

    def __init__(self, site):
        self.site, self.operator, self.client, self.down = site, site.operator, site.client, True
        site.pool = Pool("p")
        site.pool.handler(self._handle)

    async def send(self, session, turn_id="root", **script):
        return await self.client.submit(session, script, turn_id=turn_id)

    async def until(self, session, *statuses):
        """Its open turns, once they have these statuses."""

        async def found():
            rows = await self.client.turns(session=session, open=True)
            return tuple(row.status for row in rows) == statuses and rows

        return await eventually(found)

    async def why(self, session):
        return " ".join((await self.operator.why(session)).sentences)

    async def story(self, session):
        timeline = await Timeline(desk_of(self.operator), session).catch_up()
        return [moment.summary for moment in timeline.moments]

    async def cancel_as_told(self, text):
        command = next(part for part in text.split("`") if part.startswith("drainline cancel"))
        await self.client.turn(*shlex.split(command)[3:]).cancel()

    async def _pay(self, effect):
        raise OSError("connection reset")

    async def _handle(self, turn):
        script = turn.input
        if "gate" in script:
            await self.site.gates[script["gate"]].wait()
        await asyncio.gather(*(turn.call("ask", *each) for each in script.get("calls", ())))
        if script.get("pays"):
            await turn.effect("pay", self._pay)
        if script.get("waits"):
            await turn.wait_for("go")
        if script.get("fails") and self.down:
            raise ValueError("no luck")


@pytest.fixture
async def family(site):
    family = Trees(site)
    site.ledger()
    await site.start("w1", "w2")
    await site.owners("w1", "w2")
    yield family
    assert (await verify(site.log, "p")).violations == []


def calls(*pairs):
    return {"calls": list(pairs)}


async def test_why_leads_down_to_the_child_that_needs_a_person_and_back_up(family):
    await family.send("top", **calls(("busy", {"gate": "g"}), ("mid", calls(("low", {"pays": 1})))))
    [low] = await family.until("low", "needs_reconciliation")
    [mid] = await family.until("mid", "waiting")
    await family.until("busy", "running")
    found = await family.operator.why("top")
    assert [call.child_session for call in found.calls] == ["busy", "mid"]
    assert [call.child_turn_id for call in found.path] == [mid.turn_id, low.turn_id]
    text = " ".join(found.sentences)
    assert "It has 2 open children." in text
    assert f"In session 'low': Turn {low.turn_id!r} needs reconciliation" in text
    assert f"`drainline resolve p low {low.turn_id} --effect 'pay#1'" in text
    assert (await family.operator.why("low")).callers == found.path[1:]
    assert "in session 'mid' waits for it. Its tree begins in session 'top'." in await family.why(
        "low"
    )

    await family.operator.resolve("low", low.turn_id, happened=True)
    await eventually(lambda: family.client.turns(session="mid", outcome="completed"))
    assert f"It was a child of turn {mid.turn_id!r} in session 'mid'." in await family.why("low")

    async def only_the_running_child_is_left():
        return "It has 1 open child. " in (text := await family.why("top")) and text

    assert "is running on w" in await eventually(only_the_running_child_is_left)


async def test_why_follows_a_queue_into_another_tree(family):
    await family.send("shared", "other", **calls(("asks", {"waits": 1})))
    await family.until("asks", "waiting")
    await family.send("top", **calls(("shared", {})))
    await family.until("shared", "waiting", "queued")
    text = await family.why("top")
    assert "of session 'shared', which is behind turn 'other'." in text
    assert "It waits for the signal 'go'" in text and "`drainline signal p asks " in text


async def test_why_reads_a_few_of_many_children_and_finds_the_one_in_doubt(family, monkeypatch):
    await family.send("top", **calls(*[(None, {"waits": 1})] * 150, ("last", {"pays": 1})))

    async def all_are_listed():
        status = await family.operator.status()
        return status.unresolved and sum(each.open for each in status.partitions) == 152

    await eventually(all_are_listed)
    owners, asked = desk_of(family.operator).owners, []
    ask = owners.ask
    monkeypatch.setattr(owners, "ask", lambda query: asked.append(query) or ask(query))
    found = await family.operator.why("top")
    assert (found.path[-1].child_session, len(found.calls)) == ("last", 100)
    assert len(asked) == 1 + trees.WIDTH


async def test_a_child_whose_partition_has_no_owner_is_explained_and_not_exported(site):
    family = Trees(site)
    site.ledger()
    await site.start("w1")
    await family.send("top", gate="g", **calls(("kid", {})))
    await family.until("top", "running")
    # A worker that is cordoned gives up its partitions, and keeps the turn that is running.
    await family.operator.cordon(worker="w1", ignore_budget=True)

    async def unowned():
        return all(site.fold(partition).owner is None for partition in range(2))

    await eventually(unowned)
    site.gates["g"].set()
    await family.until("top", "waiting")
    for session in ("top", "kid"):
        text = await family.why(session)
        assert "is called, and not admitted yet. Partition" in text and "has no owner" in text
    with pytest.raises(InvalidInput, match="a turn has called a child there"):
        await family.operator.export_sessions(io.BytesIO(), ["kid"])


async def test_why_leads_to_a_child_whose_version_has_no_worker(family, site):
    [new] = await site.start("w3", version="v2")
    await family.send("top", gate="g", **calls(("kid", {})))
    await family.until("top", "running")
    await family.operator.promote("v2")
    await site.acknowledged()
    await new.stop()
    site.gates["g"].set()
    await family.until("kid", "queued")
    assert "Its turns go to version v2. That version has no worker" in await family.why("top")


async def test_an_ending_parent_is_listed_explained_and_not_replayed(family, site):
    sent = await family.send("top", **calls(("kid", {"pays": 1})))
    [kid] = await family.until("kid", "needs_reconciliation")
    await family.until("top", "waiting")
    replayed = [each async for each in replaying.replay(site.log, site.pool)]
    assert {(each.session, each.error) for each in replayed} == {("top", None), ("kid", None)}
    await sent.cancel()
    await family.until("top", "ending")
    [row] = await eventually(lambda: family.operator.turns(outcome="ending"))
    assert (row.turn_id, row.children) == ("root", 1)
    text = await family.why("top")
    assert text.startswith("Turn 'root' ends as cancelled once its children have ended")
    assert "`drainline resolve p kid " in text
    assert [each.session async for each in replaying.replay(site.log, site.pool)] == ["kid"]

    await family.operator.resolve("kid", kid.turn_id, happened=False)
    assert (await sent.result()).outcome == "cancelled"
    story = await family.story("top")
    assert f"Call ask#1 began turn {kid.turn_id} in session kid" in story
    assert story[-4:] == [
        "Ends as cancelled once its children have ended",
        "The child of call ask#1 ended as cancelled",
        "Call ask#1 failed",
        "Ended as cancelled",
    ]
    story = await family.story("kid")
    assert f"Turn {kid.turn_id} is called, as a child of turn 'root' in session 'top'" in story
    assert f"The parent of turn {kid.turn_id} cancels it" in story


async def test_a_refused_child_is_in_its_timeline_and_among_the_rejected(family, site):
    await (await family.send("kid")).result()
    await family.operator.cordon(session="kid", reject=True)
    await site.acknowledged()
    assert (await (await family.send("top", **calls(("kid", {})))).result()).outcome == "failed"
    assert (await family.story("kid"))[-1] == "A call was refused"
    assert [row.kind for row in await family.operator.turns(outcome="rejected")] == ["call"]


async def test_a_bulk_retry_leaves_children_to_their_parent(family):
    await (await family.send("top", **calls(("kid", {"fails": 1})))).result()
    assert "To run it again, retry that one." in await family.why("kid")
    family.down = False
    reruns = await family.operator.retry(outcome="failed", since="1h")
    assert {(r.session, r.result) for r in reruns} == {("kid", "skipped"), ("top", "admitted")}
    await eventually(lambda: family.client.turns(session="top", outcome="completed"))
    rows = await family.client.turns(session="kid")
    assert [row.status for row in rows] == ["failed", "completed"]
    assert rows[1].parent == {"session": "top", "turn_id": "root"}


async def test_a_cycle_is_found_and_its_remedy_ends_it(family, site):
    control, sent = desk_of(family.operator).control, []
    for session, other in ("ab", "ba"):
        sent.append(
            await family.send(session, gate="g", **calls((other + "-mid", calls((other, {})))))
        )
        await family.until(session, "running")
    assert await holdups.find_cycles(control) == []
    site.gates["g"].set()
    [cycle] = await eventually(lambda: holdups.find_cycles(control))
    assert all(f" calls {session!r}" in cycle for session in ("a", "a-mid", "b", "b-mid"))
    assert "Turns wait for each other's sessions" in await family.why("a")
    await family.cancel_as_told(cycle)
    assert sorted([(await each.result()).outcome for each in sent]) == ["completed", "failed"]


async def test_a_pools_drain_passes_children_holds_strangers_and_waits_for_the_tree(family, site):
    sent = await family.send("top", gate="g", **calls((None, calls(("low", {"gate": "low"})))))
    await family.until("top", "running")
    drain = Watched(site, all=True)
    await drain.blocked_by("open")
    await family.send("stranger", "late")
    site.gates["g"].set()
    await family.until("low", "running")
    report = await drain.shows(lambda r: r.held == 1 and sum(p.open for p in r.partitions) == 3)
    assert report.holdups == []
    assert "but not the children of turns in its scope" in await family.why("low")
    site.gates["low"].set()
    assert ((await drain.task).exit_code, (await sent.result()).outcome) == (0, "completed")
    assert [row.turn_id for row in await family.client.turns(open=True)] == ["late"]


async def test_a_drain_names_the_held_turn_that_a_child_is_queued_behind(family, site, capsys):
    sent = await family.send("top", gate="g", **calls(("mid", calls(("shared", {})))))
    await family.until("top", "running")
    drain = Watched(site, all=True)
    await drain.blocked_by("open")
    await family.send("shared", "clients")
    await family.until("shared", "held")
    site.gates["g"].set()
    [holdup] = (await drain.shows(lambda report: report.holdups)).holdups
    assert (holdup.session, holdup.turn_id, holdup.status) == ("shared", "clients", "held")
    assert "a child that is queued behind turn 'clients'" in holdup.detail
    assert "In session 'shared': Turn 'clients' and 1 more are held" in await family.why("top")
    print_report(await family.operator.drain(all=True, wait_timeout=0), "p")
    assert "is held by this drain. To go on, cancel it" in capsys.readouterr().out
    await family.cancel_as_told(holdup.detail)
    assert ((await drain.task).exit_code, (await sent.result()).outcome) == (0, "completed")


async def test_a_partitions_drain_names_the_other_cordon_that_holds_a_child(family, site):
    top, near, far = site.session_on(0), site.session_on(0, "near"), site.session_on(1)
    sent = await family.send(top, gate="g", **calls((near, {}), (far, {})))
    await family.until(top, "running")
    await family.operator.cordon(partitions=[1])
    [cordon] = (await family.operator.status()).cordons
    await site.acknowledged()
    drain = Watched(site, partitions=[0])
    await drain.blocked_by("open")
    site.gates["g"].set()
    [holdup] = (await drain.shows(lambda report: report.holdups)).holdups
    lift = f"`drainline uncordon p --drain {cordon.id}`"
    assert holdup.session == far and lift in holdup.detail
    await eventually(lambda: family.client.turns(session=near, outcome="completed"))
    assert lift in await family.why(top)
    await family.operator.uncordon(drain=cordon.id)
    assert ((await drain.task).exit_code, (await sent.result()).outcome) == (0, "completed")


@pytest.mark.parametrize("scope", [{"session": "top"}, {"all": True}])
async def test_a_drain_stops_for_a_descendant_that_needs_reconciliation(family, site, scope):
    await family.send("top", **calls(("mid", calls(("low", {"pays": 1}))), ("busy", {"gate": "g"})))
    [low] = await family.until("low", "needs_reconciliation")
    drain = Watched(site, **scope)
    await drain.shows(lambda report: report.unresolved and report.holdups)
    site.gates["g"].set()
    report = await drain.task
    [turn] = report.unresolved
    assert (report.exit_code, turn.turn_id) == (4, low.turn_id)
    assert turn.commands[0].startswith(f"drainline resolve p low {low.turn_id} ")
    await family.operator.resolve("low", low.turn_id, happened=True)
    assert (await family.operator.drain(**scope)).exit_code == 0
    assert await family.client.turns(open=True) == []


@pytest.mark.parametrize("scope", [{"session": "top"}, {"all": True}])
async def test_a_deadline_that_aborts_goes_down_the_tree(family, scope):
    sent = await family.send("top", **calls(("mid", calls(("low", {"waits": 1})))))
    await family.until("low", "waiting")
    report = await family.operator.drain(**scope, deadline="50ms")
    assert (report.exit_code, (await sent.result()).outcome) == (3, "aborted")
    for session in ("mid", "low"):
        [row] = await family.client.turns(session=session)
        assert row.status in ("cancelled", "aborted")


async def test_a_childs_spans_are_under_its_parents_call(family, monkeypatch):
    provider, exporter = TracerProvider(shutdown_on_exit=False), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # The public setter works once in a process, and cannot be undone.
    monkeypatch.setattr(trace, "_TRACER_PROVIDER", provider)
    await (await family.send("top", **calls(("mid", calls(("low", {})))))).result()
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    [span] = [s for s in spans.values() if s.name == "turn p" and "low" in s.attributes.values()]
    names = [span.name]
    while span.parent:
        names.insert(0, (span := spans[span.parent.span_id]).name)
    assert names == ["submit p", "admit p", "turn p", "call ask", "turn p", "call ask", "turn p"]
    assert len({span.context.trace_id for span in spans.values()}) == 1
