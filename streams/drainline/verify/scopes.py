"""What a scope, as the journal writes it, covers."""

from drainline.verify.records import Plain


def covers_process(scope: Plain, worker: str, process: str) -> bool:
    named = (scope["kind"], scope["name"]) == ("worker", worker)
    return named and process in (scope["processes"] or [process])


def covers_session(scope: Plain, partition: int, session: str) -> bool:
    if scope["kind"] == "session":
        return bool(scope["name"] == session)
    return scope["kind"] == "pool" or partition in scope["partitions"]


def covers_version(scope: Plain, version: str | None) -> bool:
    return (scope["kind"], scope["name"]) == ("version", version)
