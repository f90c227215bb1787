import io
import os
import signal
import subprocess
import sys

import pytest

from drainline.authoring.effect import Happened, NotHappened
from drainline.fencing import FenceTimeout, FileFence, OutcomeUnknown, StaleToken
from tests.fencing.resources import effect

# Sends itself a signal before its nth flush to disk, which is between any two durable steps.
WRITER = """
import itertools, os, sys
from drainline.authoring.effect import Effect
from drainline.fencing import FileFence

directory, path, number, nth = sys.argv[1:]
flush, count = os.fsync, itertools.count()
def fsync(descriptor):
    if next(count) == int(nth):
        os.kill(os.getpid(), int(number))
    flush(descriptor)
os.fsync = fsync
FileFence(directory).run(path, Effect("s", 1, "k"), lambda file: file.write(b"new"))
"""


def writer(directory, path, number, nth):
    return subprocess.Popen([sys.executable, "-c", WRITER, directory, path, str(number), str(nth)])


def test_a_crash_at_any_point_is_reconciled_truly(tmp_path):
    seen = []
    while True:
        folder = tmp_path / str(len(seen))
        folder.mkdir()
        (folder / "file").write_text("old")
        if writer(folder / "fence", folder / "file", int(signal.SIGKILL), len(seen)).wait() == 0:
            break
        try:
            answer = FileFence(folder / "fence").reconciler()(effect(2, "k"))
        except NotHappened:
            answer = None
        seen.append((answer, (folder / "file").read_text()))
        assert sorted(os.listdir(folder)) == ["fence", "file"]
    assert set(seen) == {(None, "old"), (Happened(3), "new")}


def test_a_crash_whose_traces_were_overwritten_is_unknown(file, monkeypatch):
    def die(*_):
        raise SystemExit

    with monkeypatch.context() as patch, pytest.raises(SystemExit):
        patch.setattr("drainline.fencing.directory.Folder.keep", die)
        file.add(effect(1, "k"), "a")
    file.add(effect(1, session="stranger"), "b")
    with pytest.raises(OutcomeUnknown):
        file.reconcile(2, "k")


def test_a_frozen_holder_times_the_successor_out(file):
    file.add(effect(1), "old")
    impatient = FileFence(file.fence.directory, timeout="50ms").reconciler()
    with writer(file.fence.directory, file.path, int(signal.SIGSTOP), 0) as zombie:
        try:
            os.waitpid(zombie.pid, os.WUNTRACED)
            with pytest.raises(FenceTimeout, match="stays unknown"):
                impatient(effect(2, "k"))
            with pytest.raises(StaleToken):
                impatient(effect(0, "k"))
            file.add(effect(1, session="stranger"), "unhindered")
        finally:
            zombie.send_signal(signal.SIGCONT)
    assert impatient(effect(3, "k")) == Happened(3)


def test_a_failed_action_leaves_the_old_file(file):
    file.add(effect(1), "old")
    with pytest.raises(ZeroDivisionError):
        file.fence.run(file.path, effect(1, "k"), lambda out: out.write(b"new") / 0)
    assert file.words() == ["old"]
    assert sorted(os.listdir(file.path.parent)) == ["fence", "words"]
    with pytest.raises(NotHappened):
        file.reconcile(2, "k")


def test_a_link_and_a_mode_survive(file, tmp_path):
    def write_text(out):
        with io.TextIOWrapper(out) as text:
            text.write("new")

    file.path.touch(0o600)
    (tmp_path / "link").symlink_to(file.path)
    file.fence.run(tmp_path / "link", effect(1), write_text)
    assert (file.words(), file.path.stat().st_mode & 0o777) == (["new"], 0o600)


def test_a_damaged_mark_does_not_open_the_fence(file):
    file.add(effect(5), "a")
    next(file.fence.directory.glob("*/mark")).write_text("")
    with pytest.raises(OutcomeUnknown, match="damaged"):
        file.add(effect(1), "zombie")
    assert file.words() == ["a"]
