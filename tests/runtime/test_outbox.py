"""What a turn sends and publishes commits with it, or not at all."""

import pytest


async def test_sends_and_publishes_commit_once_with_their_turn(serve):
    ids = []

    async def handler(turn):
        if turn.session == "child":
            turn.history.append(turn.input)
            return None
        ids.append(turn.send("child", turn.input))
        turn.publish("audit", {"did": turn.input}, key="k")
        turn.publish("audit", b"raw")
        await turn.sleep("1s")
        if turn.input == "fail":
            raise RuntimeError
        return ids[-1]

    mem = await serve(handler)
    mem.create_topic("audit")
    sent = [await mem.client.submit("parent", input) for input in ("fail", "work")]
    await mem.advance("3s")
    child = await mem.client.turn("child", (await sent[1].result()).output).result()
    assert child.outcome == "completed"
    assert (await mem.client.session("child")).history == ["work"]
    assert mem.published("audit") == [(b"k", b'{"did":"work"}'), (None, b"raw")]
    assert ids[0] == ids[1] != ids[2] == ids[3]


@pytest.mark.parametrize(
    ("act", "cause"),
    [
        (lambda turn: turn.publish("missing", 1), "no topic missing"),
        (lambda turn: turn.publish("p.journal", 1), "pool's own"),
        (lambda turn: turn.publish("a b", 1), "not the name"),
        (lambda turn: turn.publish("audit", {1}), "not JSON"),
        (lambda turn: turn.publish("audit", b"x" * (3 << 20)), "too large"),
        (lambda turn: turn.send("", 1), "session id is empty"),
        (lambda turn: turn.stream({1}), "chunk is not JSON"),
        (lambda turn: turn.annotate(big="x" * 20_000), "too large"),
    ],
)
async def test_a_bad_record_fails_its_own_turn(serve, act, cause):
    async def handler(turn):
        turn.publish("audit", turn.input)
        if turn.input == "bad":
            act(turn)

    mem = await serve(handler)
    mem.create_topic("audit")
    assert cause in (await mem.client.ask("s", "bad")).error
    assert (await mem.client.ask("s", "good")).outcome == "completed"
    assert mem.published("audit") == [(None, b'"good"')]
