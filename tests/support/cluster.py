"""Three Kafka nodes on loopback, which a test may kill, freeze and restart.

Each route is a listener on every node that advertises a proxy's address, so a client that starts
on a route stays on it, and a fault there spares all other clients.
"""

import asyncio
import base64
import logging
import shutil
import signal
import socket
import time
import uuid
from contextlib import ExitStack, contextmanager, suppress

from confluent_kafka import KafkaException
from confluent_kafka.admin import AdminClient

from drainline.broker import directory, jars, settings
from drainline.broker.cache import quiet
from drainline.broker.java import jvm
from drainline.broker.process import GuardedGroup
from drainline.broker.readiness import START_TIMEOUT, wait_until_ready
from drainline.broker.settings import KAFKA_VERSION, LOOPBACK
from tests.support.disk import fill_disk
from tests.support.proxy import Proxy

NODES = (1, 2, 3)
TRANSACTIONS, GROUPS = "__transaction_state", "__consumer_offsets"

_PROPERTIES = {
    **settings.TUNING,
    "offsets.topic.num.partitions": "3",
    "offsets.topic.replication.factor": "3",
    "transaction.state.log.num.partitions": "3",
    "transaction.state.log.replication.factor": "3",
    "transaction.state.log.min.isr": "2",
    "min.insync.replicas": "2",
    # Leaders go back to a restarted node soon, so that the next fault there finds some.
    "leader.imbalance.check.interval.seconds": "5",
    "num.network.threads": "1",
    "process.roles": "broker,controller",
    "controller.listener.names": "CONTROLLER",
    "inter.broker.listener.name": "DIRECT",
    "log.dirs": directory.RECORDS,
}


class Node:
    def __init__(self, id, home, group, java):
        self.id, self.home, self._group, self._java = id, home, group, java
        self.process = None

    def start(self):
        self.process = self.run("kafka.Kafka", directory.CONFIG)

    def run(self, *arguments):
        return self._group.spawn([*self._java, *arguments], self.home, self.home / directory.LOG)

    def log(self):
        return (self.home / directory.LOG).read_text(errors="replace")

    def check_alive(self):
        alive = self.process.poll() is None
        assert alive, f"Broker {self.id} exited: {directory.failure_cause(self.log())}"

    async def run_out_of_disk(self):
        """Kafka halts when its only log directory fails."""
        fill_disk(self.process)
        await asyncio.to_thread(self.process.wait, START_TIMEOUT)

    async def end(self, how=signal.SIGKILL):
        self.process.send_signal(how)
        await asyncio.to_thread(self.process.wait, START_TIMEOUT)


class Cluster:
    def __init__(self, nodes, bootstrap, routes):
        self.nodes, self.bootstrap, self.routes = nodes, bootstrap, routes
        """`routes` holds a list of proxies for each route, one for each node."""

    async def coordinator(self, topic, id):
        """The node in charge of a transactional id or a group, which Java's hash of it picks."""
        code = 0
        for char in id:
            code = (31 * code + ord(char) + 2**31) % 2**32 - 2**31
        partitions = (await self._topics())[topic].partitions
        return self.nodes[partitions[abs(code) % len(partitions)].leader]

    async def whole(self):
        """Wait until every node says that every replica is in sync."""
        deadline = time.monotonic() + START_TIMEOUT
        for address in self.bootstrap.split(","):
            while not await self._in_sync(address):
                assert time.monotonic() < deadline, "The brokers did not get back in sync."
                await asyncio.sleep(0.5)

    async def _in_sync(self, address):
        for node in self.nodes.values():
            node.check_alive()
        with suppress(KafkaException):
            topics = (await self._topics(address)).values()
            return all(len(p.isrs) == len(NODES) for t in topics for p in t.partitions.values())
        return False

    async def _topics(self, address=None):
        def ask():
            silent = logging.Logger("cluster", logging.CRITICAL + 1)
            admin = AdminClient({"bootstrap.servers": address or self.bootstrap}, logger=silent)
            return admin.list_topics(timeout=10).topics

        return await asyncio.to_thread(ask)


@contextmanager
def three_brokers(folder, routes=0):
    """The nodes keep their records and logs in `folder`, and never outlive this process."""
    listeners = ["CONTROLLER", "DIRECT", *(f"ROUTE{n}" for n in range(routes))]
    # Verifying Apache's classes is a good part of the time that a node takes to start.
    java = [*jvm(jars.SERVER, KAFKA_VERSION, quiet, log_level="info"), "-Xverify:none"]
    with ExitStack() as stack:
        real = {(id, name): stack.enter_context(_reserved()) for id in NODES for name in listeners}
        proxies = {
            (id, name): stack.enter_context(Proxy(real[id, name]))
            for id in NODES
            for name in listeners[2:]
        }
        advertised = real | {key: proxy.address for key, proxy in proxies.items()}
        group = GuardedGroup(temporary=[])
        stack.callback(group.close, 0)
        nodes = {id: Node(id, folder / f"broker-{id}", group, java) for id in NODES}
        for id, node in nodes.items():
            wiring = {
                "node.id": str(id),
                "controller.quorum.voters": ",".join(f"{n}@{real[n, 'CONTROLLER']}" for n in NODES),
                "listeners": ",".join(f"{name}://{real[id, name]}" for name in listeners),
                "advertised.listeners": ",".join(f"{n}://{advertised[id, n]}" for n in listeners),
                "listener.security.protocol.map": ",".join(f"{n}:PLAINTEXT" for n in listeners),
            }
            node.home.mkdir(parents=True)
            (node.home / directory.CONFIG).write_text(settings.render(_PROPERTIES | wiring))
        _format(*nodes.values())
        for node in nodes.values():
            node.start()
        wait_until_ready(real[1, "DIRECT"], nodes[1].log, nodes[1].check_alive)
        bootstrap = ",".join(real[id, "DIRECT"] for id in NODES)
        yield Cluster(nodes, bootstrap, [[proxies[id, n] for id in NODES] for n in listeners[2:]])


def _format(first, *others):
    """Run the tool once and copy its result, because each JVM takes seconds to start."""
    cluster_id = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
    arguments = ["format", f"--cluster-id={cluster_id}", f"--config={directory.CONFIG}"]
    tool = first.run("kafka.tools.StorageTool", *arguments)
    assert tool.wait(START_TIMEOUT) == 0, directory.failure_cause(first.log())
    for node in others:
        records = shutil.copytree(first.home / directory.RECORDS, node.home / directory.RECORDS)
        identity = {"version": "1", "cluster.id": cluster_id, "node.id": str(node.id)}
        (records / "meta.properties").write_text(settings.render(identity))


@contextmanager
def _reserved():
    """An address that a broker can listen on, and that nobody else is given while it is down."""
    with socket.socket() as held:
        held.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        held.bind((LOOPBACK, 0))
        yield f"{LOOPBACK}:{held.getsockname()[1]}"
