"""The HTTP API, and the console's pages on top of it."""

from drainline.console.access import Access
from drainline.console.server import listen, run_console

__all__ = ["Access", "listen", "run_console"]
