"""Session hooks own what a session keeps alive in one process."""

import asyncio

from drainline import NotHappened


def recording(events):
    async def hook(session):
        task = asyncio.current_task()
        events.append(("enter", session.token))
        yield session
        assert asyncio.current_task() is task
        events.append((session.exit_reason, session.token))

    return hook


async def token(turn):
    return turn.local.token


async def test_a_hook_lasts_until_its_session_is_idle_and_the_token_rises(serve):
    events = []
    mem = await serve(token, recording(events))
    first = (await mem.client.ask("s", 0)).output
    await mem.advance("9m")
    second = (await mem.client.ask("s", 0)).output
    await mem.advance("9m")
    assert events == [("enter", first)]
    await mem.advance("2m")
    third = (await mem.client.ask("s", 0)).output
    await mem.crash()
    fourth = (await mem.client.ask("s", 0)).output
    assert first < second < third < fourth
    assert events[1:] == [("idle", second), ("enter", third), ("fenced", third), ("enter", fourth)]


async def test_the_hook_sees_the_token_of_a_reconciliation(serve):
    tokens = []

    async def lose_first(effect):
        tokens.append(effect.token)
        if len(tokens) == 1:
            raise ConnectionError

    async def never(effect):
        raise NotHappened

    async def handler(turn):
        await turn.effect("call", lose_first, reconcile=never)
        return turn.local.token

    mem = await serve(handler, recording([]))
    assert (await mem.client.ask("s", 0)).output == tokens[1] > tokens[0]


async def test_a_hook_that_fails_or_hangs_on_entry_fails_only_that_turn(serve):
    troubles = ["raise", "hang", None]

    async def hook(session):
        trouble = troubles.pop(0)
        if trouble == "raise":
            raise OSError("no sandbox")
        if trouble == "hang":
            await asyncio.Event().wait()
        yield session

    mem = await serve(token, hook, turn_timeout="1m")
    sent = [await mem.client.submit("s", n) for n in range(3)]
    await mem.advance("90s")
    first, second, third = [await turn.result() for turn in sent]
    assert (first.error, third.outcome) == ("OSError: no sandbox", "completed")
    assert "timed out" in second.error
