"""A store in a dict."""

from collections.abc import Iterator, Mapping


class MemoryStore:
    def __init__(self) -> None:
        self._values: dict[bytes, bytes] = {}

    def get(self, key: bytes) -> bytes | None:
        return self._values.get(key)

    def scan(self, prefix: bytes, start: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        cells = self._values.items()
        return iter(
            sorted(each for each in cells if each[0].startswith(prefix) and each[0] >= start)
        )

    def write(self, changes: Mapping[bytes, bytes | None]) -> None:
        for key, value in changes.items():
            if value is None:
                self._values.pop(key, None)
            else:
                self._values[key] = value
