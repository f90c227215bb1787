"""How far the input is ahead of its readers."""

import asyncio
from collections.abc import Callable, Collection

from drainline.errors import ClusterError
from drainline.ports import Log

_PATIENCE = 2.0
"""Well within a scrape's timeout."""


async def unread_offsets(
    log: Log, topic: str, partitions: Collection[int], position: Callable[[int], int]
) -> dict[int, int]:
    """Offsets from each position to the end. Empty if the cluster does not answer promptly."""
    try:
        async with asyncio.timeout(_PATIENCE):
            extents = await log.extents(topic, list(partitions))
    except (TimeoutError, ClusterError):
        return {}
    return {p: max(0, e.stable - max(e.start, position(p))) for p, e in extents.items()}
