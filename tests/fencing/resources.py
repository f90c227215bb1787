"""Each kind of resource as the same thing: a fenced list of words."""

import asyncio
import sqlite3
import time
import uuid
from contextlib import closing

import httpx
import psycopg
import redis
import redis.asyncio

from drainline.authoring.effect import Effect
from drainline.fencing import (
    AsyncPostgresFence,
    AsyncRedisFence,
    FenceDirectory,
    FileFence,
    PostgresFence,
    RedisFence,
    SqliteFence,
    delivery_headers,
    delivery_reconciler,
    raise_if_stale,
)


def effect(token, key=None, session="s", deps=None):
    return Effect(session, token, key or uuid.uuid4().hex, deps)


def until(condition):
    deadline = time.monotonic() + 30
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.01)
    return value


class Resource:
    """`add` returns {"added": word}. `deps` is what the reconciler needs to get there."""

    def reconcile(self, token, key, session="s"):
        return self.reconciler(effect(token, key, session, self.deps), "an argument")


class Sqlite(Resource):
    def __init__(self, path):
        self.deps, self.fence, self.table = path, SqliteFence(), "words"
        self.reconciler = self.fence.reconciler(lambda deps: sqlite3.connect(deps, timeout=30))
        with closing(self.connect()) as db:
            self.fence.create(db)
            db.execute("CREATE TABLE words (n INTEGER PRIMARY KEY, word TEXT)")

    def connect(self, autocommit=False):
        level = None if autocommit else ""
        return sqlite3.connect(self.deps, 30, isolation_level=level, check_same_thread=False)

    def insert(self, db, word):
        db.execute("INSERT INTO words (word) VALUES (?)", (word,))
        return {"added": word}

    def add(self, credential, word):
        with closing(self.connect()) as db, db:
            return self.fence.run(db, credential, lambda db: self.insert(db, word))

    def words(self):
        with closing(self.connect()) as db:
            return [word for (word,) in db.execute(f"SELECT word FROM {self.table} ORDER BY n")]

    def manage(self, method, *args):
        with closing(self.connect()) as db:
            return getattr(self.fence, method)(db, *args)


class Postgres(Sqlite):
    def __init__(self, url):
        self.deps, self.table = url, f"t{uuid.uuid4().hex}"
        self.fence = PostgresFence(f"{self.table}_fence")
        self.reconciler = self.fence.reconciler(psycopg.connect)
        with self.connect() as db:
            self.fence.create(db)
            db.execute(f"CREATE TABLE {self.table} (n SERIAL, word TEXT)")

    def connect(self, autocommit=False):
        return psycopg.connect(self.deps, autocommit=autocommit)

    def insert(self, db, word):
        db.execute(f"INSERT INTO {self.table} (word) VALUES (%s)", (word,))
        return {"added": word}


class AsyncPostgres(Postgres):
    def __init__(self, url):
        super().__init__(url)
        self.fence = AsyncPostgresFence(self.fence.table)
        reconcile = self.fence.reconciler(psycopg.AsyncConnection.connect)
        self.reconciler = lambda *args: asyncio.run(reconcile(*args))

    def add(self, credential, word):
        async def insert(db):
            await db.execute(f"INSERT INTO {self.table} (word) VALUES (%s)", (word,))
            return {"added": word}

        return self.manage("run", credential, insert)

    def manage(self, method, *args):
        async def call():
            async with await psycopg.AsyncConnection.connect(self.deps) as db:
                return await getattr(self.fence, method)(db, *args)

        return asyncio.run(call())


class Redis(Resource):
    def __init__(self, client):
        self.deps, self.list = client, uuid.uuid4().hex
        self.fence = RedisFence(f"[{self.list}]*")
        self.reconciler = self.fence.reconciler(lambda deps: deps)

    def add(self, credential, word):
        def push(pipe):
            pipe.rpush(self.list, word)
            return {"added": word}

        return self.manage("run", credential, push)

    def words(self):
        return [word.decode() for word in self.deps.lrange(self.list, 0, -1)]

    def manage(self, method, *args):
        return getattr(self.fence, method)(self.deps, *args)


class AsyncRedis(Redis):
    def __init__(self, client, url):
        super().__init__(client)
        self.url, self.fence = url, AsyncRedisFence(self.fence.prefix)

    def manage(self, method, *args):
        return self._with_client(lambda client: getattr(self.fence, method)(client, *args))

    def reconcile(self, token, key, session="s"):
        reconcile = self.fence.reconciler(lambda deps: deps)
        return self._with_client(lambda client: reconcile(effect(token, key, session, client)))

    def _with_client(self, use):
        async def call():
            async with redis.asyncio.Redis.from_url(self.url, decode_responses=True) as client:
                return await use(client)

        return asyncio.run(call())


class File(Resource):
    deps = None

    def __init__(self, folder):
        self.path, self.fence = folder / "words", FileFence(folder / "fence")
        self.reconciler = self.fence.reconciler()

    def add(self, credential, word):
        def write(file):
            file.write(" ".join([*self.words(), word]).encode())
            return {"added": word}

        return self.fence.run(self.path, credential, write)

    def words(self):
        return self.path.read_text().split() if self.path.exists() else []

    def manage(self, method, *args):
        return getattr(self.fence, method)(*args)


class Delivery(File):
    """The service of `service.py`. Requests and reconcilers go to different processes."""

    def __init__(self, folder, urls):
        self.path, self.fence = folder / "words", FenceDirectory(folder / "fence")
        self.url, self.deps = urls
        self.reconciler = delivery_reconciler(lambda deps: deps)

    def post(self, credential, word, path="/words", url=None):
        return httpx.post(
            (url or self.url) + path,
            content=word,
            headers=delivery_headers(credential),
            timeout=30,
            trust_env=False,
            verify=False,  # plain HTTP, and loading certificates is slow
        )

    def add(self, credential, word):
        response = self.post(credential, word)
        raise_if_stale(response)
        return response.raise_for_status().json()
