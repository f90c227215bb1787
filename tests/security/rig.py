"""A pool on a secured broker, with a user for each role."""

import asyncio
import sys
from contextlib import asynccontextmanager
from pathlib import Path

from drainline import Client, Pool
from drainline.kafka import Connection
from drainline.ledger import run_ledger
from drainline.ops.init import init_pool
from drainline.ops.operator import Operator
from drainline.wire.names import Names
from drainline.wire.topics import ROLES
from drainline.worker import run_worker
from tests.security.agent import handle
from tests.system.deployment import PATIENCE, Deployment, Service


class SecuredPool:
    def __init__(self, broker, name, acls):
        """`acls` are those of `drainline init --print --json`."""
        self.broker, self.name, self.names = broker, name, Names(name)
        self.rights = [
            (self.user(acl["role"]), acl["resource"], acl["name"], acl["pattern"], operation)
            for acl in acls
            for operation in acl["operations"]
        ]
        broker.add_users(*map(self.user, ROLES))
        broker.grant(self.rights)
        self.logins = {role: broker.scram(self.user(role)) for role in ROLES}

    def user(self, role):
        return f"{self.name}-{role}"

    def revoke(self, role, operation, suffix):
        wanted = self.user(role), f"{self.name}.{suffix}", operation
        [right] = [right for right in self.rights if right[::2] == wanted]
        self.broker.revoke(*right)

    def connection(self, role):
        return Connection.resolve(self.broker.bootstrap, self.logins[role])

    def client(self):
        login = self.logins["client"]
        return Client(self.name, bootstrap=self.broker.bootstrap, kafka_config=login)

    def operator(self, role="operator"):
        return Operator(self.name, bootstrap=self.broker.bootstrap, kafka_config=self.logins[role])

    async def init(self):
        await init_pool(self.connection("operator"), self.name, partitions=1)

    @asynccontextmanager
    async def running(self, role):
        """Run the worker or the ledger in this process, and yield its task once it is ready."""
        stop, ready = asyncio.Event(), asyncio.get_running_loop().create_future()
        options = {"data": None, "stop": stop, "on_ready": lambda: ready.set_result(None)}
        if role == "worker":
            pool = Pool(self.name)
            pool.handler(handle)
            work = run_worker(pool, self.connection(role), name="w", lease="3s", **options)
        else:
            work = run_ledger(self.name, self.connection(role), **options)
        task = asyncio.create_task(work)
        try:
            await asyncio.wait([task, ready], timeout=PATIENCE, return_when="FIRST_COMPLETED")
            if task.done():
                task.result()
            assert ready.done(), f"The {role} neither started nor said why."
            yield task
        finally:
            stop.set()
            await asyncio.gather(task, return_exceptions=True)


class SecuredDeployment(Deployment):
    """Each process logs in as its own role, and logs all that it can."""

    def __init__(self, folder, pool, log, partitions):
        super().__init__(folder, pool.broker.bootstrap, pool.names, log, None, partitions)
        self._files = {
            role: pool.broker.file({**login, "debug": "security,conf,broker,protocol"})
            for role, login in pool.logins.items()
        }

    def start(self, name, verb, *arguments):
        role = {"worker": "worker", "ledger": "ledger", "send": "client"}.get(verb, "operator")
        here = Path(__file__).parent
        if verb == "worker":
            arguments = f"{here / 'agent.py'}:pool", *arguments[1:]
        command = [sys.executable, here / "talkative.py", verb, *arguments]
        env = self.env | {"TEST_WORKER": name, "DRAINLINE_KAFKA_CONFIG": self._files[role]}
        log = self.folder / f"{len(self.services)}-{name}.log"
        self.services.append(Service(name, command, env, log, self.folder / name))
        return self.services[-1]
