"""The librdkafka properties of each kind of client: defaults, then the user's, then fixed ones."""

import re
from collections.abc import Mapping
from typing import Any

from drainline.protocol.limits import MIB

Properties = dict[str, Any]

PATIENCE = 10.0
"""Seconds that a call waits for the cluster."""
TRANSACTION_TIMEOUT = 30.0
"""Outlasts the stall after a broker is killed, which 5 s does not."""
RETRY_BACKOFF = 0.1
MAX_APPEND = 8 * MIB
STOCK_SESSION = 6.0
"""The shortest session in a group that a broker allows by default."""

_FRAMING = 1024
"""More than Kafka adds to a record and its batch."""

_ON, _OFF = ("true", "1"), ("false", "0")
RESERVED: Mapping[str, tuple[str, ...]] = {
    "acks": ("all", "-1"),
    "request.required.acks": ("all", "-1"),
    "enable.idempotence": _ON,
    "isolation.level": ("read_committed",),
    "auto.offset.reset": ("error",),
    "enable.partition.eof": _ON,
    "enable.auto.commit": _OFF,
    "auto.commit.enable": _OFF,
    "enable.auto.offset.store": _OFF,
    "allow.auto.create.topics": _OFF,
    "delivery.report.only.error": _OFF,
    "partition.assignment.strategy": ("cooperative-sticky",),
    "queuing.strategy": ("fifo",),
    **dict.fromkeys(
        (
            *("transactional.id", "transaction.timeout.ms", "group.id", "group.instance.id"),
            # A retried commit is recognised by its backoff.
            *("retry.backoff.ms", "retry.backoff.max.ms", "retries", "message.send.max.retries"),
            *("message.timeout.ms", "delivery.timeout.ms"),
            *("message.max.bytes", "batch.size", "queue.buffering.max.kbytes"),
            *("logger", "log.queue", "error_cb", "on_delivery", "on_commit"),
            "default.topic.config",
        ),
        (),
    ),
}
"""What users may not set, with the values that are accepted because they change nothing."""

_DEFAULTS: Properties = {
    "client.id": "drainline",
    "socket.nagle.disable": True,
    "socket.keepalive.enable": True,
    # With librdkafka's own timeouts, one frozen broker stalls a transaction until it fails.
    "socket.timeout.ms": 4000,
    "socket.connection.setup.timeout.ms": 3000,
    "reconnect.backoff.max.ms": 500,
    "topic.metadata.refresh.interval.ms": 3000,
    "topic.metadata.propagation.max.ms": 5000,
    # Connecting on demand costs up to half a second at a client's first request.
    "enable.sparse.connections": False,
}
_PRODUCING: Properties = {
    "acks": "all",
    "enable.idempotence": True,
    "retry.backoff.ms": int(RETRY_BACKOFF * 1000),
}
_CONSUMING: Properties = {
    "isolation.level": "read_committed",
    "enable.auto.commit": False,
    "enable.auto.offset.store": False,
}


def _layer(defaults: Properties, user: Mapping[str, str], fixed: Properties) -> Properties:
    properties = {**_DEFAULTS, **defaults, **user, **fixed, "allow.auto.create.topics": False}
    if "reconnect.backoff.ms" in user:  # librdkafka refuses a first backoff above the longest.
        backoffs = user["reconnect.backoff.ms"], properties["reconnect.backoff.max.ms"]
        properties["reconnect.backoff.max.ms"] = max(backoffs, key=lambda ms: number(ms) or 0)
    return properties


def number(value: object) -> float | None:
    """As librdkafka reads it, which stops at a trailing comment."""
    match = re.match(r"\s*(-?[0-9]+(\.[0-9]+)?)(\s|#|$)", str(value))
    return float(match[1]) if match else None


def _sizes(max_record: int) -> Properties:
    """A batch of several records stays well below the limit, and a large record travels alone."""
    return {
        "message.max.bytes": min(max_record + _FRAMING, 1_000_000_000),
        "batch.size": min(max_record // 2, 1_000_000),
    }


def admin(user: Mapping[str, str]) -> Properties:
    return _layer({}, user, {})


def appender(user: Mapping[str, str]) -> Properties:
    fixed = {
        **_PRODUCING,
        **_sizes(MAX_APPEND),
        "message.timeout.ms": int(PATIENCE * 1000),
        # The timeout runs while a record is queued here, so the queue must be quick to empty.
        "queue.buffering.max.kbytes": 2 * MAX_APPEND // 1024,
    }
    return _layer({"linger.ms": 0, "request.timeout.ms": 4000}, user, fixed)


def fencer(user: Mapping[str, str], writer_id: str) -> Properties:
    fixed = {
        **_PRODUCING,
        "transactional.id": writer_id,
        "transaction.timeout.ms": int(TRANSACTION_TIMEOUT * 1000),
    }
    if (number(user.get("socket.timeout.ms")) or 0) > TRANSACTION_TIMEOUT * 1000:
        user = _without(user, "socket.timeout.ms")  # librdkafka would refuse it.
    # The flush before a commit cuts the linger short, so it only gathers a transaction's records.
    return _layer({"linger.ms": 5, "request.timeout.ms": 4000}, user, fixed)


def writer(user: Mapping[str, str], writer_id: str, max_record: int) -> Properties:
    debug = ",".join(filter(None, (user.get("debug"), "protocol")))
    return {**fencer(user, writer_id), **_sizes(max_record), "debug": debug, "log_level": 7}


def reader(user: Mapping[str, str], group: str) -> Properties:
    defaults = {
        # A partition that is newly followed waits for the fetch in flight.
        "fetch.wait.max.ms": 100,
        "fetch.queue.backoff.ms": 5,
        "fetch.error.backoff.ms": 100,
        # What is queued for a feed is fetched again after a pause.
        "queued.min.messages": 10_000,
        "queued.max.messages.kbytes": 4096,
    }
    fixed = {
        **_CONSUMING,
        "group.id": group,
        "auto.offset.reset": "error",
        "enable.partition.eof": True,
        # Dropping its brokers while it validates an offset can deadlock a consumer, and with it the
        # process. The reader replaces its consumer instead.
        "metadata.recovery.strategy": "none",
    }
    of_members = "group.protocol", "group.remote.assignor", "session.timeout.ms"
    return _layer(defaults, _without(user, *of_members, "max.poll.interval.ms"), fixed)


def session_timeouts(user: Mapping[str, object], wanted: float) -> list[float]:
    """Seconds, to try in order until the brokers allow one.

    Hosts hand out files with 45 s, for which every takeover would wait. So a longer one of the
    user's is only a last resort.
    """
    given = (number(user.get("session.timeout.ms")) or wanted * 1000) / 1000
    return sorted(each for each in {wanted, given, STOCK_SESSION} if each >= min(wanted, given))


def member(user: Mapping[str, str], group: str, timeout: float) -> Properties:
    fixed = {**_CONSUMING, "group.id": group}
    if user.get("group.protocol", "").lower() == "consumer":
        # Under this protocol the broker sets the timing.
        return _layer({}, _without(user, "session.timeout.ms", "heartbeat.interval.ms"), fixed)
    session = min(max(round(timeout * 1000), 3), 3_600_000)
    # Members learn of a rebalance at their next heartbeat.
    heartbeat = number(user.get("heartbeat.interval.ms")) or 500
    timing = {
        "session.timeout.ms": session,
        "heartbeat.interval.ms": int(min(heartbeat, session // 3)),
        "max.poll.interval.ms": int(max(number(user.get("max.poll.interval.ms")) or 3e5, session)),
        "partition.assignment.strategy": "cooperative-sticky",
    }
    # Only this refresh makes the group give out added partitions, on which input may be waiting.
    watchful = {"topic.metadata.refresh.interval.ms": 500, "metadata.max.age.ms": 9000}
    defaults = {} if watchful.keys() & user.keys() else watchful
    return _layer(defaults, user, {**fixed, **timing})


def _without(properties: Mapping[str, str], *names: str) -> dict[str, str]:
    return {name: value for name, value in properties.items() if name not in names}
