"""Send turns to a pool and wait for their outcomes."""

from drainline.client.client import Client
from drainline.client.handle import TurnHandle
from drainline.client.requests import Delivery
from drainline.client.sync import SyncClient, SyncTurnHandle
from drainline.client.transcript import Chunk, Transcript

__all__ = [
    "Chunk",
    "Client",
    "Delivery",
    "SyncClient",
    "SyncTurnHandle",
    "Transcript",
    "TurnHandle",
]
