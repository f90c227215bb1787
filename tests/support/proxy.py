"""A loopback proxy that puts faults between Kafka clients and a single test broker.

    with Proxy(bootstrap) as proxy:
        ...connect to proxy.address...
        fault = proxy.hold(END_TXN)

It rewrites the address that the broker advertises, so its clients never go round it.
"""

import socket
import struct
import threading
import time
from collections import Counter
from contextlib import contextmanager, suppress

PRODUCE, FETCH, LIST_OFFSETS, METADATA = 0, 1, 2, 3
OFFSET_COMMIT, FIND_COORDINATOR, JOIN_GROUP, HEARTBEAT = 8, 10, 11, 12
INIT_PRODUCER_ID, ADD_PARTITIONS_TO_TXN, END_TXN, DESCRIBE_CLUSTER = 22, 24, 26, 60
OFFSET_FOR_LEADER_EPOCH = 23

_ADVERTISING = {METADATA, FIND_COORDINATOR, DESCRIBE_CLUSTER}
_LOOPBACK = "127.0.0.1"


@contextmanager
def dead_address(*, silent=False):
    """A port that is held, and refuses connections or accepts them and says nothing."""
    with socket.socket() as held:
        held.bind((_LOOPBACK, 0))
        if silent:
            held.listen()
        yield f"{_LOOPBACK}:{held.getsockname()[1]}"


class Fault:
    """Strikes the next request of one kind, once."""

    def __init__(self, strike):
        self.strike = strike
        self.struck = threading.Event()
        self.kept = None

    def release(self):
        """Deliver a held request, and return once the broker has answered it."""
        pipe, frame = self.kept
        pipe.broker.sendall(frame)
        assert pipe.orphaned_reply.wait(30), "The broker did not answer the held request."


class Proxy:
    def __init__(self, bootstrap):
        host, _, port = bootstrap.rpartition(":")
        self._upstream = host, int(port)
        self._listener = socket.create_server((_LOOPBACK, 0))
        own_port = self._listener.getsockname()[1]
        self.address = f"{_LOOPBACK}:{own_port}"
        self.requests = Counter()
        """How many requests clients have sent, by API key."""
        self._ports = [host.encode() + struct.pack(">i", p) for p in (int(port), own_port)]
        self._faults = {}
        self._edits = {}
        self._pipes = []
        self._refusing = self._closed = False
        self._flowing = threading.Event()
        self._flowing.set()
        self._lock = threading.Lock()
        self._acceptor = _spawn(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._closed = True
        socket.create_connection(self._listener.getsockname()).close()
        self._acceptor.join()
        self._listener.close()
        self.cut()
        self._flowing.set()
        for pipe in self._pipes:
            _hang_up(pipe.broker)

    def hold(self, api):
        """Keep a request back until `release`, and hang up, so that the client retries it."""

        def strike(fault, pipe, frame):
            fault.kept, pipe.keep = (pipe, frame), True
            _hang_up(pipe.client)

        return self._arm(api, strike)

    def lose_reply(self, api):
        """Deliver a request, but hang up before the client hears the answer."""

        def strike(fault, pipe, frame):
            pipe.keep = True
            _hang_up(pipe.client)
            pipe.broker.sendall(frame)

        return self._arm(api, strike)

    def delay(self, api, seconds):
        return self.before(api, lambda: time.sleep(seconds))

    def before(self, api, action):
        """Deliver a request, and those behind it, once `action` has run on the proxy's thread."""

        def strike(fault, pipe, frame):
            action()
            pipe.broker.sendall(frame)

        return self._arm(api, strike)

    def edit_replies(self, api, edit):
        """Pass each reply through `edit(frame)`, which must keep its length. None stops that."""
        self._edits[api] = edit

    def cut(self):
        """Like a killed broker: drop every connection, and each new one until `heal`."""
        with self._lock:
            self._refusing = True
            for pipe in self._pipes:
                _hang_up(pipe.client)

    def freeze(self):
        """Like a frozen broker: keep connections open, but pass nothing until `heal`."""
        self._flowing.clear()

    def heal(self):
        self._refusing = False
        self._flowing.set()

    def disarm(self):
        """Withdraw the faults that have yet to strike."""
        self._faults.clear()

    def _arm(self, api, strike):
        fault = self._faults[api] = Fault(strike)
        return fault

    def _accept(self):
        while True:
            client, _ = self._listener.accept()
            if self._refusing or self._closed:
                client.close()
                if self._closed:
                    return
                continue
            try:  # Not under the lock, since a frozen broker can keep this waiting.
                pipe = _Pipe(client, socket.create_connection(self._upstream))
            except OSError:
                client.close()
                continue
            with self._lock:
                self._pipes.append(pipe)
                if self._refusing:
                    _hang_up(client)
            _spawn(self._forward, pipe)
            _spawn(self._answer, pipe)

    def _forward(self, pipe):
        with suppress(OSError):
            while not pipe.keep:
                frame = _read(pipe.client)
                api, _, correlation = struct.unpack_from(">hhi", frame, 4)
                pipe.apis[correlation] = api
                with self._lock:
                    self.requests[api] += 1
                self._flowing.wait()
                if fault := self._faults.pop(api, None):
                    fault.strike(fault, pipe, frame)
                    fault.struck.set()
                else:
                    pipe.broker.sendall(frame)
        pipe.client.close()
        if not pipe.keep:
            _hang_up(pipe.broker)

    def _answer(self, pipe):
        with suppress(OSError):
            while True:
                frame = _read(pipe.broker)
                api = pipe.apis.pop(struct.unpack_from(">i", frame, 4)[0])
                if api in _ADVERTISING:
                    frame = frame.replace(*self._ports)
                if edit := self._edits.get(api):
                    frame = edit(frame)
                self._flowing.wait()
                if not pipe.keep:
                    pipe.client.sendall(frame)
                elif not pipe.apis:
                    pipe.orphaned_reply.set()
        _hang_up(pipe.client)
        pipe.broker.close()


class _Pipe:
    def __init__(self, client, broker):
        self.client, self.broker = client, broker
        self.apis = {}
        self.keep = False
        """The broker's side outlives the client's."""
        self.orphaned_reply = threading.Event()
        for end in (client, broker):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def _spawn(target, *args):
    thread = threading.Thread(target=target, args=args, name="proxy", daemon=True)
    thread.start()
    return thread


def _read(end):
    header = _exactly(end, 4)
    return header + _exactly(end, int.from_bytes(header))


def _exactly(end, size):
    data = bytearray()
    while len(data) < size:
        if not (chunk := end.recv(size - len(data))):
            raise ConnectionResetError
        data += chunk
    return bytes(data)


def _hang_up(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
