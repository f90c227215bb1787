"""Where schemas/ and topics/ are: inside an installed package, or at the top of a checkout."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parent.parent


def folder(name: str) -> Path:
    packaged = _PACKAGE / "_definitions" / name
    return packaged if packaged.is_dir() else _PACKAGE.parent.parent / name
