"""What a client has while it is open, and shares with its handles."""

from collections.abc import Sequence
from dataclasses import dataclass

from drainline.client.chunkfeeds import ChunkFeeds
from drainline.client.inbox import Inbox
from drainline.client.lookups import Lookups
from drainline.client.requests import Requests
from drainline.client.tasks import Tasks
from drainline.errors import InvalidInput
from drainline.ports import Log
from drainline.protocol import levels
from drainline.protocol.control.state import Settings
from drainline.protocol.events import Request, Schedule, Submission
from drainline.reading.owners import Owners
from drainline.wire import turns
from drainline.wire.names import Names


@dataclass
class Link:
    log: Log
    names: Names
    settings: Settings
    owners: Owners
    inbox: Inbox
    lookups: Lookups
    requests: Requests
    chunks: ChunkFeeds
    tasks: Tasks
    schema_ids: Sequence[int]
    """With which turns are framed, if there is a registry."""

    def encode(self, sent: Submission | Request | Schedule) -> bytes:
        newer = sent.needs_format_2 if isinstance(sent, Submission) else isinstance(sent, Schedule)
        if newer and (level := self.owners.control.state.level) == levels.FIRST:
            raise InvalidInput(levels.refusal("A named handler or a timer", level, self.names.pool))
        return turns.encode(sent, self.settings.format, self.schema_ids)
