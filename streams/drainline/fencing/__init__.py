"""The resource's side of fencing.

A resource keeps the highest token of each session and checks it atomically with the action. It
accepts an equal token, which the concurrent effects of one attempt share, and refuses a lower one.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from drainline.errors import FenceTimeout as FenceTimeout
from drainline.errors import OutcomeUnknown as OutcomeUnknown
from drainline.errors import StaleToken as StaleToken

if TYPE_CHECKING:
    from drainline.fencing.delivery import Reply as Reply
    from drainline.fencing.delivery import delivery_headers as delivery_headers
    from drainline.fencing.delivery import delivery_reconciler as delivery_reconciler
    from drainline.fencing.delivery import raise_if_stale as raise_if_stale
    from drainline.fencing.directory import FenceDirectory as FenceDirectory
    from drainline.fencing.file import FileFence as FileFence
    from drainline.fencing.middleware import FenceMiddleware as FenceMiddleware
    from drainline.fencing.postgres import AsyncPostgresFence as AsyncPostgresFence
    from drainline.fencing.postgres import PostgresFence as PostgresFence
    from drainline.fencing.process import ProcessFence as ProcessFence
    from drainline.fencing.redis import AsyncRedisFence as AsyncRedisFence
    from drainline.fencing.redis import RedisFence as RedisFence
    from drainline.fencing.sqlite import SqliteFence as SqliteFence

# Imported on first use, so that a service loads only the driver that it needs.
_HOMES = {
    "AsyncPostgresFence": "postgres",
    "AsyncRedisFence": "redis",
    "FenceDirectory": "directory",
    "FenceMiddleware": "middleware",
    "FileFence": "file",
    "PostgresFence": "postgres",
    "ProcessFence": "process",
    "RedisFence": "redis",
    "Reply": "delivery",
    "SqliteFence": "sqlite",
    "delivery_headers": "delivery",
    "delivery_reconciler": "delivery",
    "raise_if_stale": "delivery",
}

if not TYPE_CHECKING:
    __all__ = sorted(["FenceTimeout", "OutcomeUnknown", "StaleToken", *_HOMES])

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return [*globals(), *_HOMES]
