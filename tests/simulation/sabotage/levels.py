"""Broken rules of a pool's format level."""

from dataclasses import replace

from drainline.protocol import levels
from drainline.protocol.contents import Contents
from drainline.protocol.control import fold, upgrades
from tests.simulation.sabotage.registry import caught_as
from tests.support.patching import wrap


@caught_as("newer format too soon", seed=344, level=1, plans=0.9)
def marks_are_whole_at_level_1(patch):
    patch.setattr(levels, "lowered", lambda entry, _: entry)


@caught_as("newer format too soon", seed=13, level=1, upkeep=True)
def checkpoint_has_labels_at_level_1(patch):
    wrap(patch, Contents, "admit", lambda real, *arguments: real(*arguments[:-1], 2))


@caught_as("upgraded over an older worker", seed=28, level=1, weather="storm")
def upgrade_overlooks_older_workers(patch):
    patch.setattr(upgrades, "older_workers", lambda *_: [])


@caught_as("older worker counted", seed=1037, level=1, weather="storm")
def late_older_worker_is_welcome(patch):
    def hello(state, record):
        if state.level > 1:
            record = replace(record, command=replace(record.command, reason=upgrades.ANNOUNCEMENT))
        return fold._hello(state, record)

    patch.setitem(fold._ACTIONS, "hello", hello)
