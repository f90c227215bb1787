"""What a client has while it is open, and shares with its handles."""

from dataclasses import dataclass

from drainline.client.chunkfeeds import ChunkFeeds
from drainline.client.inbox import Inbox
from drainline.client.lookups import Lookups
from drainline.client.requests import Requests
from drainline.client.tasks import Tasks
from drainline.ports import Log
from drainline.protocol.control.state import Settings
from drainline.reading.owners import Owners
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
    schema_id: int | None
    """With which turns are framed, if there is a registry."""
