"""A script that kills its process group once its parent has died, however that happened.

Arguments: the parent's process id, then any temporary directories to remove.
"""

import os
import shutil
import signal
import sys
import time


def main(parent: int, directories: list[str]) -> None:
    # The kernel sends SIGHUP to an orphaned group if a member is frozen.
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    os.close(sys.stdout.fileno())  # Tells the parent that the guard is on duty.
    # Polled, because the parent's forks would hold a pipe open.
    while os.getppid() == parent:
        time.sleep(0.1)
    group = os.getpgrp()
    if os.fork():
        signal.pause()
    os.setsid()  # Leave the group, to survive it and clean up.
    os.killpg(group, signal.SIGKILL)
    time.sleep(0.2)  # Let the group's last writes land.
    for directory in directories:
        shutil.rmtree(directory, ignore_errors=True)


if __name__ == "__main__":
    main(int(sys.argv[1]), sys.argv[2:])
