"""The cells that hold other partitions' requests, until the owner has dealt with them."""

import json
from typing import NamedTuple

from drainline.protocol.cells import LETTER, LETTERS, LONG, Cells, session_prefix
from drainline.protocol.entries import Collect, Rescind, Summon


class Address(NamedTuple):
    session: str
    turn_id: str
    run: int
    summons: bool
    """Otherwise it rescinds."""

    @staticmethod
    def of(entry: Summon | Rescind | Collect) -> "Address":
        summons = entry.source is not None if isinstance(entry, Collect) else type(entry) is Summon
        return Address(entry.session, entry.turn_id, entry.run, summons)

    def key(self) -> bytes:
        """A child has one summons at a time, but a rescission may be left from an earlier run."""
        kind = b"s" if self.summons else b"r" + LONG.pack(self.run)
        return session_prefix(self.session) + LETTER + kind + self.turn_id.encode()


class Mailbox:
    def __init__(self, cells: Cells) -> None:
        self._cells = cells

    def has(self, address: Address) -> bool:
        listed = self._cells.get(LETTERS + address.key())
        return listed is not None and Address(*json.loads(listed)[1]) == address

    def summons(self, session: str, turn_id: str) -> Summon | None:
        data = self._cells.get(Address(session, turn_id, 0, True).key())
        return None if data is None else Summon(**json.loads(data)[1])

    def addresses(self) -> list[Address]:
        """Each parent's summonses are in the order of its calls."""
        listed = sorted(json.loads(value) for _, value in self._cells.scan(LETTERS))
        return [Address(*address) for _, address in listed]

    def put(self, letter: Summon | Rescind) -> None:
        address = Address.of(letter)
        order = [letter.at, letter.number] if isinstance(letter, Summon) else []
        self._cells.put(address.key(), json.dumps([type(letter).__name__, vars(letter)]).encode())
        self._cells.put(LETTERS + address.key(), json.dumps([order, address]).encode())

    def install(self, data: bytes) -> None:
        kind, fields = json.loads(data)
        self.put(Summon(**fields) if kind == "Summon" else Rescind(**fields))

    def remove(self, address: Address) -> None:
        self._cells.put(address.key(), None)
        self._cells.put(LETTERS + address.key(), None)
