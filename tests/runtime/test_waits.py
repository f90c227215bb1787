"""Parking, signals and cancels."""

import asyncio

import pytest

from drainline.wire import chunks


async def test_a_parked_turn_holds_no_slot_and_no_clock(serve):
    plans = []

    async def handler(turn):
        if turn.input == "quick":
            return None
        turn.history.append("asked")
        await turn.step("plan", plans.append, 1)
        return await turn.wait_for("approval", request={"amount": 5})

    mem = await serve(handler, concurrency=1, turn_timeout="1m")
    sent = await mem.client.submit("s", "slow")
    event = await sent.waiting()
    assert (event.outcome, event.wait_name, event.request) == ("waiting", "approval", {"amount": 5})
    assert (await mem.client.ask("other", "quick")).outcome == "completed"
    await mem.advance("1d")
    await mem.crash()
    [wait] = (await mem.client.session("s")).waits
    assert wait.wait_id == event.wait_id
    assert await sent.signal("approval", {"by": "boss"})
    assert (await sent.result()).output == {"by": "boss"}
    assert (plans, (await mem.client.session("s")).history) == ([1], ["asked"])


async def test_a_doubled_approval_does_not_answer_the_next_wait(serve):
    async def handler(turn):
        return [await turn.wait_for("approval") for _ in range(2)]

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    first = await sent.waiting()
    clicks = await asyncio.gather(
        *(sent.signal("approval", 1, wait_id=first.wait_id) for _ in "ab")
    )
    second = await sent.waiting()
    late = await sent.signal("approval", 1, wait_id=first.wait_id)
    assert [click.status for click in (*clicks, late)] == ["delivered", "rejected", "rejected"]
    assert "has no wait" in (await sent.signal("approval", 1, wait_id="typo")).reason
    assert "is for 'approval'" in (await sent.signal("other", 1, wait_id=second.wait_id)).reason
    await sent.signal("approval", 2, wait_id=second.wait_id)
    assert (await sent.result()).output == [1, 2]


async def test_early_signals_are_kept_in_order_and_strange_ones_are_refused(serve):
    async def handler(turn):
        return [await turn.wait_for(name) for name in ("go", "n", "n")]

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    for name, value in (("n", 1), ("n", None), ("go", "now")):
        await mem.advance(0)  # It is parked by now, and only the signal that it needs wakes it.
        await sent.signal(name, value)
    done = await sent.result()
    assert (done.output, done.attempt) == (["now", 1, None], 2)
    assert "already ended" in (await sent.signal("n", 3)).reason
    assert "already ended" in (await sent.cancel()).reason
    assert "has no turn 'nobody'" in (await mem.client.turn("s", "nobody").signal("n", 3)).reason
    assert await mem.client.turn("s", sent.id).result() == done


async def test_timers_outlast_a_crash_and_do_not_start_again(serve):
    async def handler(turn):
        await turn.sleep("1h")
        try:
            await turn.wait_for("approval", timeout="1h")
        except TimeoutError:
            return "gave up"

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    for _ in range(3):
        await mem.advance("39m")
        await mem.crash()
    assert (await mem.client.session("s")).open_turns[0].status == "waiting"
    await mem.advance("4m")
    assert (await sent.result()).output == "gave up"


async def catch_exception(turn):
    try:
        return await turn.wait_for("go")
    except Exception:
        return "swallowed"


async def catch_everything(turn):
    try:
        return await turn.wait_for("go")
    except BaseException:
        return "swallowed"


async def gather_exceptions(turn):
    return (await asyncio.gather(turn.wait_for("go"), return_exceptions=True))[0]


async def in_task_group(turn):
    async with asyncio.TaskGroup() as group:
        task = group.create_task(turn.wait_for("go"))
    return task.result()


@pytest.mark.parametrize(
    "handler", [catch_exception, catch_everything, gather_exceptions, in_task_group]
)
async def test_parking_cannot_be_caught(serve, handler):
    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    assert (await mem.client.session("s")).open_turns[0].status == "waiting"
    await sent.signal("go", "answered")
    assert (await sent.result()).output == "answered"


async def test_parking_waits_for_running_siblings(serve):
    runs, may_finish = [], asyncio.Event()

    async def slow(n):
        runs.append(n)
        await may_finish.wait()
        return n

    async def work(turn):
        return [await turn.step("slow", slow, n) for n in (1, 2)]

    async def handler(turn):
        return await asyncio.gather(turn.wait_for("go"), work(turn))

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    assert (await sent.waiting()).outcome == "waiting"
    await mem.advance("1m")
    assert (await mem.client.session("s")).open_turns[0].status == "running"
    may_finish.set()
    await mem.advance("1m")
    assert ((await mem.client.session("s")).open_turns[0].status, runs) == ("waiting", [1, 2])
    await sent.signal("go", "yes")
    assert ((await sent.result()).output, runs) == (["yes", [1, 2]], [1, 2])


async def test_a_signal_steers_a_running_turn(serve):
    async def handler(turn):
        while True:
            try:
                return await turn.wait_for("steer", timeout=0)
            except TimeoutError:
                await turn.step("work", asyncio.sleep, 0.001)

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await asyncio.sleep(0.02)
    await sent.signal("steer", "left")
    done = await sent.waiting()
    assert (done.outcome, done.output, done.attempt) == ("completed", "left", 1)


async def hang(turn):
    await asyncio.Event().wait()


async def hang_in_step(turn):
    await turn.step("hang", asyncio.Event().wait)


async def park(turn):
    await turn.wait_for("never")


@pytest.mark.parametrize("block", [hang, hang_in_step, park])
@pytest.mark.parametrize("catch", [False, True])
async def test_a_cancel_ends_the_turn_unless_the_handler_catches_it(serve, block, catch):
    async def handler(turn):
        turn.state["partial"] = True
        try:
            await block(turn)
        except asyncio.CancelledError:
            if not catch:
                raise
            return await turn.step("tidy", str, "tidied")

    mem = await serve(handler)
    sent, queued = [await mem.client.submit("s", n) for n in (1, 2)]
    await queued.cancel()
    assert ((await queued.result()).outcome, (await queued.result()).attempt) == ("cancelled", 0)
    await mem.advance("1m")
    await sent.cancel()
    done, state = await sent.result(), (await mem.client.session("s")).state
    expected = ("completed", "tidied", {"partial": True}) if catch else ("cancelled", None, {})
    assert (done.outcome, done.output, state) == expected


async def test_a_cancel_lets_an_effect_end_and_starts_no_other(serve):
    calls, may_finish = [], asyncio.Event()

    async def pay(effect, n):
        calls.append(n)
        await may_finish.wait()

    async def handler(turn):
        for n in (1, 2):
            await turn.effect("pay", pay, n)

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance(0)
    await sent.cancel()
    await mem.advance("1m")
    may_finish.set()
    done = await sent.result()
    assert (done.outcome, [e["status"] for e in done.effects], calls) == (
        "cancelled",
        ["happened"],
        [1],
    )


async def test_a_crash_while_compensating_replays_the_cancel(serve):
    calls = []

    async def call(effect, what):
        calls.append(what)

    async def handler(turn):
        await turn.effect("book", call, "book")
        try:
            await turn.wait_for("confirm")
        except asyncio.CancelledError:
            await turn.effect("unbook", call, "unbook", idempotent_for="1h")
            raise

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    mem.crash(effect="unbook", at="before_call")
    await sent.cancel()
    assert ((await sent.result()).outcome, calls) == ("cancelled", ["book", "unbook"])


async def test_if_busy_rejects_or_interrupts(serve):
    async def handler(turn):
        if turn.input == "slow":
            await asyncio.Event().wait()

    mem = await serve(handler)
    assert (await mem.client.ask("s", "quick", if_busy="reject")).outcome == "completed"
    earlier = [await mem.client.submit("s", "slow") for _ in range(2)]
    refused = await mem.client.ask("s", "quick", if_busy="reject")
    assert (refused.outcome, "is busy" in refused.error) == ("rejected", True)
    assert (await mem.client.ask("s", "quick", if_busy="Interrupt")).outcome == "completed"
    assert [(await turn.result()).outcome for turn in earlier] == ["cancelled", "cancelled"]


async def test_a_signal_in_time_counts_though_the_turn_never_got_to_park(serve):
    async def lifespan():
        await may_start.wait()
        yield

    async def handler(turn):
        sibling = turn.step("busy", asyncio.sleep, 1e9 if turn.attempt == 1 else 0)
        return (await asyncio.gather(turn.wait_for("go", timeout="1h"), sibling))[0]

    may_start = asyncio.Event()
    may_start.set()
    mem = await serve(handler, lifespan=lifespan)
    sent = await mem.client.submit("s", 0)
    await sent.waiting()
    may_start.clear()
    revived = mem.crash()
    await sent.signal("go", "in time", timeout=0)
    await mem.advance("2h")
    may_start.set()
    await revived
    assert (await sent.result()).output == "in time"


async def test_a_signal_in_time_counts_though_a_busy_worker_reads_no_input(serve):
    async def handler(turn):
        sibling = turn.step("busy", may_end.wait)
        return (await asyncio.gather(turn.wait_for("go", timeout="1m"), sibling))[0]

    may_end = asyncio.Event()
    mem = await serve(handler, concurrency=1)
    sent = await mem.client.submit("s", 0)
    await sent.waiting()
    await sent.signal("go", "in time", timeout=0)
    await mem.advance("2m")
    may_end.set()
    assert (await sent.result()).output == "in time"


async def test_a_wait_times_out_beside_a_step_that_goes_on(serve):
    async def handler(turn):
        sibling = turn.step("busy", asyncio.Event().wait)
        await asyncio.gather(turn.wait_for("go", timeout="1m"), sibling)

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await sent.waiting()
    await mem.advance("2m")
    assert "No signal 'go' came in time" in (await sent.result()).error


@pytest.mark.parametrize("late", ["signal", "sleep"])
async def test_the_cancelled_loser_of_a_race_does_not_win_it_on_a_replay(serve, late):
    async def handler(turn):
        calls = {
            "signal": turn.wait_for("approve"),
            "sleep": turn.sleep("1h"),
            "denied": turn.wait_for("deny"),
        }
        tasks = {name: asyncio.create_task(call) for name, call in calls.items()}
        done, losers = await asyncio.wait(tasks.values(), return_when=asyncio.FIRST_COMPLETED)
        for loser in losers:
            loser.cancel()
        await turn.wait_for("close")
        return [name for name, task in tasks.items() if task in done]

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await sent.waiting()
    await sent.signal("deny", True)
    await mem.advance("1s")
    await (sent.signal("approve", True) if late == "signal" else mem.advance("2h"))
    await sent.signal("close", True)
    assert (await sent.result()).output == ["denied"]


async def test_a_prompt_answer_in_a_users_test_still_replays_the_handler(serve):
    async def handler(turn):
        await turn.wait_for("approval")
        return turn.attempt

    sent = await (await serve(handler)).client.submit("s", 0)
    await sent.waiting()
    await sent.signal("approval", True)
    assert (await sent.result()).output == 2


@pytest.mark.parametrize("streams_at", [None, 0, 1, 2])
async def test_a_turn_that_wakes_tells_its_readers_only_once_it_has_streamed(serve, streams_at):
    async def handle(turn):
        for place in range(3):
            if place == streams_at:
                turn.stream("hello")
            await turn.sleep("1m")

    mem = await serve(handle)
    sent = await mem.client.submit("s", None)
    await mem.advance("4m")
    assert [chunk.data async for chunk in sent.stream()] == ["hello"] * (streams_at is not None)
    attempts = {chunks.decode(value).attempt for _, value in mem.published("p.chunks")}
    assert attempts == (set() if streams_at is None else set(range(streams_at + 1, 5)))
