import resource


def fill_disk(process, room=0):
    """From now on this process can write no file beyond `room` bytes. That needs no privileges."""
    resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (room, room))
