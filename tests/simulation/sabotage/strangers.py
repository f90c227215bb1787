"""Broken rules of reading ahead, taking turns, warming up, reads by key, limits and snapshots."""

from dataclasses import replace

from drainline.protocol.decide import admission
from drainline.protocol.engine import partition
from drainline.protocol.engine.backlog import Backlog
from drainline.protocol.engine.commits import Commits
from drainline.protocol.engine.intake import InputReader
from drainline.protocol.engine.leases import Leases
from drainline.protocol.engine.replies import Replies
from drainline.protocol.engine.roles import Role
from drainline.protocol.entries import Yield
from drainline.protocol.line import Line
from drainline.protocol.policy import Policy
from drainline.protocol.quotas.gate import Gate
from drainline.runtime.limiter import Limiter
from drainline.wire import snapshots
from tests.simulation.sabotage.registry import caught_as
from tests.support.patching import wrap


@caught_as("read late", seed=31, weather="calm", concurrency=1, level=2)
def input_pauses_for_a_slot(patch):
    patch.setattr(InputReader, "_has_room", lambda r: r._scheduler.has_room(r._replica.partition))


@caught_as("admitted past a cordon", seed=1, concurrency=1, level=2)
def backlog_ignores_cordons(patch):
    def from_backlog(real, state, *more):
        (unaware := replace(state, policy=Policy())).queues = state.queues
        return real(unaware, *more)

    wrap(patch, admission, "from_backlog", from_backlog)


@caught_as("out of order", seed=1, concurrency=1, level=2)
def turn_overtakes_its_sessions_backlog(patch):
    def may_enter(real, self, entry):
        return real(self, entry) or bool(self.replica.contents.backlog.count(entry.session))

    wrap(patch, Backlog, "_may_enter", may_enter)


@caught_as("never finished", seed=2, concurrency=1, level=2)
def successor_forgets_the_backlog(patch):
    patch.setattr(Backlog, "_is_outdated", lambda self: False)


@caught_as("tenant over its share", seed=10, concurrency=100, tenants=1)
def tenants_have_no_cap(patch):
    wrap(patch, Line, "__init__", lambda real, self, tenant_of, most=None: real(self, tenant_of))


@caught_as("waited for a stranger", seed=161, weather="calm", concurrency=100, large=True, level=2)
def owner_stops_serving_as_it_yields(patch):
    def serve_on(process, replica):
        process.scheduler.detach(replica.partition)
        yield from replica.committed(Yield())
        replica.yielded = True
        yield from process.agenda.wait(replica.partition, 4000, lambda: replica.relieved)
        process.scheduler.attach(replica, 0)
        return Role.RELEASING

    patch.setitem(partition._PROCEDURES, Role.YIELDING, serve_on)


@caught_as("never finished", seed=102, weather="storm", large=True, level=2)
def successor_trusts_an_owner_that_yields(patch):
    def watched(real, self):
        state = self._replica.state
        return [w for w in real(self) if not (state.yielding and w == state.owner)]

    wrap(patch, Leases, "_watched", watched)


@caught_as("stale read", seed=5, reads=True, rollouts=True, level=2)
def owner_answers_from_an_old_fold(patch):
    patch.setattr(Replies, "_catch_up", lambda self: ())


@caught_as("dirty read", seed=8, weather="storm", reads=True, level=2)
def answer_precedes_its_commit(patch):
    patch.setattr(Commits, "settled", lambda *_: ())


@caught_as("sent, but unknown", seed=1, reads=True, level=2)
def unread_turn_is_unknown(patch):
    def read_input(self):
        return True
        yield

    patch.setattr(Replies, "_read_input", read_input)


@caught_as("never finished", seed=3, plans=0.9, level=2)
def nobody_wakes_a_limited_turn(patch):
    patch.setattr(Limiter, "_rouse", lambda *_: None)


@caught_as("limit exceeded", seed=1317, crowded=True)
def waking_a_turn_gives_it_a_permit(patch):
    def learn(self, terms):
        self.terms = terms
        return []

    patch.setattr(Gate, "learn", learn)


@caught_as("verify: snapshot", seed=1, level=2)
def snapshot_leaves_cordons_out(patch):
    wrap(patch, snapshots, "command_of", lambda real, state: real(replace(state, restrictions={})))
