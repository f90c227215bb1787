"""The owner's side of the calls to its partition.

A child needs an input offset, so the owner puts a record for it on the turns topic. That record
only names a summons in the journal, so a forged one or a copy gets nothing.
"""

from collections import deque
from collections.abc import Callable

from drainline.protocol import levels
from drainline.protocol.engine.agenda import Agenda, Routine, Steps
from drainline.protocol.engine.expiries import Expiries
from drainline.protocol.engine.replica import Replica
from drainline.protocol.entries import Beat, Cancel, Collect, Rescind, Summon
from drainline.protocol.events import CALL, Request
from drainline.protocol.mailbox import Address

_STRIDE = 200


class Children(Routine):
    def __init__(self, agenda: Agenda, replica: Replica, cancel: Callable[[Cancel], None]) -> None:
        super().__init__(self._has_work, self._work)
        self._agenda, self._replica, self._cancel = agenda, replica, cancel
        self._mailbox = replica.contents.mailbox
        self._unopened: deque[Address] = deque()
        self._unsure = False
        """Whether some summonses may have a record on its way, and others not."""
        self._timeouts = Expiries(agenda, replica.partition)
        self.take_stock()
        for offset in replica.state.turns:
            self.watch(offset)

    def note(self, letter: Summon | Rescind) -> None:
        self._unopened.append(Address.of(letter))

    def take_stock(self) -> None:
        """After another owner, or once input is lost."""
        self._unsure = bool(self._mailbox.addresses())

    def watch(self, offset: int) -> None:
        """Cancel this admitted or held turn in time, if it is a child."""
        turns = self._replica.state.turns
        if (turn := turns.get(offset)) and turn.depth and turn.expires_at is not None:
            self._timeouts.add(turn.expires_at, offset, turns)

    def _has_work(self) -> bool:
        has_mail = self._unsure or bool(self._unopened)
        may_open = self._replica.state.policy.level > levels.FIRST
        return self._timeouts.is_due() or (has_mail and may_open)

    def _work(self) -> Steps[None]:
        replica, rung = self._replica, False
        while self._unsure:
            self._unsure = False
            yield from replica.read_input()
            self._unopened = deque(self._mailbox.addresses())
        for _ in range(_STRIDE):
            if self._timeouts.is_due():
                self._cancel_open(self._timeouts.pop())
            elif not self._unopened:
                break
            elif self._mailbox.has(address := self._unopened.popleft()):
                rung |= address.summons
                (self._ring if address.summons else self._rescind)(address)
        if rung:
            replica.write(Beat())  # A transaction needs an entry.
        if self._has_work():
            yield from self._agenda.give_way(replica.partition)

    def _ring(self, address: Address) -> None:
        replica, record = self._replica, Request(CALL, address.turn_id)
        replica.commits.next.turns.append((replica.partition, address.session, record))

    def _rescind(self, address: Address) -> None:
        """One whose child has yet to be admitted is collected along with the summons."""
        if self._mailbox.has(address._replace(summons=True)):
            return
        state, contents = self._replica.state, self._replica.contents
        self._replica.write(Collect(address.session, address.turn_id, address.run))
        seen = contents.remembered(address.session, address.turn_id)
        turn = contents.open_turn(state, seen.offset) if seen else None
        if turn and (caller := contents.caller(turn)) and caller.offset == address.run:
            self._cancel_open(turn.offset)

    def _cancel_open(self, offset: int) -> None:
        turn = self._replica.contents.open_turn(self._replica.state, offset)
        if turn is not None and not turn.cancelled:
            self._cancel(Cancel(offset))
