"""`drainline upgrade` on pools that release 1 has created, and what waits for it."""

import asyncio
import json
import re
import shutil
import signal
from contextlib import AsyncExitStack

import pytest
from typer.testing import CliRunner

from drainline import Operator
from drainline.cli.app import app
from drainline.errors import ClusterError, InvalidInput, OlderProcess
from drainline.kafka import Connection
from drainline.ops.init import init_pool
from drainline.ops.upgrade import upgrade_pool
from drainline.protocol.control.commands import Command
from drainline.protocol.control.upgrades import ANNOUNCEMENT
from drainline.protocol.entries import Image
from drainline.reading.control import Control, open_control
from drainline.wire import definitions, exports, topics
from drainline.wire.names import Names
from tests.kafka.common import delete_topic
from tests.upgrade.rig import HERE, NEWER, Site, ended, open_site

ADDED = """
purpose = "What format 2 adds."
partitions = "pool"
level = 2
[config]
"cleanup.policy" = "delete"
[access]
worker = ["Write"]
"""


@pytest.fixture
async def site(tmp_path, bootstrap, pool_name):
    async with open_site(tmp_path, bootstrap, pool_name, 1) as site:
        site.connection = Connection.resolve(bootstrap, {})
        yield site


@pytest.fixture
def added_topic(tmp_path, monkeypatch):
    folder = shutil.copytree(definitions.folder("topics"), tmp_path / "topics")
    (folder / "added.toml").write_text(ADDED)
    monkeypatch.setattr(topics, "folder", lambda _: folder)
    topics.specs.cache_clear()
    yield
    topics.specs.cache_clear()


async def upgrade(site, *options):
    arguments = ["upgrade", site.pool, "--bootstrap", site.bootstrap, *options]
    done = await asyncio.to_thread(CliRunner().invoke, app, arguments, catch_exceptions=False)
    assert done.exit_code == 0, done.output
    return done.output


def hello(name, process, reason=None):
    return Command(
        "hello", name, reason, worker=name, process=process, writer=process, version="default"
    )


async def test_only_the_upgrade_itself_creates_what_its_level_adds(site, added_topic):
    topic, before = f"{site.pool}.added", await site.ends()
    acl = re.compile(rf"worker +Topic +{topic} +literal +Write")
    assert (await init_pool(site.connection, site.pool)).created == []
    planned = await upgrade(site, "--dry-run")
    assert f"Would create {topic}" in planned and acl.search(planned)
    assert (await site.log.admin().layouts([topic]), await site.ends()) == ({}, before)

    done = await upgrade(site)
    assert f"Created {topic}" in done and acl.search(done)
    [journal] = [line.split() for line in done.splitlines() if ".journal" in line]
    assert (journal[0], journal[4:]) == ("operator", ["Alter"])
    assert list(await site.log.admin().layouts([topic])) == [topic]
    after = await site.ends()
    assert json.loads(await upgrade(site, "--json")) == {
        "pool": site.pool,
        "was": 2,
        "format": 2,
        "changed": False,
        "topics": [],
        "acls": [],
    }
    assert await site.ends() == after != before


async def test_a_dead_older_worker_stops_the_upgrade_until_it_is_fenced(site):
    async with open_control(site.log, site.names) as control:
        for process, reason in (("a", None), ("b", None), ("c", ANNOUNCEMENT)):
            await control.send(hello("w1", site.names.writer(process, 1), reason))
    before = await site.ends()
    for dry_run in (True, False):
        with pytest.raises(OlderProcess, match=r": worker w1\. .* fence .* stops the newer"):
            await upgrade_pool(site.connection, site.pool, by="ann", dry_run=dry_run)
    assert await site.ends() == before
    await site.new.command("fence", "--worker", "w1")
    assert "went from format 1 to 2" in await upgrade(site)


async def test_a_hello_that_overtakes_the_command_refuses_it_for_every_reader(site, monkeypatch):
    send, workers = Control.send, []

    async def overtaken(control, command):
        workers.append(await site.old.worker("late"))
        return await send(control, command)

    with monkeypatch.context() as patch, pytest.raises(OlderProcess, match=r"late\. They started"):
        patch.setattr(Control, "send", overtaken)
        await upgrade_pool(site.connection, site.pool, by="ann")
    assert NEWER in await ended(workers[0], 1)
    status = await site.status()
    assert (status.format, [each.result for each in status.refused]) == (1, ["older-process"])

    async with Operator.on_log(site.log, site.pool) as operator:
        await operator.fence(worker="late")
    assert "went from format 1 to 2" in await upgrade(site)
    await site.new.command("verify")


async def test_what_only_format_2_holds_is_refused_before_any_session_is_sent(site):
    orphan = dict.fromkeys(("turn_id", "outcome", "id", "name", "key"), "x")
    orphans = json.dumps([orphan | {"result": 1, "about": None}]).encode()
    images = Image("plain", used_at=1), Image("told", used_at=1, orphans=orphans)
    path, before = site.folder / "sessions.jsonl", await site.ends()
    path.write_bytes(
        b"".join([exports.opening("other", 1, 2), *map(exports.line, images), exports.closing()])
    )
    async with Operator.on_log(site.log, site.pool) as operator:
        with pytest.raises(InvalidInput, match=f"'told' has orphaned .* upgrade {site.pool}`"):
            await operator.import_sessions(path)
    assert await site.ends() == before


async def test_the_upgrade_does_not_replace_a_deleted_journal(site):
    async with open_control(site.log, site.names) as control:
        turns, journal = [await site.log.topic(t) for t in (site.names.turns, site.names.journal)]
        await control.send(Command("bind", turns_id=turns.id, journal_id=journal.id))
    await delete_topic(site.bootstrap, site.log, site.names.journal)
    with pytest.raises(ClusterError, match="journal was deleted"):
        await upgrade_pool(site.connection, site.pool, by="ann")
    assert not await site.log.admin().layouts([site.names.journal])


@pytest.mark.slow
async def test_dev_upgrades_the_pool_that_release_1_left_in_its_data_folder(tmp_path, pool_name):
    site = Site(tmp_path, "", Names(pool_name), None, 0)
    options = f"{HERE / 'till.py'}:pool", "--port", "0", "--console-port", "0"
    async with AsyncExitStack() as stack:
        stack.callback(site.close)
        for count, side in enumerate((site.old, site.new), 1):
            dev = side.start("dev", "dev", *options, "--data", str(tmp_path / "broker"))
            await dev.says("Ctrl-C stops")
            where = "--bootstrap", re.search(r"--bootstrap (\S+)", dev.output)[1]
            assert f'"count": {count}' in await side.command("send", "s", "{}", "--wait", *where)
            dev.process.send_signal(signal.SIGINT)
            output = await ended(dev)
    assert f"Upgraded pool {pool_name} to format 2." in output and "drainline upgrade" not in output
