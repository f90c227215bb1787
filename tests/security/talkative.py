"""`drainline`, with every library's debug log."""

import logging

from drainline.cli import main

for name in ("drainline", "faust", "mode", "aiokafka", "asyncio"):
    logging.getLogger(name).setLevel(logging.DEBUG)
main()
