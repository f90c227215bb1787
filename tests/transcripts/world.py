"""A cluster of lists, and the commands of a transcript."""

import json
from contextlib import suppress
from string import digits

from drainline.ports import Record
from drainline.protocol import durations, fold
from drainline.protocol.control import fold as control
from drainline.protocol.control.commands import Command
from drainline.protocol.control.state import ControlState
from drainline.protocol.decide.turns import Ending
from drainline.protocol.engine.inputs import Input
from drainline.protocol.engine.ready import Transaction
from drainline.protocol.entries import Batch, Dismiss, Intent, Wait
from drainline.protocol.events import COMPLETED, RETRY, SIGNAL, Request, Submission
from drainline.protocol.state import PartitionState
from drainline.wire.journal import encode_batch
from tests.transcripts.wording import describe
from tests.transcripts.worker import HOLDS, Worker


class World:
    def __init__(self) -> None:
        self.now = 1_000_000
        self.journal: list[Record] = []
        self.batches: list[Batch] = []
        self.input: list[Input] = []
        self.commands: list[tuple[int, Command]] = []
        self.fenced: set[str] = set()
        self.owners: tuple[str, ...] = ()
        self.borrowers: tuple[str, ...] = ()
        self.workers: dict[str, Worker] = {}
        self.state, self.control = PartitionState(0), ControlState()
        """As any reader folds them."""
        self.transitions = set()
        self.output: list[str] = []
        self._hidden = {"Beat", "Intake"}
        self.record(Command("init", pool_id="pool", partition_count=1, format="json", level=2))

    # Workers and their groups.

    def start(self, name, version="v1", room=1 << 20):
        self.workers[name] = Worker(self, name, version, int(room))

    def assign(self, *names):
        """The owners' group gives the partition to these. Two stand for a group in flux."""
        self.owners = names

    def borrow(self, *names):
        """The groups of their own versions give the partition to these."""
        self.borrowers = names

    def hold(self, name, *what):
        """Keep back some of `HOLDS` from a worker. With none named, it is frozen."""
        assert set(what) <= HOLDS, what
        self.workers[name].held |= set(what) or HOLDS

    def free(self, name, *what):
        assert set(what) <= self.workers[name].held, what
        self.workers[name].held -= set(what) or HOLDS

    def disconnect(self, name):
        """The worker's writer ends, and a commit that was held back is lost."""
        self.workers[name].end_writer()

    def grow(self, name):
        """The worker's disk says that the partition takes a while to load."""
        self.workers[name]._disk.growth.base = 64 << 20

    # Clients and operators.

    def send(self, turn, input=None):
        """Handlers take no input, and refuse a turn that has any."""
        self._append(turn, Submission(json.dumps(input), turn))

    def signal(self, turn, name, wait_id=None):
        self._append(turn, Request(SIGNAL, turn, name, wait_id=wait_id))

    def retry(self, turn):
        self._append(turn, Request(RETRY, turn))

    def operator(self, action, **fields):
        for name, text in fields.items():
            with suppress(ValueError):
                fields[name] = json.loads(text)
        self.output.append(self.record(Command(action, **fields)).detail)

    # Handlers, which run until they are told to do something.

    def finish(self, name, turn, outcome=COMPLETED):
        self.workers[name].end(turn, Ending(outcome))

    def intend(self, name, turn, effect):
        self.workers[name].mark(turn, Intent, effect, effect, "key", "[]", self.now)

    def wait(self, name, turn, signal):
        self.workers[name].mark(turn, Wait, signal, signal, "null", None)

    # Time, and looking.

    def sleep(self, duration):
        until = self.now + durations.to_ms(duration, "The time")
        while self.now < until:
            alarms = [at for worker in self.workers.values() for at in worker.alarms]
            self.now = min([until, *(at for at in alarms if at > self.now)])
            self.settle()

    def reveal(self, kind):
        self._hidden.remove(kind)

    def conceal(self, kind):
        self._hidden.add(kind)

    def show(self):
        state = self.state
        facts = [f"{state.owner or 'nobody'} owns epoch {state.epoch}"]
        facts += [f"{keeper} keeps {session}" for session, keeper in state.keepers.items()]
        facts += [
            f"{turn.turn_id} {turn.status}" + f" after {turn.crashes} crash" * bool(turn.crashes)
            for turn in state.turns.values()
        ]
        self.output.append("; ".join(facts))

    # What is not a command.

    def settle(self):
        for _ in range(10_000):
            if not any(worker.step() for worker in self.workers.values()):
                for worker in self.workers.values():
                    worker.check_agrees()
                return
        raise AssertionError(f"The engines never come to rest: {self.output[-10:]}")

    def record(self, command):
        self.commands.append((self.now, command))
        return control.apply(
            self.control, self.control.offset, *self.commands[-1]
        ).raise_if_refused()

    def commit(self, writer: str, transaction: Transaction) -> list[int]:
        first, said = len(self.journal), []
        for _, batch in transaction.batches:
            data = encode_batch(batch)
            self.journal.append(Record(len(self.journal), writer.encode(), data, self.now))
            self.batches.append(batch)
            for entry in batch.entries:
                void = not fold.apply(self.state, writer, entry)
                said += [words + " VOID" * void for words in self._words(entry)]
        if said:
            self.output.append(f"{writer} commits {' '.join(said)}")
        for _, batch in transaction.batches:
            refusals = (each for each in batch.entries if isinstance(each, Dismiss) and each.reason)
            self.output += [f"  {refusal.reason}" for refusal in refusals]
        for event, _, _ in transaction.events:
            if event.turn_id:
                self.output.append(f"  with the event: {event.turn_id} {event.outcome}")
        return list(range(first, len(self.journal)))

    def summary(self, transaction: Transaction) -> str:
        entries = (entry for _, batch in transaction.batches for entry in batch.entries)
        return " ".join(words for entry in entries for words in self._words(entry))

    def _words(self, entry) -> list[str]:
        hidden = type(entry).__name__ in self._hidden
        return [] if hidden else [describe(entry, self.input)]

    def _append(self, turn, sent):
        self.input.append(Input(len(self.input), self.now, turn.rstrip(digits), sent))
