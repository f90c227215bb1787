"""Delayed turns and schedules: which are set, and what becomes of one that is due."""

from dataclasses import replace

from drainline.errors import InvalidInput
from drainline.protocol import cron, limits
from drainline.protocol.contents import Contents
from drainline.protocol.decide.admission import Refusal, is_cordoned
from drainline.protocol.entries import Arm, Disarm, Fire, Revoke, Timer
from drainline.protocol.events import CANCEL, QUEUE, Request, Schedule, Submission
from drainline.protocol.state import PartitionState

_BESIDE_THE_INPUT = 2048
"""Bytes that the rest of a timer's record can take."""
_NEVER = 1 << 60


def due_of(sent: Submission, now: int) -> int | None:
    """None for a turn that can run now."""
    due = sent.at if sent.delay_ms is None else now + sent.delay_ms
    return due if due is not None and due > now else None


def is_its_record(timer: Timer, sent: Submission) -> bool:
    """Any other record with a delayed turn's id is a duplicate."""
    return timer.sent is not None and not sent.is_timed


def timer_of(name: str, due: int, sent: Submission) -> Timer:
    options = sent.metadata, sent.handler, sent.ttl_ms, sent.traffic, sent.if_busy
    return Timer(name, due, sent.input, *options)


def turn_of(timer: Timer) -> Submission:
    """A cancelled one interrupts nobody, and is not turned away."""
    options = timer.metadata, timer.ttl_ms, timer.traffic
    if_busy = QUEUE if timer.cancelled else timer.if_busy
    return Submission(timer.input, timer.sent, *options, if_busy, timer.handler)


def arm(contents: Contents, session: str, timer: Timer, source: int, room: int) -> Arm | Refusal:
    count, size = contents.timers.usage(session)
    old = contents.timers.get(session, timer.name, timer.recurs)
    too_many = old is None and count >= limits.MAX_TIMERS
    grows = old is None or timer.size() > old.size()
    if not fits(timer, room):
        return Refusal("The turn is too close to the limit of a record to be kept. Send less.")
    if too_many or (grows and size >= limits.MAX_TIMER_BYTES):
        return Refusal(
            f"This session already has {count:,} timers of {size:,} bytes, which is the limit. "
            "Cancel some, or use another session."
        )
    return Arm(session, replace(timer, order=source), source, old is not None)


def fits(timer: Timer, room: int) -> bool:
    """Or the broker would refuse its record, and fail every transaction that has it."""
    size = len(timer.input.encode()) + len(timer.metadata.encode()) + _BESIDE_THE_INPUT
    return size <= min(limits.MAX_RECORD, room)


def reschedule(
    contents: Contents, session: str, sent: Schedule, source: int, now: int, room: int
) -> Arm | Disarm | Refusal:
    old = contents.timers.get(session, sent.name, recurs=True)
    if sent.turn is None:
        if old is None:
            return Refusal(f"Session {session!r} has no schedule {sent.name!r}. Check both names.")
        return Disarm(session, sent.name, True, source)
    timer = timer_of(sent.name, cron.following(sent.cron, sent.tz, now) or _NEVER, sent.turn)
    timer.cron, timer.tz, timer.sent = sent.cron, sent.tz, old.sent if old else None
    # Code that sets its schedule at every start must not lose a run that is due.
    if old and (old.cron, old.tz) == (sent.cron, sent.tz):
        timer.due = old.due
    return arm(contents, session, timer, source, room)


def deliver(session: str, timer: Timer, request: Request, source: int) -> Revoke | Refusal:
    if request.kind == CANCEL:
        return Revoke(session, timer.name, source)
    return Refusal(
        f"Turn {timer.name!r} is delayed and not yet due, so the {request.kind} changed nothing."
    )


def is_held(state: PartitionState, contents: Contents, session: str, timer: Timer) -> bool:
    return not timer.cancelled and is_cordoned(state, contents, session, timer.traffic)


def fire(state: PartitionState, contents: Contents, session: str, timer: Timer, now: int) -> Fire:
    """All input must have been read since it last fired. Runs that were missed become one."""
    if timer.cron is None:
        return Fire(session, timer.name, timer.name, now)
    last = contents.remembered(session, timer.sent) if timer.sent else None
    is_open = last is not None and contents.open_turn(state, last.offset) is not None
    turn_id = None if is_open else cron.run_id(timer.name, timer.due)
    return Fire(session, timer.name, turn_id, now, _following(timer, now))


def _following(timer: Timer, now: int) -> int:
    try:
        return cron.following(timer.cron or "", timer.tz or "", now) or _NEVER
    except InvalidInput:  # This machine lacks a time zone that another had. A later owner may not.
        return now + 86_400_000
