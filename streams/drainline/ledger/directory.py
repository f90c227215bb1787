"""Where a ledger keeps its RocksDB files."""

import re
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import quote

from drainline import locks
from drainline.errors import InvalidInput, StoreError
from drainline.wire.journal import STORE_FORMAT


@contextmanager
def claim_directory(data: Path | None, pool_id: str) -> Iterator[Path]:
    """Lock a directory under `data` that no other pool, or other format, has ever used."""
    with ExitStack() as stack:
        try:
            if data is None:
                data = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="drainline-")))
            directory = data.absolute() / f"ledger-{quote(pool_id, safe='')}-{STORE_FORMAT}"
            stack.enter_context(locks.hold(directory / "lock"))
        except BlockingIOError:
            raise InvalidInput(
                f"Another ledger of this pool is using {data}. Give each its own `--data`."
            ) from None
        except OSError as error:
            raise InvalidInput(
                f"The ledger cannot keep its data in {data or 'a temporary directory'}: "
                f"{error.strerror}. Give `--data` a directory that it may write, with free space."
            ) from None
        try:
            yield directory
        except Exception as error:  # rocksdict raises plain Exception for everything.
            if failure := re.search(r"IO error: [^\n]*?(?=\. |$)", str(error)):
                raise StoreError(
                    f"The ledger's table in {directory} failed ({failure[0]}). Check the disk and "
                    "its free space, then restart."
                ) from None
            raise
