"""A turn that kills its worker is found and aborted, and takes no neighbour with it."""

import asyncio
from collections import Counter

import pytest


@pytest.mark.parametrize("max_attempts", [2, 3, 5])
async def test_the_culprit_is_aborted_and_its_neighbours_complete(serve, max_attempts):
    runs = Counter()

    async def handler(turn):
        runs[turn.session] += 1
        await asyncio.sleep(0.05)
        if turn.input == "poison":
            mem.crash()
            await asyncio.Event().wait()
        await asyncio.sleep(0.02)

    mem = await serve(handler, max_attempts=max_attempts)
    inputs = {f"s{n}": "poison" if n == 6 else "fine" for n in range(13)}
    sent = await asyncio.gather(*(mem.client.submit(s, input) for s, input in inputs.items()))
    done = {turn.session: await turn.result() for turn in sent}
    culprit = done.pop("s6")
    assert (culprit.outcome, runs["s6"]) == ("aborted", max_attempts)
    assert f"died or froze in {max_attempts} attempts" in culprit.error
    assert {event.outcome for event in done.values()} == {"completed"}
    assert (await mem.client.ask("s6", "fine")).outcome == "completed"


async def test_a_turn_that_kills_before_anything_commits_is_found_too(serve):
    runs = []

    async def handler(turn):
        runs.append(turn.attempt)
        mem.crash()

    mem = await serve(handler, max_attempts=3)
    assert (await mem.client.ask("s", 0)).outcome == "aborted"
    assert runs == [1, 1, 2, 3]


@pytest.mark.parametrize("max_attempts", [2, 3])
async def test_a_crash_that_counts_only_for_a_neighbour_does_not_doom_it(serve, max_attempts):
    async def handler(turn):
        if turn.input == "poison":
            mem.crash()
            await asyncio.Event().wait()
        await asyncio.sleep(1e9 if turn.attempt == 1 else 0.1)

    mem = await serve(handler, max_attempts=max_attempts)
    neighbour = await mem.client.submit("neighbour", "fine")
    await mem.client.ask("neighbour", "commits the start above", if_busy="reject")
    assert (await mem.client.ask("s", "poison")).outcome == "aborted"
    assert (await neighbour.result()).outcome == "completed"


async def test_crashes_do_not_add_up_while_a_turn_gets_further(serve):
    async def handler(turn):
        for number in range(1, 5):
            await turn.step("work", asyncio.sleep, 0)
            if turn.attempt == number:
                await asyncio.sleep(0.02)
                mem.crash()
                await asyncio.Event().wait()

    mem = await serve(handler, max_attempts=2)
    done = await mem.client.ask("s", 0)
    assert (done.outcome, done.attempt) == ("completed", 5)
