"""Broken rules of delayed turns, schedules and steering."""

from dataclasses import replace

from drainline.protocol import cron
from drainline.protocol.decide import timers
from drainline.protocol.engine.deadlines import Deadlines
from drainline.protocol.engine.intake import InputReader
from drainline.protocol.engine.replica import Replica
from drainline.protocol.engine.timers import Timers
from tests.simulation.sabotage.registry import caught_as
from tests.support.patching import wrap


@caught_as("fired past a cordon", seed=2, timers=True)
def timer_ignores_cordons(patch):
    patch.setattr(timers, "is_held", lambda *_: False)


@caught_as("delayed turn not run once", seed=2, timers=True)
def timer_fires_with_its_record_unread(patch):
    def read_input(self):
        yield from self.commits.settled(self.partition)

    patch.setattr(Replica, "read_input", read_input)


@caught_as("timer fired early", seed=3, timers=True, skew_ms=0)
def delay_is_halved(patch):
    patch.setattr(timers, "due_of", lambda sent, now: sent.delay_ms and now + sent.delay_ms // 2)


@caught_as("cancelled timer ran", seed=2, timers=True)
def cancel_of_a_fired_timer_is_forgotten(patch):
    def admit(real, self, record, sent, timer=None):
        real(self, record, sent, timer and replace(timer, cancelled=False))

    wrap(patch, InputReader, "_admit", admit)


@caught_as("never finished", seed=4, timers=True)
def successor_looks_only_at_new_timers(patch):
    def init(real, self, agenda, replica):
        real(self, agenda, replica)
        self._start = replica.contents.timers.earliest = None

    wrap(patch, Timers, "__init__", init)


@caught_as("runs overlap", seed=3, timers=True)
def schedule_does_not_skip(patch):
    def fire(real, state, contents, session, timer, now):
        entry = real(state, contents, session, timer, now)
        return replace(entry, turn_id=entry.turn_id or cron.run_id(timer.name, timer.due))

    wrap(patch, timers, "fire", fire)


@caught_as("wrong take", seed=3, timers=True)
def taken_turn_ends_by_itself(patch):
    patch.setattr(Deadlines, "_is_taken", lambda *_: False)


@caught_as("wrong take", seed=3, timers=True)
def taken_turn_runs_as_well(patch):
    patch.setattr(Replica, "taken_by", lambda *_: [])
