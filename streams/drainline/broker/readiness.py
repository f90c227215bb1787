"""Wait until a new broker can serve transactions and groups."""

import logging
import time
import uuid
from collections.abc import Callable
from contextlib import closing

from confluent_kafka import Consumer, KafkaException, Producer, TopicPartition

from drainline.errors import ClusterError

START_TIMEOUT = 120.0

_STARTED = "Kafka Server started"


def wait_until_ready(
    bootstrap: str,
    read_log: Callable[[], str],
    check_alive: Callable[[], None],
    timeout: float = START_TIMEOUT,
) -> None:
    """Return once both coordinators answer. `check_alive` raises if the broker has exited."""
    deadline = time.monotonic() + timeout

    def wait_for(what: str, done: Callable[[], object]) -> None:
        last_error = ""
        while time.monotonic() < deadline:
            check_alive()
            try:
                if done():
                    return
            except KafkaException as error:
                last_error = f" ({error.args[0].str()})"
            time.sleep(0.05)
        raise ClusterError(
            f"Kafka at {bootstrap} did not {what} within {timeout:g} s{last_error}. "
            "Check any properties that you set, and that the machine is not overloaded."
        )

    # Until the log says so, whatever listens on the port may be someone else.
    wait_for("start", lambda: _STARTED in read_log())

    # Each coordinator creates and loads its topic at the first request for it.
    name = f"drainline-warm-up-{uuid.uuid4().hex}"
    silent = logging.Logger(name, logging.CRITICAL + 1)
    config = {"bootstrap.servers": bootstrap, "enable.sparse.connections": False, "logger": silent}
    with (
        closing(Producer({**config, "transactional.id": name})) as producer,
        closing(Consumer({**config, "group.id": name})) as consumer,
    ):

        def transactions_work() -> bool:
            producer.init_transactions(1)
            return True

        wait_for("accept transactions", transactions_work)
        any_partition = [TopicPartition("__transaction_state", 0)]
        wait_for("accept groups", lambda: consumer.committed(any_partition, timeout=1))
