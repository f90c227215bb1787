import asyncio

import pytest

from drainline.errors import OutcomeDeleted


async def test_a_thousand_duplicates_share_one_connection(stage):
    async with stage.client() as first:
        await asyncio.gather(*(first.submit("s", n, turn_id=f"t{n}") for n in range(1000)))
    originals = await asyncio.gather(*(stage.finish(n, f"t{n}", output=n) for n in range(1000)))
    async with stage.client() as client:
        connections = stage.watched.readers
        asks = asyncio.gather(*(client.ask("s", n, turn_id=f"t{n}") for n in range(1000)))
        await asyncio.gather(*(stage.repeat(1000 + n, f"t{n}", n) for n in range(1000)))
        assert await asks == originals
        assert stage.watched.readers == connections + 1


async def test_a_duplicate_waits_for_an_original_that_still_runs(stage, client):
    await client.submit("s", 0, turn_id="t")
    again = await client.submit("s", 0, turn_id="t")
    await stage.repeat(1, "t", 0)
    with pytest.raises(TimeoutError):
        await again.result(0.5)
    original = await stage.finish(0, "t", "failed", error="no")
    assert await again.result() == original


async def test_a_deleted_original_is_an_error(stage):
    await stage.finish(0, "t")
    await stage.repeat(1, "t", 0)
    await stage.delete_completions(below=1)
    async with stage.client() as client:
        with pytest.raises(OutcomeDeleted, match="did not run again"):
            await client.turn("s", "t").result()


async def test_a_turn_is_found_by_its_real_outcome(stage):
    await stage.finish(0, "t", "rejected")
    await stage.repeat(2, "t", 1)
    real = await stage.finish(1, "t")
    await stage.repeat(3, "t", 1)
    await stage.finish(4, "t", session="other")
    await stage.finish(5, "t", "rejected")
    async with stage.client() as client:
        assert await client.turn("s", "t").result() == real


async def test_an_id_that_was_used_again_means_its_latest_turn(stage, client):
    await stage.finish(0, "t", output="before the dedup window ended")
    latest = await stage.finish(1, "t", output="after")
    assert await client.turn("s", "t").result() == latest


async def test_a_rejection_stands_until_the_turn_is_sent_again(stage, client):
    await client.submit("s", 0, turn_id="t")
    await client.submit("s", 0, turn_id="another")
    rejection = await stage.finish(0, "t", "rejected")
    assert await client.turn("s", "t").result() == rejection

    await client.submit("s", 0, turn_id="t")
    found = client.turn("s", "t")
    with pytest.raises(TimeoutError):
        await found.result(0.5)
    real = await stage.finish(2, "t")
    assert await found.result() == real


async def test_a_turn_can_be_awaited_before_it_is_sent(stage, client):
    found = client.turn("s", "t")
    with pytest.raises(TimeoutError):
        await found.result(0.1)
    event = await stage.finish(0, "t")
    assert await asyncio.gather(found.result(), found.result()) == [event, event]


async def test_polling_with_no_patience_still_finds_the_outcome(stage):
    event = await stage.finish(0, "t")
    async with stage.client() as client, asyncio.timeout(60):
        found, done = client.turn("s", "t"), None
        while done is None:
            try:
                done = await found.result(0)
            except TimeoutError:
                await asyncio.sleep(0.01)
    assert done == event
