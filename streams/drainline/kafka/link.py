"""One client's link to the cluster: its log, its troubles, and its errors in Drainline's terms."""

import logging
import math
import re
import time
from collections.abc import Callable
from typing import TypeVar

from confluent_kafka import KafkaError, KafkaException

from drainline.errors import ClusterError
from drainline.kafka.oauth import Bearer
from drainline.kafka.settings import Properties
from drainline.ports import Unavailable
from drainline.wire.topics import acl_remedy

logger = logging.getLogger("drainline.kafka")

C = TypeVar("C")

SILENCE = {
    KafkaError._ALL_BROKERS_DOWN,
    KafkaError._MSG_TIMED_OUT,
    KafkaError._RESOLVE,
    KafkaError._TIMED_OUT,
    KafkaError._TIMED_OUT_QUEUE,
    KafkaError._TRANSPORT,
}
TRANSIENT = SILENCE | {
    KafkaError._DESTROY_BROKER,
    KafkaError._NOENT,
    KafkaError._UNKNOWN_BROKER,
    KafkaError._WAIT_COORD,
    KafkaError.BROKER_NOT_AVAILABLE,
    KafkaError.CONCURRENT_TRANSACTIONS,
    KafkaError.COORDINATOR_LOAD_IN_PROGRESS,
    KafkaError.COORDINATOR_NOT_AVAILABLE,
    KafkaError.FENCED_LEADER_EPOCH,
    KafkaError.KAFKA_STORAGE_ERROR,
    KafkaError.LEADER_NOT_AVAILABLE,
    KafkaError.NETWORK_EXCEPTION,
    KafkaError.NOT_CONTROLLER,
    KafkaError.NOT_COORDINATOR,
    KafkaError.NOT_ENOUGH_REPLICAS,
    KafkaError.NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    KafkaError.NOT_LEADER_FOR_PARTITION,
    KafkaError.OFFSET_NOT_AVAILABLE,
    KafkaError.REPLICA_NOT_AVAILABLE,
    KafkaError.REQUEST_TIMED_OUT,
    KafkaError.THROTTLING_QUOTA_EXCEEDED,
    KafkaError.UNKNOWN_LEADER_EPOCH,
}
MISSING = {
    KafkaError._UNKNOWN_PARTITION,
    KafkaError._UNKNOWN_TOPIC,
    KafkaError.UNKNOWN_TOPIC_ID,
    KafkaError.UNKNOWN_TOPIC_OR_PART,
}
FORBIDDEN = {
    KafkaError.CLUSTER_AUTHORIZATION_FAILED,
    KafkaError.GROUP_AUTHORIZATION_FAILED,
    KafkaError.TOPIC_AUTHORIZATION_FAILED,
    KafkaError.TRANSACTIONAL_ID_AUTHORIZATION_FAILED,
}

_REMEDIES = {
    **dict.fromkeys(MISSING, "Run `drainline init`, which creates and checks a pool's topics."),
    **dict.fromkeys(FORBIDDEN, acl_remedy("POOL")),
    KafkaError.MSG_SIZE_TOO_LARGE: "Send less, or raise the topic's max.message.bytes.",
    KafkaError.POLICY_VIOLATION: "Have an admin create what `drainline init POOL --print` lists.",
    KafkaError.INCONSISTENT_GROUP_PROTOCOL: "Give every worker the same group.protocol.",
    KafkaError.INVALID_SESSION_TIMEOUT: "Set session.timeout.ms to a value that the broker allows.",
}
_TROUBLES = (
    KafkaError._TRANSPORT,
    KafkaError._RESOLVE,
    KafkaError._SSL,
    KafkaError._AUTHENTICATION,
)
_REFUSED_LOGIN = re.compile(
    r"SASL authentication error|mechanism handshake failed: Broker|certificate verify failed"
)
THROTTLED_LOGIN = "Too many connects"
"""How MSK words its limit on new connections. The code is that of a wrong password."""


def cause(exception: KafkaException) -> KafkaError:
    error: KafkaError = exception.args[0]
    return error


def describe(error: KafkaError) -> str:
    return f"{error.name()}: {' '.join(error.str().split()).rstrip('.')}"


class Link:
    """librdkafka calls `log` and `note` on the thread that polls the client."""

    def __init__(self, bootstrap: str) -> None:
        self._bootstrap = bootstrap
        self._trouble = ""
        self._bearer: Bearer | None = None
        self.missing = False
        """Some topic or partition was reported missing. Whoever looks into it clears this."""
        self.down = False
        """Every broker has failed to connect since the last answer."""
        self.first_down = math.inf
        """When that first happened to the client that was opened last, by the monotonic clock."""
        self.refusal: ClusterError | None = None
        """The login or the broker's certificate was refused since the last answer."""

    def open(self, kind: Callable[[Properties], C], properties: Properties) -> C:
        hooks = {"bootstrap.servers": self._bootstrap, "logger": self, "error_cb": self.note}
        if tokens := properties.get("oauth_cb"):
            hooks["oauth_cb"] = self._bearer = self._bearer or Bearer(tokens)
        self.first_down = math.inf
        try:
            return kind({**properties, **hooks})
        except KafkaException as error:
            raise ClusterError(
                f"The Kafka configuration cannot be used: {cause(error).str().rstrip('.')}. "
                "Correct it."
            ) from None

    def log(self, level: int, template: str, *parts: object) -> None:
        logger.debug(template, *parts)

    def note(self, error: KafkaError) -> None:
        logger.debug("%s", describe(error))
        if error.code() == KafkaError._ALL_BROKERS_DOWN:
            self.down, self.first_down = True, min(self.first_down, time.monotonic())
        elif error.code() in MISSING or error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
            self.missing = True
        elif error.code() in _TROUBLES:
            self._trouble = re.sub(r"^\S+: | \(after \d+ms.*", "", " ".join(error.str().split()))
            if self._bearer is not None and self._bearer.lapsed():
                self._trouble = "the OAuth token expired, and oauth_cb has not renewed it"
            elif self._bearer is not None and "current SASL state" in self._trouble:
                pass  # A broker says this of a second login within a second, as a token runs out.
            elif _REFUSED_LOGIN.search(self._trouble) and THROTTLED_LOGIN not in self._trouble:
                self.refusal = ClusterError(
                    f"Could not log in to Kafka at {self._bootstrap}: {self._trouble}. Check the "
                    "credentials and certificates in the Kafka configuration."
                )

    def answered(self) -> None:
        self._trouble, self.down, self.refusal = "", False, None

    def silence(self) -> ClusterError:
        detail = f" ({self._trouble})" if self._trouble else ""
        return self.refusal or Unavailable(
            f"Kafka at {self._bootstrap} does not answer{detail}. Check the address, "
            "security.protocol, and that the brokers are running; `drainline broker` starts a "
            "local one."
        )

    def translate(self, error: KafkaError, action: str) -> ClusterError:
        """`action` completes "Could not ..."."""
        if error.code() in SILENCE and (self.down or self.refusal):
            return self.silence()
        failure = f"Could not {action} at {self._bootstrap} ({describe(error)})."
        if error.code() in TRANSIENT:
            return Unavailable(f"{failure} Check the brokers, then try again.")
        return ClusterError(f"{failure} {_REMEDIES.get(error.code(), 'See the logs of Kafka.')}")
