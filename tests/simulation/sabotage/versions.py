"""Broken rules of routing, loans and the drain of a version."""

from dataclasses import replace

from drainline.protocol import evidence
from drainline.protocol.decide import versions
from drainline.protocol.decide.leases import SignsOfLife
from drainline.protocol.engine.replica import Replica
from drainline.protocol.policy import Routing
from tests.simulation.sabotage.registry import caught_as
from tests.support.patching import wrap


@caught_as("verify: wrong-version", seed=4, rollouts=True)
def owner_runs_every_new_turn(patch):
    def runs_on(real, state, contents, session, version):
        turn = state.head(session)
        return real(state, contents, session, version) if turn and turn.version else True

    wrap(patch, versions, "runs_on", runs_on)


@caught_as("wrong version", seed=22, rollouts=True, pin="session")
def pins_are_ignored(patch):
    def version_for(real, state, contents, session):
        turn, routing = state.head(session), state.policy.routing
        return (turn and turn.version) or (routing and routing.version_for(session))

    wrap(patch, versions, "version_for", version_for)


@caught_as("verify: wrong-version", seed=5, rollouts=True, pin="turn", replays=False, plans=0.9)
def any_version_replays(patch):
    def successor(state, contents, turn):
        target = state.policy.routing and state.policy.routing.version_for(turn.session)
        return target if turn.version not in (None, target) else None

    patch.setattr(versions, "_successor", successor)


@caught_as("verify: wrong-version", seed=4, rollouts=True)
def ramp_takes_every_session(patch):
    patch.setattr(Routing, "version_for", lambda self, _: self.ramp or self.current)


@caught_as("not the holder", seed=6, rollouts=True)
def lender_goes_on_as_holder(patch):
    patch.setattr(Replica, "holds", lambda self, s: self.state.holder(s) == self.writer)


@caught_as("drained with pinned work", seed=110, rollouts=True, pin="session", weather="storm")
def drained_with_pinned_work(patch):
    def blockers(real, drain, frontier, input_start):
        bare = frontier and replace(frontier, bound={}, pinned={}, holders=[])
        return real(drain, bare if drain.scope.kind == "version" else frontier, input_start)

    wrap(patch, evidence, "_blockers", blockers)


@caught_as("killed too often", seed=479, rollouts=True, weather="poison")
def borrowers_death_casts_no_suspicion(patch):
    def lend(real, self, *arguments):
        self.suspect_below = 0
        real(self, *arguments)

    wrap(patch, Replica, "lend", lend)


@caught_as("needless interruption", seed=143, rollouts=True, weather="replacements")
def stalled_borrower_counts_as_dead(patch):
    patch.setattr(SignsOfLife, "alive", lambda *_: False)
