"""Reads by key. An owner's answer is the journal's, and costs nothing of other sessions'."""

import asyncio
import itertools

import pytest

from drainline import Client, InvalidInput, Pool, ResultTimeout, Transcript
from drainline.protocol.contents import Contents
from drainline.reading import owners
from tests.support.memory_site import Line, eventually, open_site


def chat(**options):
    pool = Pool("p", **options)

    @pool.handler
    async def handle(turn):
        if turn.input == "fail":
            raise ValueError
        if isinstance(turn.input, list):
            turn.history.extend(turn.input)
            del turn.history[: -turn.metadata.get("keep", 10**6)]
        else:
            turn.stream("one ")
            if turn.input == "ask":
                await turn.wait_for("go", request="may I")
            turn.stream("two")
        turn.state["last"] = turn.id
        return turn.id

    return pool


@pytest.fixture
async def site():
    """`site.reader` is a client whose reads are on record in `site.wire`."""
    async with open_site() as site:
        site.pool, site.wire = chat(), Line(site.cluster)
        await site.start("w1")
        async with Client.on_log(site.wire, "p") as site.reader:
            yield site


def followed(site, topic):
    return [offset for name, offset in site.wire.followed if name == topic]


async def strangers(site, count=30):
    """Turns with chunks on both partitions, and a pause so that their times differ from others'."""
    await asyncio.gather(*(site.client.ask(f"stranger{n}", "talk") for n in range(count)))
    await asyncio.sleep(0.005)


async def test_the_owner_and_the_journal_give_the_same_session_and_pages(site):
    await site.client.ask("s", list(range(3000)), metadata={"keep": 2990})
    waiting = await site.client.submit("s", "ask")
    await site.client.submit("s", {"next": 1})
    await waiting.waiting()
    await strangers(site)

    async def read():
        pages = [(None, None), (3, None), (3, 100), (5, 2), (0, None), (None, 2), (2, 10**6)]
        views = [await site.reader.session("s", last=n, before=i) for n, i in pages]
        for turn in (turn for view in views for turn in view.open_turns):
            turn.worker = turn.epoch = None
        return views, await site.reader.session("nobody")

    views, nobody = await read()
    assert followed(site, "journal") == []
    assert views[0].history == list(range(10, 3000))
    assert [(view.history_start, view.history) for view in views[1:]] == [
        *((2987, [2997, 2998, 2999]), (97, [107, 108, 109]), (0, [10, 11])),
        *((2990, []), (0, [10, 11]), (2988, [2998, 2999])),
    ]
    assert [turn.input for turn in views[1].open_turns] == ["ask", {"next": 1}]
    assert (views[1].history_length, views[1].waits[0].request) == (2990, "may I")
    await site.workers[0].stop()
    await site.operator.status()
    assert await read() == (views, nobody)
    assert followed(site, "journal")


async def test_sessions_come_in_pages_by_id_with_or_without_an_owner(site):
    ids = ["a", "a/1", "a/10", "a/2", "a/é", "ab", "b", "😀"]
    await asyncio.gather(*(site.client.ask(id, [1, 2]) for id in [*ids[:-1], "a/gone"]))
    await (await site.client.submit(ids[-1], "ask")).waiting()
    await site.operator.delete_sessions("a/gone")

    async def read():
        pages, after = [], None
        while page := await site.reader.sessions(after=after, limit=3):
            pages, after = [*pages, page], page[-1].id
        return pages, await site.reader.sessions(prefix="a/", after="a/1")

    pages, prefixed = await read()
    assert [[row.id for row in page] for page in pages] == [ids[:3], ids[3:6], ids[6:]]
    assert [(row.history_length, row.open_turns) for row in pages[2]] == [(2, 0), (0, 1)]
    assert [row.id for row in prefixed] == ids[2:5]
    assert followed(site, "journal") == []
    await site.workers[0].stop()
    await site.operator.status()
    assert await read() == (pages, prefixed)


@pytest.mark.parametrize(
    "options", [{"limit": 0}, {"limit": 1001}, {"prefix": 7}, {"after": "\ud800"}]
)
async def test_a_wrong_page_is_refused(site, options):
    with pytest.raises(InvalidInput):
        await site.reader.sessions(**options)


@pytest.mark.parametrize("input", ["talk", "fail", "ask"])
async def test_a_turn_is_found_by_id_without_reading_what_came_before(site, input):
    await strangers(site)
    sent = await site.client.submit("s", input, turn_id="t")
    first = await sent.waiting()
    await strangers(site)
    site.wire.followed.clear()
    found = site.reader.turn("s", "t")
    assert await found.waiting() == first
    await sent.signal("go", timeout=0)
    assert await found.result() == await sent.result()
    text = Transcript([chunk async for chunk in site.reader.turn("s", "t").stream()]).text
    assert text == ("" if input == "fail" else "one two")
    assert 0 not in [offset for name, offset in site.wire.followed if name != "replies"]
    assert followed(site, "turns") == []


async def test_an_id_that_nobody_sent_is_unknown_until_somebody_does(site):
    await strangers(site)
    handle = site.reader.turn("s", "t")
    assert await handle.known() is False
    with pytest.raises(ResultTimeout, match="is unknown: nobody has sent it") as raised:
        await handle.result(0.01)
    assert raised.value.known is False
    assert followed(site, "completions") == [0, 0]  # Only as the client opened.
    sent = await site.client.submit("s", "ask", turn_id="t")
    assert await handle.known() is True
    with pytest.raises(ResultTimeout, match="the turn goes on"):
        await handle.result(0.01)
    await sent.signal("go")
    assert (await handle.result()).outcome == "completed"


async def test_an_unread_turn_is_never_called_unknown(site):
    await site.client.ask("s", "talk")
    site.workers[0].line.lag[site.names.turns] = 1
    await site.client.submit("s", "talk")
    await site.client.submit("s", "talk", turn_id="t")
    assert await site.reader.turn("s", "t").known() is not False


async def test_a_sessions_turns_are_the_same_by_its_owner_as_by_a_scan(site):
    ask = site.client.ask
    await ask("s", "fail", turn_id="failed")
    await strangers(site)
    await ask("s", "talk", turn_id="twice")
    await ask("s", "talk", turn_id="twice")
    await site.operator.retry("s", "failed")
    await (await site.client.submit("s", "ask", turn_id="open")).waiting()
    await ask("s", "talk", turn_id="refused", if_busy="reject")
    await site.client.turn("s", "no-such").cancel(timeout=None)

    async def read():
        filters = {}, {"limit": 3}, {"outcome": "rejected"}, {"open": True}
        found = [await site.reader.turns(session="s", **each) for each in filters]
        return [
            sorted((row.offset, row.turn_id or "", row.status) for row in rows) for rows in found
        ]

    by_key = await read()
    assert [status for *_, status in by_key[0]] == [
        *("failed", "completed", "duplicate", "failed", "waiting", "rejected")
    ]
    assert [turn_id for _, turn_id, _ in by_key[2]] == ["refused", ""]
    assert (await site.reader.turn("s", "refused").result()).outcome == "rejected"
    assert await site.reader.turn("s", "refused").known() is True
    await site.workers[0].stop()
    await site.operator.status()
    assert await read() == by_key


async def test_a_turn_whose_id_is_forgotten_is_still_found():
    async with open_site(1) as site:
        site.pool = chat(dedup_window=0)
        await site.start("w1")
        done = await site.client.ask("s", "talk", turn_id="t")
        await site.operator.trim(checkpoint=True)
        assert site.fold(0).forgotten == done.finished_at
        assert await site.client.turn("s", "t").result() == done
        assert await site.client.turn("s", "t").known() is True
        assert Transcript([c async for c in site.client.turn("s", "t").stream()]).text == "one two"
        assert [row.turn_id for row in await site.client.turns(session="s")] == ["t"]


async def test_a_zombie_does_not_answer_with_what_it_had(site, monkeypatch):
    monkeypatch.setattr(owners, "PATIENCE", (0.05,))
    await site.client.ask("s", [1])
    zombie = site.workers[0]
    zombie.line.lag |= {site.names.journal: 3600, site.names.turns: 3600}
    [successor] = await site.start("w2")
    group = site.cluster.groups[site.names.worker_group]
    await eventually(lambda: asyncio.sleep(0, len(group.members) == 2))
    group.members[0]._task.cancel()
    group.drop(group.members[0])
    await site.client.ask("s", [2])
    successor.line.up.clear()
    assert (await site.reader.session("s")).history == [1, 2]
    assert followed(site, "journal")
    zombie.task.cancel()
    await asyncio.gather(zombie.task, return_exceptions=True)


async def test_a_rejected_turn_is_not_called_never_sent_by_an_older_handle(site):
    await (await site.client.submit("s", "ask")).waiting()
    handle = site.reader.turn("s", "t")
    assert await handle.known() is False
    site.wire.lag[site.names.completions] = 0.5
    assert (await site.client.ask("s", "talk", turn_id="t", if_busy="reject")).outcome == "rejected"
    assert await handle.known() is not False


async def test_a_long_session_that_keeps_changing_is_copied_twice_at_most(site, monkeypatch):
    await site.client.ask("s", list(range(2000)))
    heads, real = itertools.count(), Contents.head

    def changing(contents, session):
        head = real(contents, session)
        return head and head._replace(used_at=next(heads))

    monkeypatch.setattr(Contents, "head", changing)
    assert (await site.reader.session("s")).history == list(range(2000))
    assert next(heads) < 10
