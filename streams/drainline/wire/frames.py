"""A series of values, cut into slices that fit records whatever the values' sizes."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

_LENGTH = 4


class Slice(NamedTuple):
    start: int
    last: bool
    data: bytes


def slices(values: Iterable[bytes], size: int) -> Iterator[Slice]:
    buffer, start = bytearray(), 0
    for value in values:
        buffer += len(value).to_bytes(_LENGTH) + value
        while len(buffer) > size:
            yield Slice(start, False, bytes(buffer[:size]))
            del buffer[:size]
            start += size
    yield Slice(start, True, bytes(buffer))


class Joiner:
    def __init__(self) -> None:
        self.position = 0
        """Where the next slice must start."""
        self._buffer = bytearray()

    def add(self, data: bytes) -> list[bytes]:
        """The values that this slice completes."""
        self.position += len(data)
        buffer, values = self._buffer, []
        buffer += data
        while len(buffer) >= (end := _LENGTH + int.from_bytes(buffer[:_LENGTH])):
            values.append(bytes(buffer[_LENGTH:end]))
            del buffer[:end]
        return values
