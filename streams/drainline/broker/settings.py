"""The one definition of the development broker, whether it runs from jars or in a container."""

from collections.abc import Mapping

KAFKA_VERSION = "4.3.1"
IMAGE = f"apache/kafka:{KAFKA_VERSION}"
LOOPBACK = "127.0.0.1"
CONTAINER_PORT = 9092
HEAP = ("-Xms64m", "-Xmx512m")

TUNING: Mapping[str, str] = {
    # A mistyped name must be an error, not a new topic.
    "auto.create.topics.enable": "false",
    # One node, and few partitions for the coordinators to load.
    "offsets.topic.num.partitions": "2",
    "offsets.topic.replication.factor": "1",
    "transaction.state.log.num.partitions": "2",
    "transaction.state.log.replication.factor": "1",
    "transaction.state.log.min.isr": "1",
    "share.coordinator.state.topic.num.partitions": "2",
    "share.coordinator.state.topic.replication.factor": "1",
    "share.coordinator.state.topic.min.isr": "1",
    # Groups form at once and may notice a dead member in a second, under either protocol.
    "group.initial.rebalance.delay.ms": "0",
    "group.min.session.timeout.ms": "1000",
    "group.consumer.min.session.timeout.ms": "1000",
    "group.consumer.session.timeout.ms": "6000",
    "group.consumer.min.heartbeat.interval.ms": "100",
    "group.consumer.heartbeat.interval.ms": "500",
    "transaction.abort.timed.out.transaction.cleanup.interval.ms": "500",
    # Start-up and shutdown each wait for a heartbeat to the controller.
    "broker.heartbeat.interval.ms": "250",
    # The default would take a quarter of the heap.
    "log.cleaner.dedupe.buffer.size": "16777216",
}


def _single_node(controller_port: int, listeners: str, advertised: str) -> dict[str, str]:
    controller = f"{LOOPBACK}:{controller_port}"
    return {
        "node.id": "1",
        "process.roles": "broker,controller",
        "controller.listener.names": "CONTROLLER",
        "controller.quorum.voters": f"1@{controller}",
        "listeners": f"{listeners},CONTROLLER://{controller}",
        "advertised.listeners": advertised,
    }


def local_wiring(port: int, controller_port: int, logs: str) -> dict[str, str]:
    """Where a broker on this machine listens and keeps its records."""
    listener = f"PLAINTEXT://{LOOPBACK}:{port}"
    return {**_single_node(controller_port, listener, listener), "log.dirs": logs}


def container_listeners(address: str) -> str:
    """What a container advertises when clients reach it at `address`."""
    # The broker sends transaction markers to itself, and cannot reach a published port.
    return f"HOST://{address},INTERNAL://{LOOPBACK}:9094"


def container_environment(address: str = f"{LOOPBACK}:{CONTAINER_PORT}") -> dict[str, str]:
    """The variables that configure Apache's image."""
    listeners = container_listeners(f"0.0.0.0:{CONTAINER_PORT}")
    properties = {
        **_single_node(9093, listeners, container_listeners(address)),
        "listener.security.protocol.map": "HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "inter.broker.listener.name": "INTERNAL",
        "log.dirs": "/var/lib/kafka/data",
        **TUNING,
    }
    return {
        "KAFKA_HEAP_OPTS": " ".join(HEAP),
        **{f"KAFKA_{name.upper().replace('.', '_')}": value for name, value in properties.items()},
    }


def render(properties: Mapping[str, str]) -> str:
    """Write a Java properties file, which is not UTF-8 and gives meaning to punctuation."""
    return "".join(f"{_escape(name)}={_escape(value)}\n" for name, value in properties.items())


def _escape(text: str) -> str:
    return "".join(
        char if "!" <= char <= "~" and char not in "\\#!=:" else _escape_char(char) for char in text
    )


def _escape_char(char: str) -> str:
    if char in "\\#!=: ":
        return f"\\{char}"
    return "".join(f"\\u{unit}" for unit in char.encode("utf-16-be").hex(" ", 2).split())
