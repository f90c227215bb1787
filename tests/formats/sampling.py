"""`make samples` rewrites the samples of unreleased formats. `ARGS=--release` freezes them too."""

import argparse
import json
import logging
from contextlib import suppress
from pathlib import Path

from drainline.wire import avro
from drainline.wire.definitions import folder
from tests.formats import disk
from tests.formats.kinds import KINDS, described, examples

SAMPLES = Path(__file__).with_name("samples")


def version(name):
    return avro.load("partition" if name == "disk" else name)["version"]


def frozen(name, number=None):
    """Where a version's schema is kept once it is released."""
    name = "partition" if name == "disk" else name
    return folder("schemas") / "released" / f"{name}.{number or version(name)}.avsc"


def path(name, number=None):
    return SAMPLES / f"{name}.{number or version(name)}.jsonl"


def read(name, number=None):
    return [json.loads(line) for line in path(name, number).read_bytes().splitlines()]


def present(name):
    """The samples of what this code writes."""
    if name == "disk":
        journal = None
        with suppress(Exception):  # Each recording differs, so keep the old one while it serves.
            old = read(name)[0]["journal"]
            journal = old if disk.sessions(disk.fold(old)) == disk.SESSIONS else None
        journal = journal or disk.record_journal()
        cells = disk.cells(disk.fold(journal))
        return [{"journal": journal, "sessions": disk.SESSIONS, "cells": cells}]
    return [
        {"about": about, "encoding": label, "hex": encode(value).hex(), "value": described(value)}
        for about, value in examples(name)
        for label, encode in KINDS[name].encodings.items()
    ]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--release", action="store_true")
    release = parser.parse_args(arguments).release
    unreleased = [name for name in (*KINDS, "disk") if not frozen(name).exists()]
    for name in unreleased:
        lines = [json.dumps(sample, sort_keys=True) + "\n" for sample in present(name)]
        path(name).write_text("".join(lines))
        print(f"Wrote {path(name).name}")
    for name in KINDS.keys() & unreleased if release else ():
        frozen(name).parent.mkdir(exist_ok=True)
        frozen(name).write_text(json.dumps(avro.load(name), indent=2) + "\n")
        print(f"Released {frozen(name).name}")


if __name__ == "__main__":
    logging.disable()  # The recorded pool has a crash and a failed turn.
    main()
