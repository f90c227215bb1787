"""The effects that an event lists, against those in the journal."""

from typing import NamedTuple

from drainline.verify.records import Plain
from drainline.verify.turn import NOT_HAPPENED, UNKNOWN, UNRESOLVED, Turn

_SHORT_LIST = 4
"""What is listed of a turn whose whole event the broker would refuse."""


class Known(NamedTuple):
    fields: Plain
    required: bool
    """A retry need not list what had failed in an earlier run."""


def known_effects(turn: Turn) -> dict[str, Known]:
    return {
        id: Known(
            {"id": id, "name": effect.name, "key": effect.key, "status": effect.status},
            effect.run == turn.offset or effect.status != NOT_HAPPENED,
        )
        for id, effect in turn.effects.items()
    }


def flaw_in(listed: list[Plain], known: dict[str, Known], outcome: str) -> str | None:
    left = dict(known)
    for item in listed:
        effect = left.pop(item["id"], None)
        if effect is None or effect.fields != item:
            return f"it lists {item!r:.300}, but the journal has {effect and effect.fields!r:.300}"
    omitted = [id for id, effect in left.items() if effect.required]
    if outcome == UNRESOLVED and all(item["status"] == UNKNOWN for item in listed):
        omitted = [id for id in omitted if known[id].fields["status"] == UNKNOWN]
    if not omitted or (outcome in ("failed", UNRESOLVED) and len(listed) == _SHORT_LIST):
        return None
    return f"it leaves out {omitted[0]!r}"
