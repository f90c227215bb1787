import json
import os
import signal
import subprocess
from contextlib import suppress

import psutil
import pytest

from drainline.authoring.turn import Session
from drainline.errors import InvalidInput
from drainline.fencing import ProcessFence, StaleToken
from drainline.fencing.procfs import Process
from tests.fencing.resources import effect

SLEEP = ["sleep", "60"]


def owner(token, session="a/../\0\n"):
    return Session(session, token, None)


@pytest.fixture
def fence(tmp_path):
    return ProcessFence(tmp_path)


@pytest.fixture
def mine():
    """Ends the children that it is given, and those whose pids they print."""
    children, others = [], []

    def keep(child):
        children.append(child)
        if child.stdout:
            others.append(psutil.Process(int(child.stdout.readline())))
            return child, others[-1]
        return child

    yield keep
    for process in others:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for child in children:
        with child:
            child.kill()


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def edit_entry(fence, **changes):
    (path,) = fence.directory.glob("*/process-*")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def test_only_the_successor_starts_and_stops(fence, mine, tmp_path):
    old = mine(fence.start(owner(2**53), SLEEP))
    stranger = mine(fence.start(owner(1, "other"), SLEEP))
    assert fence.stop(owner(2**53 + 1)) == [old.pid]
    assert old.poll() == -signal.SIGTERM

    new = mine(fence.start(owner(2**53 + 1), SLEEP))
    with pytest.raises(StaleToken):
        fence.stop(owner(2**53))
    with pytest.raises(StaleToken):
        fence.start(owner(2**53), ["touch", tmp_path / "started"])
    with pytest.raises(StaleToken):
        fence.register(owner(2**53), stranger.pid)
    assert (new.poll(), stranger.poll(), (tmp_path / "started").exists()) == (None, None, False)
    assert fence.stop(owner(2**53 + 1)) == [new.pid]
    assert fence.stop(owner(2**53 + 1)) == []


def test_a_registered_group_that_ignores_sigterm_is_killed(fence, mine):
    script = "(trap '' TERM; exec sh -c 'echo $$; exec sleep 60') & wait"
    leader, child = mine(
        subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, start_new_session=True)
    )
    fence.register(effect(1), leader.pid)
    assert fence.stop(effect(2), grace="50ms") == sorted([leader.pid, child.pid])
    assert has_ended(child)


def test_a_group_is_stopped_after_its_leader_has_gone(fence, mine):
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    script = "exec 3<&0; sh -c 'echo $$; read line <&3' &"
    leader, orphan = mine(fence.start(owner(1), ["sh", "-c", script], **options))
    leader.wait()
    assert fence.stop(owner(2)) == [orphan.pid]
    assert has_ended(orphan)


def test_a_process_is_found_if_its_starter_died_before_recording_it(fence, mine):
    command = ["sh", "-c", "echo $$; read line"]
    child, _ = mine(fence.start(owner(1), command, stdin=subprocess.PIPE, stdout=subprocess.PIPE))
    edit_entry(fence, pid=None)
    assert fence.stop(owner(2)) == [child.pid]


@pytest.mark.parametrize("change", [{"started": 1}, {"boot": "earlier"}, {"namespace": "other"}])
def test_a_reused_pid_is_not_hit(fence, mine, change):
    heir = mine(subprocess.Popen(SLEEP, start_new_session=True))
    fence.register(owner(1), heir.pid)
    edit_entry(fence, **change)
    assert fence.stop(owner(2)) == []
    assert heir.poll() is None


@pytest.mark.parametrize("has_pidfd", [True, False])
def test_a_signal_goes_only_to_the_process_that_was_seen(mine, monkeypatch, has_pidfd):
    if not has_pidfd:
        monkeypatch.delattr(os, "pidfd_open", raising=False)
    child = mine(subprocess.Popen(SLEEP))
    seen = Process.find(child.pid)
    Process(child.pid, seen.started - 1).signal(signal.SIGKILL)
    seen.signal(signal.SIGTERM)
    assert child.wait() == -signal.SIGTERM


def test_racing_owners_never_stop_the_newest(fence, mine, threads):
    def take_over(token):
        with suppress(StaleToken):
            fence.stop(owner(token))
            return mine(fence.start(owner(token), SLEEP))

    *_, newest = threads.map(take_over, range(8))
    assert newest.poll() is None
    assert fence.stop(owner(7)) == [newest.pid]


def test_only_the_leader_of_another_group_is_registered(fence, mine):
    follower = mine(subprocess.Popen(SLEEP))
    for pid in (follower.pid, os.getpid(), 0, -1, "self"):
        with pytest.raises(InvalidInput):
            fence.register(owner(1), pid)
    with pytest.raises(FileNotFoundError):
        fence.start(owner(1), [fence.directory / "missing"])
    assert list(fence.directory.glob("*/process-*")) == []
