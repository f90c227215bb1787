"""An effect is never repeated blindly, and an unknown outcome is never success."""

import asyncio
from dataclasses import dataclass, field
from decimal import Decimal

import pytest

from drainline import Happened, NotHappened, Retry, StepFailed
from drainline.verify import verify


class Bank:
    """A fenced resource, which can be told to fail before or after it pays."""

    def __init__(self, *troubles):
        self.troubles = list(troubles)
        self.calls, self.asked, self.paid = [], [], []
        self.highest = 0

    async def pay(self, effect, amount):
        self.calls.append(effect)
        trouble = self.troubles.pop(0) if self.troubles else None
        assert effect.token >= self.highest
        if trouble == "declined":
            raise NotHappened("declined")
        if trouble == "lost request":
            raise ConnectionError(trouble)
        self.paid.append(effect.key)
        if trouble == "lost reply":
            raise ConnectionError(trouble)
        if trouble == "hang":
            await asyncio.Event().wait()
        return f"paid {amount}"

    async def reconcile(self, effect, amount):
        self.asked.append(effect)
        self.highest = max(self.highest, effect.token)
        if effect.key not in self.paid:
            raise NotHappened
        return Happened(f"found {amount}")


def paying(bank, **options):
    async def handler(turn):
        turn.state["receipt"] = await turn.effect("pay", bank.pay, 5, **options)
        return turn.state["receipt"]

    return handler


def statuses(event):
    return [effect["status"] for effect in event.effects]


async def test_keys_differ_by_call_and_tokens_rise_by_turn(serve):
    bank = Bank()

    async def handler(turn):
        await asyncio.gather(*(turn.effect("pay", bank.pay, n) for n in (1, 2)))

    mem = await serve(handler)
    done = [await mem.client.ask(session, 0) for session in "aab"]
    assert len(set(bank.paid)) == 6
    assert [e["key"] for d in done for e in d.effects] == bank.paid
    assert bank.calls[0].token == bank.calls[1].token < bank.calls[2].token
    assert [(e["id"], e["status"]) for e in done[0].effects] == [
        ("pay#1", "happened"),
        ("pay#2", "happened"),
    ]


@pytest.mark.parametrize(("at", "calls"), [("before_call", 0), ("after_call", 1)])
async def test_a_crash_in_an_effect_holds_the_session_until_it_is_resolved(serve, at, calls):
    bank = Bank()
    mem = await serve(paying(bank))
    mem.crash(effect="pay", at=at)
    sent = await mem.client.submit("s", 0, turn_id="t")
    behind = await mem.client.submit("s", 0)
    event = await sent.waiting()
    assert (event.outcome, event.is_final) == ("needs_reconciliation", False)
    assert statuses(event) == ["unknown"]
    await mem.crash()
    await mem.advance("1d")
    open_turns = (await mem.client.session("s")).open_turns
    assert [turn.status for turn in open_turns] == ["needs_reconciliation", "queued"]
    assert len(bank.calls) == calls

    await mem.resolve("s", "t", happened=bool(calls), **({"result": "seen"} if calls else {}))
    done = await sent.result()
    assert (done.output, statuses(done)) == ("seen" if calls else "paid 5", ["happened"])
    assert bank.paid[0] == event.effects[0]["key"]
    assert (await behind.result()).outcome == "completed"
    assert len(bank.paid) == 2


@pytest.mark.parametrize(("at", "output"), [("before_call", "paid 5"), ("after_call", "found 5")])
async def test_a_reconciler_settles_a_crash_with_no_operator(serve, at, output):
    bank = Bank()
    mem = await serve(paying(bank, reconcile=bank.reconcile))
    mem.crash(effect="pay", at=at)
    done = await mem.client.ask("s", 0)
    assert (done.output, done.attempt, len(bank.paid)) == (output, 2, 1)


@pytest.mark.parametrize(
    ("trouble", "output"), [("lost request", "paid 5"), ("lost reply", "found 5")]
)
async def test_a_reconciler_gets_a_higher_token_and_a_rerun_the_same_key(serve, trouble, output):
    bank = Bank(trouble)
    mem = await serve(paying(bank, reconcile=bank.reconcile))
    assert (await mem.client.ask("s", 0)).output == output
    first, *later = *bank.calls[:1], *bank.asked, *bank.calls[1:]
    assert all(effect.token > first.token and effect.key == first.key for effect in later)
    assert len(bank.paid) == 1


async def test_reconciliation_waits_for_sibling_effects(serve):
    bank, slow_may_pay = Bank("lost request"), asyncio.Event()

    async def slow(effect):
        await slow_may_pay.wait()
        return await bank.pay(effect, 1)

    async def handler(turn):
        return await asyncio.gather(
            turn.effect("slow", slow), turn.effect("pay", bank.pay, 2, reconcile=bank.reconcile)
        )

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    assert (len(bank.calls), bank.asked) == (1, [])
    slow_may_pay.set()
    assert (await sent.result()).output == ["paid 1", "paid 2"]


async def test_reruns_after_a_reconcilers_no_are_bounded(serve):
    bank = Bank(*["lost request"] * 9)
    mem = await serve(paying(bank, reconcile=bank.reconcile))
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    done = await sent.result()
    assert (done.outcome, statuses(done), len(bank.calls)) == ("failed", ["not_happened"], 3)


@pytest.mark.parametrize("answer", [RuntimeError("down"), None, False])
async def test_a_reconciler_that_does_not_know_settles_nothing(serve, answer):
    async def unsure(effect, amount):
        if isinstance(answer, Exception):
            raise answer
        return answer

    bank = Bank("lost reply")
    mem = await serve(paying(bank, reconcile=unsure))
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    event = await sent.waiting()
    assert (event.outcome, len(bank.calls)) == ("needs_reconciliation", 1)
    assert "lost reply" in event.error
    assert "reconciler failed" in event.error


async def test_an_idempotent_effect_is_resent_with_its_key(serve):
    bank = Bank(None, "lost reply")
    mem = await serve(paying(bank, idempotent_for="1h"))
    mem.crash(effect="pay", at="after_call")
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    assert (await sent.result()).output == "paid 5"
    assert (len(bank.calls), len(set(bank.paid))) == (3, 1)


async def test_no_resend_once_the_window_has_closed(serve):
    bank = Bank("hang")
    mem = await serve(paying(bank, idempotent_for="1m", timeout="2m"))
    sent = await mem.client.submit("s", 0)
    await mem.advance("3m")
    assert ((await sent.waiting()).outcome, len(bank.calls)) == ("needs_reconciliation", 1)


async def test_a_refused_resend_says_nothing_of_the_first_call(serve):
    bank = Bank("lost reply", "declined", "declined")
    mem = await serve(paying(bank, idempotent_for="1h"))
    sent = await mem.client.submit("s", 0)
    await mem.advance("1m")
    assert (await sent.waiting()).outcome == "needs_reconciliation"


async def test_a_definite_failure_reaches_the_handler_and_can_be_retried(serve):
    bank = Bank("declined", "declined", "declined")

    async def handler(turn):
        try:
            await turn.effect("once", bank.pay, 1)
        except StepFailed as error:
            return [error.error, await turn.effect("again", bank.pay, 2, retry=Retry(3, backoff=0))]

    done = await (await serve(handler)).client.ask("s", 0)
    assert done.output == ["NotHappened: declined", "paid 2"]
    assert statuses(done) == ["not_happened", "happened"]


async def swallow_exception(turn, bank):
    try:
        await turn.effect("pay", bank.pay, 5)
    except Exception:
        await turn.effect("fallback", bank.pay, 5)


async def swallow_everything(turn, bank):
    for name in ("pay", "fallback"):
        try:
            await turn.effect(name, bank.pay, 5)
        except BaseException:
            continue


async def swallow_in_gather(turn, bank):
    await asyncio.gather(turn.effect("pay", bank.pay, 5), return_exceptions=True)


async def walk_away(turn, bank):
    turn.state["task"] = bool(asyncio.create_task(turn.effect("pay", bank.pay, 5)))
    await asyncio.sleep(0)


@pytest.mark.parametrize(
    "evade", [swallow_exception, swallow_everything, swallow_in_gather, walk_away]
)
async def test_a_handler_cannot_complete_past_an_unknown_effect(serve, evade):
    bank = Bank("lost reply")

    async def handler(turn):
        turn.state["done"] = True
        await evade(turn, bank)
        return "all is well"

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0, turn_id="t")
    assert (await sent.waiting()).outcome == "needs_reconciliation"
    await mem.resolve("s", "t", happened=True, then="abort")
    done = await sent.result()
    assert (done.outcome, statuses(done), len(bank.calls)) == ("aborted", ["happened"], 1)
    assert (await mem.client.session("s")).state == {}


async def test_a_timeout_in_an_effect_is_unknown_not_failed(serve):
    mem = await serve(paying(Bank("hang")), turn_timeout="1m")
    sent = await mem.client.submit("s", 0, turn_id="t")
    await mem.advance("2m")
    assert "timed out" in (await sent.waiting()).error
    await mem.resolve("s", "t", happened=True, result="late")
    assert (await sent.result()).output == "late"


async def test_a_failing_handler_waits_for_its_effect_and_the_next_turn_learns_of_it(serve):
    bank, may_pay = Bank(), asyncio.Event()

    async def slow(effect):
        await may_pay.wait()
        return await bank.pay(effect, 1)

    async def handler(turn):
        if turn.previous:
            return turn.previous.outcome, statuses(turn.previous)
        return await asyncio.gather(turn.effect("slow", slow), turn.step("bad", int, "x"))

    mem = await serve(handler)
    await mem.client.submit("s", 0)
    after = await mem.client.submit("s", 0)
    await mem.advance("1m")
    may_pay.set()
    assert (await after.result()).output == ["failed", ["happened"]]


async def test_a_result_that_is_not_json_still_happened(serve):
    async def handler(turn):
        await turn.effect("pay", lambda effect: {1})

    done = await (await serve(handler)).client.ask("s", 0)
    assert (done.outcome, statuses(done)) == ("failed", ["happened"])
    assert "it happened, but its result was not stored" in done.error


@pytest.mark.parametrize(
    ("argument", "outcome"),
    [
        (lambda attempt: attempt, "failed"),
        (lambda attempt: {"amount": Decimal(attempt)}, "failed"),
        (lambda attempt: dict.fromkeys("ab" if attempt == 1 else "ba"), "completed"),
        (lambda attempt: object(), "completed"),
    ],
)
async def test_a_replay_with_other_arguments_is_a_mismatch(serve, argument, outcome):
    bank = Bank()

    async def handler(turn):
        await turn.effect("pay", bank.pay, argument(turn.attempt))
        await turn.sleep("1s")

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance("2s")
    done = await sent.result()
    assert (done.outcome, len(bank.calls)) == (outcome, 1)
    assert ("ReplayMismatch" in (done.error or "")) == (outcome == "failed")


async def test_a_retry_keeps_what_succeeded_and_the_keys(serve):
    bank, plans = Bank(None, "declined"), []

    async def handler(turn):
        await turn.step("plan", plans.append, turn.input)
        return [await turn.effect(name, bank.pay, turn.metadata["n"]) for name in ("a", "b")]

    mem = await serve(handler)
    failed = await mem.client.ask("s", "order", turn_id="t", metadata={"n": 5})
    await mem.crash()
    await mem.retry("s", "t")
    await mem.advance(0)
    done = await mem.client.turn("s", "t").result()
    assert (failed.outcome, done.output, done.retry_of) == ("failed", ["paid 5"] * 2, failed.offset)
    assert plans == ["order"]
    assert [call.key for call in bank.calls] == [*bank.paid, bank.paid[1]]
    assert bank.calls[2].token > bank.calls[1].token


async def test_a_retry_does_not_reopen_a_failure_that_the_handler_acted_on(serve):
    bank, healthy = Bank("declined"), []

    async def handler(turn):
        try:
            await turn.effect("card", bank.pay, 5)
        except StepFailed:
            await turn.effect("voucher", bank.pay, 5)
        return await turn.step("mail", lambda: healthy[0])

    mem = await serve(handler)
    assert (await mem.client.ask("s", 0, turn_id="t")).outcome == "failed"
    healthy.append("sent")
    await mem.retry("s", "t")
    assert (await mem.client.turn("s", "t").result()).output == "sent"
    assert len(bank.paid) == 1


async def test_a_new_writer_interrupts_no_effect(serve):
    bank, may_pay = Bank(), asyncio.Event()

    async def slow(effect):
        await may_pay.wait()
        return await bank.pay(effect, 1)

    async def handler(turn):
        return [await turn.effect("slow", slow), await turn.effect("next", bank.pay, 2)]

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance(0)
    [writer] = {key for key, _ in mem.published("p.journal")}
    mem.log.cluster.fence(writer.decode())
    may_pay.set()
    done = await sent.result()
    assert (done.output, done.attempt, len(bank.calls)) == (["paid 1", "paid 2"], 1, 2)
    assert len({key for key, _ in mem.published("p.journal")}) == 2


async def test_an_effect_may_be_given_the_turn_and_objects_that_refer_to_each_other(serve):
    @dataclass
    class Shop:
        clerks: list
        calls: int = field(default=0, compare=False)

    shop = Shop([])
    shop.clerks.append({"shop": shop})

    async def pay(effect, turn, shop):
        shop.calls += 1
        turn.stream("paying")

    async def handler(turn):
        await turn.effect("pay", pay, turn, shop)
        await turn.sleep("1h")

    mem = await serve(handler)
    sent = await mem.client.submit("s", 0)
    await mem.advance("2h")
    done = await sent.result()
    assert (done.outcome, done.error, done.attempt, shop.calls) == ("completed", None, 2, 1)


@pytest.mark.parametrize("wrong", ["function", "reconciler"])
async def test_a_function_that_cannot_take_the_call_fails_the_turn_before_any_intent(serve, wrong):
    bank = Bank()
    parts = {"function": bank.pay, "reconciler": bank.reconcile, wrong: lambda amount: None}

    async def handler(turn):
        await turn.effect("pay", parts["function"], 5, reconcile=parts["reconciler"])

    done = await (await (await serve(handler)).client.submit("s", 0)).waiting()
    assert (done.outcome, done.effects, bank.calls) == ("failed", [], [])
    assert f"The {wrong} of effect 'pay' cannot be called" in done.error


@pytest.mark.parametrize("how", ["refused", "cut"])
async def test_a_retry_does_not_act_on_a_plan_that_was_made_after_an_effect_failed(serve, how):
    paid, first = [], [True]

    async def pay(_):
        if first and how == "refused":
            raise NotHappened("The bank is closed.")
        await asyncio.sleep(0.05 * bool(first))
        paid.append(None)

    async def handle(turn):
        heard = []
        while await turn.step("model", lambda: "ok" not in heard):
            if heard and first:
                raise RuntimeError("It ends between the plan and the second try.")
            try:
                async with asyncio.timeout(0.01 if first and how == "cut" else None):
                    await turn.effect("pay", pay)
                heard.append("ok")
            except (StepFailed, TimeoutError):
                heard.append("failed")

    mem = await serve(handle)
    sent = await mem.client.submit("s", None)
    assert "between the plan" in (await sent.result()).error
    first.clear()
    assert ((await mem.retry("s", sent.id)).outcome, len(paid)) == ("completed", 1)
    assert (await verify(mem.log, "p")).violations == []
