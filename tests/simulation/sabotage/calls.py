"""Sabotages of steps, effects, waits, cancels, verdicts, retries and the hunt for poison turns."""

from dataclasses import replace

from drainline.protocol import contents, keys
from drainline.protocol.decide import admission, orphans, requests, suspects, turns, waits
from drainline.protocol.decide.outcomes import Outcomes
from drainline.protocol.engine.deadlines import Deadlines
from drainline.protocol.engine.intake import InputReader
from drainline.protocol.entries import Result, Step
from drainline.protocol.replay import retries, supplements
from drainline.protocol.state import OpenTurn
from drainline.protocol.trace import Trace
from drainline.runtime.execution.activity import Activity
from drainline.runtime.execution.effects import Effects
from drainline.runtime.execution.outbox import Outbox
from drainline.runtime.execution.recorder import Recorder
from drainline.runtime.execution.runner import Runner
from drainline.runtime.execution.waits import Waits
from tests.simulation.sabotage.registry import caught_as
from tests.support.patching import wrap

# Steps.


@caught_as("step repeated", seed=0, plans=0.9)
def replay_forgets_steps(patch):
    def read(real, *arguments):
        found = real(*arguments)
        found.done = {id: mark for id, mark in found.done.items() if not isinstance(mark, Step)}
        return found

    wrap(patch, supplements, "read", read)


@caught_as("wrong replay", seed=0, plans=0.9)
def replay_loses_results(patch):
    def value(real, self, *args):
        result = real(self, *args)
        return None if self._recorder.replays else result

    wrap(patch, Runner, "_value", value)


@caught_as("wrong send", seed=3, plans=0.9)
def sends_are_dropped(patch):
    async def place(self):
        return []

    patch.setattr(Outbox, "place", place)


# Effects.


@caught_as("call without intent", seed=0, plans=0.9)
def call_does_not_wait_for_its_intent(patch):
    patch.setattr(Recorder, "durable", Recorder.token)


@caught_as("happened twice", seed=0, plans=0.9)
def unknown_effect_is_sent_again(patch):
    patch.setattr(Effects, "_within_window", lambda *_: True)


@caught_as("happened twice", seed=3, plans=0.9)
def reconciler_keeps_the_old_token(patch):
    async def renew_token(self, mark):
        self.write(mark)
        await self.durable()

    patch.setattr(Recorder, "renew_token", renew_token)


@caught_as("holder's token refused", seed=0, plans=0.9)
def reconciler_does_not_wait_for_siblings(patch):
    patch.setattr(Effects, "_calls", property(lambda _: 0, lambda *_: None), raising=False)


@caught_as("token did not rise", seed=3, plans=0.9)
def reconciliation_lowers_the_token(patch):
    async def renew_token(real, self, mark):
        await real(self, mark)
        self._renewed = 1

    wrap(patch, Recorder, "renew_token", renew_token)


@caught_as("false result", seed=0, plans=0.9)
def unknown_counts_as_not_happened(patch):
    async def settle(self, id, call, error=None):
        self._recorder.write(Result(self._recorder.turn.offset, id, False, error="unknown"))

    patch.setattr(Effects, "settle", settle)


@caught_as("unknown effect passed over", seed=0, plans=0.9)
def turn_stops_with_an_unknown_effect(patch):
    def of_turn(real, self, turn, *args):
        turn.pending = 0
        return real(self, turn, *args)

    wrap(patch, Outcomes, "of_turn", of_turn)


@caught_as("key changed", seed=3, plans=0.9)
def retry_gets_new_keys(patch):
    patch.setattr(OpenTurn, "first_offset", property(lambda turn: turn.offset))


@caught_as("key shared", seed=0, plans=0.9)
def key_ignores_the_turn(patch):
    wrap(patch, keys, "key", lambda real, pool, session, _, *rest: real(pool, session, 0, *rest))


@caught_as("effect forgotten", seed=3, plans=0.9)
def session_forgets_the_effects_of_a_failed_turn(patch):
    patch.setattr(contents.Contents, "orphans", lambda *_: None)


@caught_as("verify: forgotten-effect", seed=3, plans=0.9)
def failed_turn_leaves_no_orphans(patch):
    patch.setattr(orphans, "after", lambda *_: None)


# Operators.


@caught_as("false result", seed=3, plans=0.9)
def every_verdict_is_a_yes(patch):
    def on_verdicts(real, *args):
        results, ending = real(*args)
        return [replace(result, happened=True) for result in results], ending

    wrap(patch, turns, "on_verdicts", on_verdicts)


@caught_as("verify: verdict", seed=5, plans=0.9)
def verdict_to_abort_is_ignored(patch):
    wrap(patch, turns, "on_verdicts", lambda real, *args: (real(*args)[0], None))


@caught_as("happened twice", seed=3, plans=0.9)
def retry_forgets_its_trace(patch):
    patch.setattr(retries, "carried_into_retry", lambda *_: [])


@caught_as("wrong retry", seed=3, plans=0.9)
def completed_turn_is_retried(patch):
    def finish(real, self, turn, entry):
        real(self, turn, replace(entry, outcome="failed"))

    wrap(patch, contents.Contents, "finish", finish)
    patch.setattr("drainline.protocol.engine.commits._drop_needless_inputs", lambda _: None)


# Waits and cancels.


@caught_as("wrong answer", seed=0, plans=0.9)
def signal_answers_every_wait(patch):
    def answer_for(self, wait, signals):
        return next((signal for signal in signals if signal.name == wait.name), None)

    patch.setattr(Trace, "answer_for", answer_for)


@caught_as("wrong outcome", seed=29, plans=0.9, level=2)
def copy_of_a_signal_is_delivered(patch):
    wrap(patch, requests, "deliver", lambda real, *given: real(*given[:-1]))


@caught_as("signal ignored", seed=1234, plans=0.9, concurrency=1, skew_ms=0)
def wait_times_out_past_unread_input(patch):
    patch.setattr(Deadlines, "_read_input", lambda _: ())


@caught_as("woke early", seed=0, plans=0.9)
def sleep_ends_at_once(patch):
    def await_answer(real, self, wait):
        if wait.name is None and wait.id not in self._recorder.trace.waits:
            self._recorder.write(wait)
            wait = replace(wait, until=0)
        return real(self, wait)

    wrap(patch, Waits, "await_answer", await_answer)


@caught_as("never finished", seed=3, plans=0.9)
def signal_wakes_no_parked_turn(patch):
    def can_run(real, contents, turn, *rest):
        return real(contents, replace(turn, signals_seen=10**6), *rest)

    wrap(patch, waits, "can_run", can_run)


@caught_as("cancel ignored", seed=3, plans=0.9)
def replay_never_hears_of_its_cancel(patch):
    patch.setattr(Activity, "ask_to_cancel", lambda _: None)
    patch.setattr(waits, "heard_cancel", lambda _: True)


@caught_as("wrong outcome", seed=3, plans=0.9)
def cancel_of_an_open_turn_is_refused(patch):
    def deliver(real, state, contents, offset, session, request, *rest):
        if request.kind == "cancel":
            return admission.Refusal("No.")
        return real(state, contents, offset, session, request, *rest)

    wrap(patch, requests, "deliver", deliver)


@caught_as("signal ignored", seed=1301, plans=0.9, weather="calm", rollouts=True)
def owner_judges_requests_without_its_keepers_news(patch):
    patch.setattr(InputReader, "_needs_news", lambda *_: False)


# Poison.


@caught_as("killed too often", seed=9, weather="poison")
def crashes_abort_nothing(patch):
    patch.setattr(suspects, "on_crashes", lambda *_: None)


@caught_as("killed too often", seed=29, weather="poison")
def suspect_runs_before_its_start_commits(patch):
    patch.setattr(suspects, "commits_first", lambda *_: False)


@caught_as("blamed for a stranger", seed=39, weather="poison")
def suspects_run_together(patch):
    patch.setattr(suspects, "may_join", lambda *_: True)
