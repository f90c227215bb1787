"""Writing an outcome: its journal entry and its completion, which commit together."""

from typing import Any

from drainline.errors import InvalidInput
from drainline.ports import Outgoing
from drainline.protocol import limits
from drainline.protocol.decide.turns import Ending
from drainline.protocol.entries import Dismiss, Finish
from drainline.protocol.events import FAILED, Completion
from drainline.protocol.jsonvalue import Raw
from drainline.protocol.state import OpenTurn
from drainline.runtime.committer import OnCommit
from drainline.runtime.context import Context
from drainline.runtime.replica import Replica
from drainline.wire.events import encode_completion


def finish(
    context: Context,
    replica: Replica,
    turn: OpenTurn,
    ending: Ending,
    on_commit: OnCommit | None = None,
) -> None:
    """End an admitted or held turn."""
    # Never before its admission, on whichever clock: a duplicate points its client at that time.
    now = max(context.clock.now(), turn.admitted_at)
    record = _event(
        context,
        replica,
        turn.offset,
        turn.session,
        turn.turn_id,
        ending.outcome,
        now,
        attempt=turn.attempt,
        output=Raw(ending.output),
        error=ending.error,
        origin=turn.origin,
        metadata=Raw(replica.contents.input(turn)[1]),
    )
    event = record.value or b""
    try:
        # One record that the broker refuses would fail every turn in the transaction, for ever.
        size, what = (
            len(event) + ending.change.size(),
            "For the topics' max.message.bytes, the result",
        )
        limits.check_size(size, replica.committer.room, what)
    except InvalidInput as error:
        return finish(context, replica, turn, Ending(FAILED, str(error)), on_commit)
    until = now + context.pool.dedup_window_ms
    previous = event if turn.attempt else b""
    entry = Finish(turn.offset, ending.outcome, now, until, previous, ending.change, ending.drain)
    replica.write(entry, on_commit)
    return replica.publish(record)


def dismiss(
    context: Context,
    replica: Replica,
    offset: int,
    session: str,
    turn_id: str | None,
    outcome: str,
    **details: Any,
) -> None:
    """End a record that was never admitted. `details` are more fields of its completion."""
    now = context.clock.now()
    replica.write(Dismiss(offset, outcome))
    replica.publish(_event(context, replica, offset, session, turn_id, outcome, now, **details))


def _event(
    context: Context,
    replica: Replica,
    offset: int,
    session: str,
    turn_id: str | None,
    outcome: str,
    now: int,
    **details: Any,
) -> Outgoing:
    party, partition, settings = replica.party, replica.partition, context.settings
    completion = Completion(
        f"{settings.pool_id}-{partition}-{offset}",
        session,
        turn_id,
        outcome,
        partition,
        offset,
        now,
        party.epoch,
        party.worker,
        party.version,
        **details,
    )
    event = encode_completion(completion, settings.format)
    return Outgoing(context.names.completions, partition, session.encode() or None, event, now)
