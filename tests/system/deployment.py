"""A pool of real processes on a real broker."""

import asyncio
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from collections import Counter, defaultdict
from contextlib import asynccontextmanager
from pathlib import Path

from drainline.ops.status import read_status
from drainline.protocol.homes import home
from drainline.reading.scan import open_reader, scan
from drainline.wire.events import decode_completion
from drainline.wire.journal import decode_batch

LEASE = "3s"
PATIENCE = 90


async def eventually(probe, what):
    """Return the probe's first true result."""
    deadline = time.monotonic() + PATIENCE
    while True:
        result = probe()
        if result := await result if asyncio.iscoroutine(result) else result:
            return result
        assert time.monotonic() < deadline, f"Timed out waiting for {what}."
        await asyncio.sleep(0.05)


class Service:
    def __init__(self, name, command, env, log, data):
        self.name, self.data, self._log = name, data, log
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command, env=env, stdout=file, stderr=file, cwd=Path(__file__).parent
            )

    @property
    def output(self):
        return self._log.read_text()

    async def says(self, text):
        def said():
            alive = self.process.poll() is None
            assert alive or text in self.output, f"{self.name} exited:\n{self.output}"
            return text in self.output

        await eventually(said, f"{self.name} to say {text!r}")
        return self

    async def exit_code(self):
        try:
            await eventually(lambda: self.process.poll() is not None, f"{self.name} to exit")
        except AssertionError:
            self.process.send_signal(signal.SIGABRT)  # It leaves its stacks in its log.
            self.thaw()
            self.process.wait(PATIENCE)
            raise
        return self.process.returncode

    def freeze(self):
        self.process.send_signal(signal.SIGSTOP)

    def thaw(self):
        self.process.send_signal(signal.SIGCONT)

    def kill(self, *, wipe=False):
        self.process.kill()
        self.process.wait()
        if wipe:
            shutil.rmtree(self.data)


class Deployment:
    def __init__(self, folder, bootstrap, names, log, client, partitions):
        self.folder, self.bootstrap, self.names = folder, bootstrap, names
        self.log, self.client, self.partitions = log, client, partitions
        self.pool = names.pool
        self.services = []
        self.env = {
            **os.environ,
            "DRAINLINE_BOOTSTRAP": bootstrap,
            "PYTHONFAULTHANDLER": "1",
            "TEST_POOL": self.pool,
            "TEST_FOLDER": str(folder),
        }

    def start(self, name, *arguments):
        command = [sys.executable, "-m", "drainline", *arguments]
        log = self.folder / f"{len(self.services)}-{name}.log"
        env = self.env | {"TEST_WORKER": name}
        self.services.append(Service(name, command, env, log, self.folder / name))
        return self.services[-1]

    async def worker(self, name, *options, agent="agent:pool"):
        options = ["--name", name, "--lease", LEASE, "--data", str(self.folder / name), *options]
        return await self.start(name, "worker", agent, *options).says("Ready.")

    async def ledger(self, name="ledger"):
        data = str(self.folder / name)
        return await self.start(name, "ledger", self.pool, "--data", data).says("Ready.")

    async def command(self, verb, *arguments, status=0):
        """Run `drainline VERB POOL ARGUMENTS` to its end, and return all that it printed."""
        command = self.start(verb, *verb.split(), self.pool, *arguments)
        assert await command.exit_code() == status, command.output
        assert "Traceback" not in command.output
        return command.output

    async def fence(self, worker, writer):
        """Between its requests: a commit that crosses a fence may fail with no word of one."""
        worker.freeze()
        try:
            await self.log.fence(writer)
        finally:
            worker.thaw()

    async def status(self):
        return await read_status(self.log, self.names)

    async def owners(self, *names):
        """Wait until exactly these workers own the partitions, and return each one's owner."""

        async def settled():
            owners = [p.owner for p in (await self.status()).partitions]
            shares = Counter(owners)
            even = max(shares.values()) - min(shares.values()) <= 1
            return owners if even and shares.keys() == set(names) else None

        return await eventually(settled, f"{names} to own the partitions")

    async def frontiers_reach_the_end(self):
        async def reached():
            partitions = (await self.status()).partitions
            return all((p.frontier, p.open, p.gaps) == (p.input_end, 0, []) for p in partitions)

        await eventually(reached, "the frontiers to reach the input's end")

    def session_on(self, partition, stem="s"):
        names = (f"{stem}{n}" for n in itertools.count())
        return next(name for name in names if home(name, self.partitions) == partition)

    def open_gate(self, name):
        (self.folder / name).touch()

    def notes(self, what, **facts):
        path = self.folder / "notes.jsonl"
        notes = map(json.loads, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [note for note in notes if note.items() >= {"what": what, **facts}.items()]

    async def noted(self, what, **facts):
        return await eventually(lambda: self.notes(what, **facts), f"a note {what} {facts}")

    async def records(self, topic):
        """Every committed record, as (partition, record)."""
        found = []
        extents = await self.log.extents(topic, range(self.partitions))
        async with open_reader(self.log) as reader:
            for partition, extent in extents.items():
                async for fetch in scan(reader, topic, partition, extent.start, extent.end):
                    found += [(partition, record) for record in fetch.records]
        return found

    async def completions(self):
        return [decode_completion(r.value) for _, r in await self.records(self.names.completions)]

    async def journal(self):
        """Every entry, as (partition, writer, entry), each partition in order."""
        batches = [(p, decode_batch(p, r)) for p, r in await self.records(self.names.journal)]
        return [(p, batch.writer, entry) for p, batch in batches for entry in batch.entries]

    async def acknowledged(self, stage):
        """Wait until an owner has written a policy with this stage into the journal."""

        async def written():
            entries = [entry for _, _, entry in await self.journal() if hasattr(entry, "policy")]
            return any(stage in c.stages for entry in entries for c in entry.policy.cordons)

        await eventually(written, f"the stage {stage}")

    @asynccontextmanager
    async def load(self, sessions=24):
        """Keep sessions busy. At the end, check that each counted 1, 2, 3 with every turn once."""
        load = Load(self.client, [f"load-{n}" for n in range(sessions)])
        try:
            yield load
            await load.finish()
        finally:
            load.cancel()
        outcomes = defaultdict(list)
        for done in await self.completions():
            outcomes[done.session].append((done.turn_id, done.outcome, done.output))
        for session, ids in load.sent.items():
            counts = [(id, outcome, out and out["count"]) for id, outcome, out in outcomes[session]]
            assert counts == [(id, "completed", n) for n, id in enumerate(ids, 1)]
        for session in list(load.sent)[:3]:
            assert (await self.client.session(session)).history == load.sent[session]

    def close(self):
        for service in self.services:
            service.kill()
            print(f"--- {service.name}\n{service.output[-6000:]}")


class Load:
    def __init__(self, client, sessions):
        self.sent = {session: [] for session in sessions}
        self.done = Counter()
        self._client, self._going = client, True
        self._tasks = [asyncio.create_task(self._converse(session)) for session in sessions]

    async def progress(self, turns=3):
        """Wait until every session has completed this many more turns."""
        goal = {session: self.done[session] + turns for session in self.sent}
        await eventually(lambda: all(self.done[s] >= n for s, n in goal.items()), "more turns")

    async def finish(self):
        self._going = False
        await asyncio.wait_for(asyncio.gather(*self._tasks), PATIENCE)

    def cancel(self):
        for task in self._tasks:
            task.cancel()

    async def _converse(self, session):
        while self._going:
            # Two at a time, so that a fault finds queued turns as well as running ones.
            pair = [await self._client.submit(session, {"pause": pause}) for pause in (0.1, 0)]
            self.sent[session] += [handle.id for handle in pair]
            for handle in pair:
                await handle.result()
                self.done[session] += 1
