"""A path, or a file that is open already."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from drainline.errors import InvalidInput

File = str | os.PathLike[str] | BinaryIO


@contextmanager
def reading(file: File) -> Iterator[BinaryIO]:
    if isinstance(file, str | os.PathLike):
        if not Path(file).exists():
            raise InvalidInput(
                f"There is no file {file}. Make one with `drainline session export`."
            )
        with open(file, "rb") as opened:
            yield opened
    else:
        yield file


@contextmanager
def writing(file: File) -> Iterator[BinaryIO]:
    """A path gets the whole of what was written, readable by its owner alone, or is untouched."""
    if not isinstance(file, str | os.PathLike):
        yield file
        return
    path = Path(file)
    if path.exists() and not path.is_file():
        with path.open("wb") as device:
            yield device
        return
    path = path.resolve()
    try:
        handle, name = tempfile.mkstemp(dir=path.parent, prefix=".drainline-")
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}. Name another file.") from None
    try:
        with open(handle, "wb") as opened:
            yield opened
            opened.flush()
            os.fsync(handle)
        os.replace(name, path)
    finally:
        Path(name).unlink(missing_ok=True)
