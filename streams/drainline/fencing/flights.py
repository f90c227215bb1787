"""The requests that a service's processes have in flight, each a locked file."""

import asyncio
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import BinaryIO

from drainline.fencing.claims import Claim
from drainline.fencing.directory import FenceDirectory, Folder, digest, try_lock, unlock


@asynccontextmanager
async def flight(fence: FenceDirectory, claim: Claim) -> AsyncIterator[Folder]:
    """Raise the mark, wait out requests with a lower token or the same key, and hold off others.

    The mark rises before the wait, so a zombie cannot starve its successor with new requests.
    """
    folder = fence.folder(claim.session)
    key = uuid.uuid4().hex if claim.key is None else digest(claim.key)
    for pause in fence.pauses(claim.session, "an earlier request"):
        await asyncio.sleep(pause)
        if held := await asyncio.to_thread(_try_enter, folder, claim, key):
            try:
                yield folder
            finally:
                unlock(held)
            return


def _try_enter(folder: Folder, claim: Claim, key: str) -> BinaryIO | None:
    with folder.lock() as is_free:
        if not is_free:
            folder.refuse_stale(claim)
            return None
        folder.raise_mark(claim)
        for path in list(folder.path.glob("flight_*")):
            if ended := try_lock(path):
                path.unlink()
                unlock(ended)
            elif int(path.name.split("_")[1]) < claim.token:
                return None
        # A request with the same token and key holds this very file.
        return try_lock(folder.path / f"flight_{claim.token}_{key}")
